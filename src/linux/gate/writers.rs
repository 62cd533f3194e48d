//! Finds files that can still change without a call that the gate would stop.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::unistd::Pid;

use crate::linux::tree::descendants;

/// The files that `root` or a descendant has open, or mapped and shared, for writing.
pub fn open_for_writing(root: Pid) -> HashSet<PathBuf> {
    let processes = descendants(root).into_iter().chain([root]);
    let paths = processes.flat_map(|process| opened(process).chain(mapped(process)));
    paths.filter(|path| path.is_absolute()).collect()
}

fn opened(process: Pid) -> impl Iterator<Item = PathBuf> {
    let links = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    // The mode of such a link is that with which its file was opened.
    links
        .filter(|link| link.metadata().is_ok_and(|link| link.mode() & libc::S_IWUSR != 0))
        .filter_map(|link| fs::read_link(link.path()).ok())
}

fn mapped(process: Pid) -> Vec<PathBuf> {
    let path_if_written = |line: &[u8]| {
        let fields: Vec<_> = line.splitn(6, |byte| *byte == b' ').collect();
        let [_, [_, b'w', _, b's'], _, _, _, path] = fields[..] else { return None };
        Some(OsStr::from_bytes(path.trim_ascii_start()).into())
    };
    let maps = fs::read(format!("/proc/{process}/maps")).unwrap_or_default();
    maps.split(|byte| *byte == b'\n').filter_map(path_if_written).collect()
}
