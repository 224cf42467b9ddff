//! A compressed dataset file, with its tables of stripes and of frames. The check is that of any dataset file.

use resview::dataset::{Compression, WriteOptions};
use resview::{Array, Batch, Bool, Column, Result, Writer};

pub use super::dataset_file::check;
use super::dataset_file::{LOAD, MAPPED, SCAN, TRUSTING};
use super::with_flags;

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = with_flags(&[0, MAPPED, TRUSTING | SCAN, LOAD], &tables().unwrap());
    let two_stripes = Array::from(vec![3u64; (1 << 19) + 100]);
    seeds.extend(with_flags(&[0], &[file(|writer| writer.write_array("a", &two_stripes)).unwrap()]));
    seeds
}

fn tables() -> Result<Vec<Vec<u8>>> {
    let present: Vec<Bool> = (0..400).map(|row| Bool::from(row % 50 != 3)).collect();
    let rare = Vec::from_iter((0..63 * 400).map(|index| f32::from(u8::from(index % 1001 == 5))));
    let columns = [
        Column::new(Array::from(rare).reshape(&[63, 400])?)?,
        Column::from(Vec::from_iter((0..400i64).map(|row| 1000 + 3 * row))).with_validity(present)?,
        Column::text((0..300).map(|row| ["a", "", "é€", "bb"][row * row % 7 % 4])),
        Column::new(Array::from(Vec::from_iter((0..6000u16).map(|index| index % 7 / 5 * 4321))).reshape(&[60, 100])?)?,
    ];
    columns.into_iter().map(|column| file(|writer| writer.write(&Batch::new([("x", column)])?))).collect()
}

fn file(fill: impl FnOnce(&mut Writer) -> Result<()>) -> Result<Vec<u8>> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("seed.resv");
    let mut writer = Writer::create_with(&path, &WriteOptions::new().compression(Compression::Ans))?;
    fill(&mut writer)?;
    writer.finish()?;
    Ok(std::fs::read(&path)?)
}
