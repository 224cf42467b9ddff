//! `.npz`: a zip archive of `.npy` files. Their names become the names of arrays, and are never used as paths.

use std::io::BufReader;

use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use super::{Contents, Entry, Extent, Packing, npy};
use crate::error::{ensure, err};
use crate::formats::source::Source;
use crate::{Error, Progress, Result};

pub(super) fn contents(source: &Source) -> Result<Contents> {
    let file = source.open_plain()?;
    let mut archive = ZipArchive::new(BufReader::new(source.open()?)).map_err(from_zip)?;
    let mut contents = Contents::default();
    for index in 0..archive.len() {
        let member = archive.by_index_raw(index).map_err(from_zip)?;
        let member_name = member.name().map_err(from_zip)?;
        if member.is_dir() || member_name.starts_with("__MACOSX/") {
            continue;
        }
        let Some(name) = member_name.strip_suffix(".npy") else {
            let advice = "save a workbook as CSV and a PyTorch checkpoint as safetensors, and unzip anything else";
            return Err(err!(Unsupported, "this zip archive is not an .npz: it holds {member_name:?}; {advice}"));
        };
        let start = member.data_start().unwrap_or(u64::MAX);
        let method = member.compression();
        let packing = Packing::Zip { is_deflated: method == CompressionMethod::Deflated, crc: member.crc32() };
        let mut extent = Extent { packing, ..Extent::plain(start..start.saturating_add(member.compressed_size())) };
        let mut read_layout = || {
            ensure!(extent.stored.end <= source.len, Truncated, "the archive ends inside the array");
            let is_known = matches!(method, CompressionMethod::Stored | CompressionMethod::Deflated);
            ensure!(
                is_known && !member.encrypted(),
                Unsupported,
                "the array is encrypted, or packed by another method than deflate"
            );
            let layout;
            (layout, extent.header_bytes) = npy::read_header(&mut extent.open(&file, &Progress::new())?)?;
            extent.check_holds(&layout).map(|()| layout)
        };
        let layout = read_layout();
        contents.entries.push(Entry { name: name.to_owned(), layout, extent });
    }
    let stored = contents
        .entries
        .iter()
        .filter(|entry| entry.layout.is_ok())
        .map(|entry| entry.extent.stored.end - entry.extent.stored.start);
    ensure!(stored.fold(0, u64::saturating_add) <= source.len, Malformed, "the archive's members overlap");
    Ok(contents)
}

fn from_zip(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) => crate::formats::source::from_io(error),
        other => err!(Malformed, "{other}"),
    }
}
