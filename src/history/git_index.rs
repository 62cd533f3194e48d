//! Reads the entries of git's index (`gitformat-index(5)`), versions 2 to 4, with either hash.
//!
//! libgit2 reads an index only from a path, and refuses a split or sparse one.

use std::path::Path;

use bytes::Buf;

/// A longer file is not read as an index.
pub(super) const MAX_INDEX_BYTES: u64 = 256 << 20;

/// Of SHA-1 and SHA-256. An index does not say which it uses.
const HASH_LENGTHS: [usize; 2] = [20, 32];
const HAS_MORE_FLAGS: u16 = 0x4000;

/// What an index says, without what `stat` said of each file.
#[derive(Debug, PartialEq, Eq)]
struct Index<'a> {
    entries: Vec<Entry<'a>>,
    /// In a split index, this names the file that has the other entries.
    link: Option<&'a [u8]>,
}

#[derive(Debug, PartialEq, Eq)]
struct Entry<'a> {
    path: Vec<u8>,
    mode: u32,
    id: &'a [u8],
    flags: (u16, u16),
}

/// Whether `path` is where a git directory has its index.
pub(super) fn is_index(path: &Path) -> bool {
    let is_git_directory = |folder: &Path| folder.ends_with(".git") || folder.join("HEAD").exists();
    path.ends_with("index") && path.parent().is_some_and(is_git_directory)
}

/// Whether both are indexes that stage the same things, as after `git status` has refreshed one.
pub(super) fn same_entries(one: &[u8], other: &[u8]) -> bool {
    parse(one).is_some_and(|index| Some(index) == parse(other))
}

/// The tracked paths, from the top of the work tree. `None` if `index` does not list them all.
pub(super) fn tracked_paths(index: &[u8]) -> Option<Vec<Vec<u8>>> {
    let index = parse(index).filter(|index| index.link.is_none())?;
    Some(index.entries.into_iter().map(|entry| entry.path).collect())
}

fn parse(bytes: &[u8]) -> Option<Index<'_>> {
    HASH_LENGTHS.into_iter().find_map(|hash_length| parse_with(bytes, hash_length))
}

fn parse_with(bytes: &[u8], hash_length: usize) -> Option<Index<'_>> {
    let without_checksum = &bytes[..bytes.len().checked_sub(hash_length)?];
    let mut rest = without_checksum.strip_prefix(b"DIRC")?;
    let version = rest.try_get_u32().ok().filter(|version| (2..=4).contains(version))?;
    let count = rest.try_get_u32().ok()?;
    let mut entries: Vec<Entry> = Vec::new();
    for _ in 0..count {
        let previous = entries.last().map_or(&[][..], |entry| &entry.path);
        let entry = parse_entry(&mut rest, version, hash_length, previous)?;
        entries.push(entry);
    }
    let mut link = None;
    while !rest.is_empty() {
        let name = rest.split_off(..4)?;
        let length = rest.try_get_u32().ok()?;
        let extension = rest.split_off(..length as usize)?;
        if name == b"link" {
            link = Some(extension);
        }
    }
    Some(Index { entries, link })
}

fn parse_entry<'a>(
    rest: &mut &'a [u8],
    version: u32,
    hash_length: usize,
    previous: &[u8],
) -> Option<Entry<'a>> {
    let available = rest.len();
    let status = rest.split_off(..40)?;
    let mode = (&status[24..]).get_u32();
    let id = rest.split_off(..hash_length)?;
    let flags = rest.try_get_u16().ok()?;
    let more_flags = if flags & HAS_MORE_FLAGS == 0 { 0 } else { rest.try_get_u16().ok()? };
    let shared = if version == 4 { previous.len().checked_sub(parse_number(rest)?)? } else { 0 };
    let name = rest.split_off(..memchr::memchr(0, rest)?)?;
    let padding = if version == 4 { 1 } else { 8 - (available - rest.len()) % 8 };
    rest.split_off(..padding)?;
    let path = [&previous[..shared], name].concat();
    let is_sound = path.len() == usize::from(flags & 0xfff) && path.len() < 0xfff;
    is_sound.then_some(Entry { path, mode, id, flags: (flags, more_flags) })
}

/// Git's offset encoding: seven bits a byte, and one added for each byte that follows.
fn parse_number(rest: &mut &[u8]) -> Option<usize> {
    let mut number = 0usize;
    loop {
        let byte = rest.try_get_u8().ok()?;
        number |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(number);
        }
        number = number.checked_add(1)?.checked_mul(0x80)?;
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Returns the index that the script leaves.
    fn run(folder: &Path, script: &str) -> Vec<u8> {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
        assert!(shell.status().unwrap().success(), "{script}");
        std::fs::read(folder.join(".git/index")).unwrap()
    }

    #[test]
    fn a_refresh_is_told_from_staging_in_every_format() {
        let long = "n".repeat(200);
        for (hash, version) in [("sha1", 2), ("sha1", 4), ("sha256", 3), ("sha256", 4)] {
            let folder = tempfile::tempdir().unwrap();
            let script = format!(
                "git init -q --object-format={hash}; mkdir d; echo 1 | tee d/a d/{long} > z
                 git add d; git add -N z; git update-index --index-version {version}"
            );
            let first = run(folder.path(), &script);
            let paths = [b"d/a".to_vec(), format!("d/{long}").into_bytes(), b"z".to_vec()];
            assert_eq!(tracked_paths(&first).unwrap(), paths);

            let refreshed = run(folder.path(), "touch -d 2001-01-01 d/a; git status > /dev/null");
            assert!(first != refreshed && same_entries(&first, &refreshed));
            for staging in ["chmod +x d/a; git add d", "echo 2 > d/a; git add d", "git add z"] {
                let earlier = run(folder.path(), "true");
                assert!(!same_entries(&earlier, &run(folder.path(), staging)), "{staging}");
            }
            assert!((0..first.len()).all(|length| !same_entries(&first, &first[..length])));
        }
    }
}
