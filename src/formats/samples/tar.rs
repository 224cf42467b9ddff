//! The files in a tar archive, in order, with an error if the archive is not whole.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;

use tar::{Archive, EntryType};

use crate::error::{ensure, err};
use crate::formats::compressed::decompressed;
use crate::formats::limits::{MAX_ROW_BYTES, MAX_TAR_HEADER_BYTES};
use crate::formats::source::{Source, Stream, from_io};
use crate::{Error, Progress, Result};

const READ_BYTES: usize = 64 << 10;

pub(super) struct Member<'a> {
    pub(super) name: &'a str,
    pub(super) len: u64,
    /// `None` for a link, which has no bytes of its own.
    pub(super) contents: Option<&'a mut dyn Read>,
}

/// Visits each file and link. An error from `visit` gets the member's name.
pub(super) fn for_each_member(
    source: &Source,
    progress: &Progress,
    mut visit: impl FnMut(Member<'_>) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut bytes = BufReader::with_capacity(READ_BYTES, decompressed(source, progress)?);
    let header_room = Cell::new(Some(MAX_TAR_HEADER_BYTES));
    let mut archive = Archive::new(Guarded { bytes: &mut bytes, header_room: &header_room });
    let mut name = String::new();
    for entry in archive.entries().map_err(from_io)? {
        let mut entry = entry.map_err(|error| explain_header(error, &name))?;
        header_room.set(None);
        name = String::from_utf8(entry.path_bytes().into_owned()).map_err(|error| {
            err!(Malformed, "the name of the member {:?} is not UTF-8", String::from_utf8_lossy(error.as_bytes()))
        })?;
        let len = entry.size();
        let mut read = || {
            ensure!(len <= MAX_ROW_BYTES as u64, Limit, "it is larger than the {} GiB of one row", MAX_ROW_BYTES >> 30);
            let flow = match entry.header().entry_type() {
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    visit(Member { name: &name, len, contents: Some(&mut entry) })?
                }
                EntryType::Link | EntryType::Symlink => visit(Member { name: &name, len, contents: None })?,
                _ => ControlFlow::Continue(()),
            };
            io::copy(&mut entry, &mut io::sink()).map_err(from_io)?;
            Ok(flow)
        };
        if read().map_err(|error: Error| error.with_advice(&format!("this is at the member {name:?}")))?.is_break() {
            return Ok(());
        }
        header_room.set(Some(MAX_TAR_HEADER_BYTES));
    }
    check_rest(bytes)
}

fn explain_header(error: io::Error, last_name: &str) -> Error {
    let is_from_library = error.kind() == io::ErrorKind::Other && !error.get_ref().is_some_and(|e| e.is::<Error>());
    match (is_from_library, last_name) {
        (true, "") => err!(Malformed, "this is no tar archive, or its first header is damaged"),
        (true, _) => err!(Malformed, "the header after the member {last_name:?} is damaged"),
        (false, "") => from_io(error),
        (false, _) => from_io(error).with_advice(&format!("this is after the member {last_name:?}")),
    }
}

/// Only zeros may follow the end mark. Reading them also has a compression's checksum verified.
fn check_rest(mut bytes: BufReader<Stream>) -> Result<()> {
    loop {
        let rest = bytes.fill_buf().map_err(from_io)?;
        let len = rest.len();
        if len == 0 {
            return Ok(());
        }
        let advice = "it is damaged, or several were joined by cat; import those one by one";
        ensure!(rest.iter().all(|&byte| byte == 0), Malformed, "data follows the archive's end mark: {advice}");
        bytes.consume(len);
    }
}

/// The library takes the end of the file for the archive's end mark, and holds a long name of any size in memory.
struct Guarded<'a> {
    bytes: &'a mut BufReader<Stream>,
    /// What the next member's headers may still take; `None` within a member.
    header_room: &'a Cell<Option<usize>>,
}

impl Read for Guarded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        if count == 0 && !buffer.is_empty() {
            return Err(io::Error::other(err!(Truncated, "the archive is cut short")));
        }
        if let Some(room) = self.header_room.get() {
            let too_long = || err!(Limit, "a header is longer than the limit of {} MiB", MAX_TAR_HEADER_BYTES >> 20);
            self.header_room.set(Some(room.checked_sub(count).ok_or_else(|| io::Error::other(too_long()))?));
        }
        Ok(count)
    }
}
