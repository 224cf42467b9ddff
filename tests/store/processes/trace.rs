//! The system calls that a child makes on its directory, as `strace` reports them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::{assert_success, child, run, strace};

/// All that opens, changes or syncs a file, or starts a thread. Those marked `?` do not exist on every architecture.
const CALLS: &str = "trace=openat,write,writev,pwrite64,ftruncate,fallocate,fsync,fdatasync,?rename,?renameat,\
    renameat2,?link,linkat,?unlink,unlinkat,?mkdir,mkdirat,clone,clone3";

#[derive(Debug)]
pub struct Call {
    pub name: String,
    /// Among the child's calls of this name, from 1, as `strace` counts them.
    pub nth: usize,
    /// The paths among its arguments, from the child's directory.
    pub paths: Vec<PathBuf>,
    pub data: Vec<u8>,
    pub creates: bool,
    pub succeeded: bool,
    /// Whether it comes before the last rename, which publishes the change.
    pub is_early: bool,
}

/// Runs a child to its end.
pub fn calls_of(role: &str, directory: &Path) -> Vec<Call> {
    let log = tempfile::NamedTempFile::new().unwrap();
    assert_success(&run(&mut child(&strace(log.path().to_str().unwrap(), &[CALLS]), role, directory)));
    let mut counts = HashMap::new();
    let mut parse = |line: &str| {
        let (name, rest) = line.split_once('(')?;
        let nth = *counts.entry(name.to_owned()).and_modify(|count| *count += 1).or_insert(1);
        let (arguments, result) = rest.rsplit_once(" = ")?;
        // Strings are in quotes, and descriptors' paths in angle brackets; both are all hexadecimal escapes.
        let mut strings: Vec<Vec<u8>> = arguments.split(['"', '<', '>']).skip(1).step_by(2).map(unescape).collect();
        let data = if name == "write" { strings.pop()? } else { Vec::new() };
        let inside = |bytes| Some(Path::new(&String::from_utf8(bytes).ok()?).strip_prefix(directory).ok()?.to_owned());
        let paths: Vec<PathBuf> = strings.into_iter().filter_map(inside).collect();
        let (creates, succeeded) = (arguments.contains("O_CREAT"), !result.starts_with('-'));
        (!paths.is_empty()).then(|| Call {
            name: name.to_owned(),
            nth,
            paths,
            data,
            creates,
            succeeded,
            is_early: false,
        })
    };
    let mut calls: Vec<Call> = std::fs::read_to_string(log.path()).unwrap().lines().filter_map(&mut parse).collect();
    let publishing = calls.iter().rposition(|call| call.name.starts_with("rename")).unwrap();
    calls[..publishing].iter_mut().for_each(|call| call.is_early = true);
    calls
}

fn unescape(text: &str) -> Vec<u8> {
    text.split("\\x").skip(1).map(|digits| u8::from_str_radix(digits, 16).unwrap()).collect()
}
