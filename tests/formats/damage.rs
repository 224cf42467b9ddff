//! Files that are cut short or have a byte changed.

use resview::formats::{ArrayFile, ExportOptions, export};
use resview::{Column, Dataset};

use super::binary::{IDX, llmc, megatron, safetensors};
use super::{Folder, batch, common, defaults, gzip, ragged, without};

/// A small file of each binary format.
fn samples(folder: &Folder) -> Vec<(&'static str, Vec<u8>)> {
    let rows =
        batch([("t", ragged(&[&[1u16], &[2]])), ("s", Column::text(["a", "b"])), ("x", without(0, vec![1f32, 2.0]))]);
    common::write(&folder.path("rows.resv"), &rows, 1 << 20);
    let dataset = Dataset::open(folder.path("rows.resv")).unwrap();
    let exported = ["a.npy", "a.arrow", "a.parquet"].map(|name| {
        export(&dataset, folder.path(name), &ExportOptions::new()).unwrap();
        (name, std::fs::read(folder.path(name)).unwrap())
    });
    folder.put("text.bin", [0; 6]);
    let made = [
        ("a.safetensors", safetensors(0)),
        ("images", IDX.to_vec()),
        ("images.gz", gzip(IDX)),
        ("shard.bin", llmc(20_240_520, 1, 1, &[1, 0])),
        ("text.idx", megatron(&[1, 2], &[0, 1, 2])),
    ];
    exported.into_iter().chain(made).collect()
}

#[test]
fn a_file_cut_short_is_refused_by_name() {
    let folder = Folder::new();
    for (name, contents) in samples(&folder) {
        folder.put(name, &contents);
        let format = ArrayFile::open(folder.path(name)).map(|file| file.format());
        let options = format.into_iter().fold(defaults(), |options, format| options.format(format));
        for len in (0..contents.len()).rev().step_by(1 + contents.len() / 100) {
            let path = folder.put(name, &contents[..len]);
            assert_eq!(folder.refusal(&[name], &options).path(), Some(&*path), "{name} cut to {len}");
        }
    }
}

#[test]
fn a_changed_byte_is_an_error_or_other_data_but_no_crash() {
    let (folder, mut rng) = (Folder::new(), fastrand::Rng::with_seed(1));
    for (name, contents) in samples(&folder) {
        let mut refused = 0;
        for _ in 0..60 {
            let mut changed = contents.clone();
            changed[rng.usize(..contents.len())] ^= rng.choice([0x01, 0x40, 0x80, 0xff]).unwrap();
            let path = folder.put(name, changed);
            match folder.import(&[name], &defaults().force(true)) {
                Ok(imported) => drop(imported.dataset().read(..).unwrap()),
                Err(error) => refused += usize::from(error.path().unwrap().file_stem() == path.file_stem()),
            }
            if let Ok(file) = ArrayFile::open(&path) {
                file.names().for_each(|name| drop(file.array(name)));
            }
        }
        assert!(refused > 0, "{name}");
    }
}

#[test]
fn a_header_past_its_limit_is_refused() {
    super::assert_refused("a.npy", b"\x93NUMPY\x02\0\xff\xff\xff\x7f{", &defaults(), &["limit"]);
    super::assert_refused("a.safetensors", b"\0\0\0\0\x01\0\0\0{}", &defaults(), &["limit"]);
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}), }}", "1,".repeat(65));
    let file = [&b"\x93NUMPY\x01\0"[..], &(header.len() as u16).to_le_bytes(), header.as_bytes(), &[0; 4]].concat();
    super::assert_refused("a.npy", file, &defaults(), &["65 dimensions"]);
}
