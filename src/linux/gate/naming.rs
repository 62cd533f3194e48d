//! Gives what a caller has found the path that it has for this process.

use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{fs, mem};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat, readlinkat};
use nix::sys::stat::{FileStat, Mode, fstat, fstatat, lstat};

use super::caller::Caller;
use super::resolve::Found;

const FOLDER: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_CLOEXEC);

#[derive(Default)]
pub(super) struct Namer {
    /// Our `/proc/self/fd`, held open to save most of a lookup.
    descriptors: OnceCell<nix::Result<OwnedFd>>,
    /// Devices that only callers have mounted, such as a private `/tmp`.
    foreign_devices: RefCell<HashSet<u64>>,
}

impl Namer {
    /// `None` for what has no path here: a pipe, a removed file, or a file system of the caller's.
    pub fn path(&self, caller: Caller, found: &Found) -> nix::Result<Option<PathBuf>> {
        let mut path = self.name(caller, &found.handle)?;
        if let Some((folder, name)) = path.as_mut().zip(found.name.as_ref()) {
            folder.push(OsStr::from_bytes(name));
        }
        Ok(path)
    }

    /// For a call that gives access to content. A descriptor whose own name was removed reaches a
    /// file that has other names, which we cannot find, so that is refused.
    pub fn content_path(&self, caller: Caller, found: &Found) -> nix::Result<Option<PathBuf>> {
        let path = self.path(caller, found)?;
        let is_nameless = path.is_none() && found.name.is_none();
        if is_nameless && is_removed(&self.shown(&found.handle)?) {
            let has_other_names = fstat(&found.handle)?.st_nlink > 0;
            return if has_other_names { Err(Errno::EACCES) } else { Ok(None) };
        }
        Ok(path)
    }

    fn name(&self, caller: Caller, handle: &OwnedFd) -> nix::Result<Option<PathBuf>> {
        let status = fstat(handle)?;
        let shown = match self.shown(handle) {
            Err(Errno::ENAMETOOLONG) => return self.name_deep_folder(caller, handle),
            shown => shown?,
        };
        if !shown.is_absolute() {
            return Ok(None);
        }
        if leads_to(&shown, &status) {
            return Ok(Some(shown));
        }
        if is_removed(&shown) || self.foreign_devices.borrow().contains(&status.st_dev) {
            return Ok(None);
        }
        self.translate(caller, handle, &shown, &status)
    }

    /// The path in the mount namespace that the handle came from.
    fn shown(&self, handle: &OwnedFd) -> nix::Result<PathBuf> {
        let open_descriptors = || open("/proc/self/fd", FOLDER | OFlag::O_PATH, Mode::empty());
        let descriptors = self.descriptors.get_or_init(open_descriptors);
        let descriptors = descriptors.as_ref().map_err(|errno| *errno)?;
        readlinkat(descriptors, handle.as_raw_fd().to_string().as_str()).map(PathBuf::from)
    }

    /// The kernel shows no path longer than a page, so this climbs to a folder that it does show.
    fn name_deep_folder(&self, caller: Caller, handle: &OwnedFd) -> nix::Result<Option<PathBuf>> {
        let mut names = Vec::new();
        let mut folder = openat(handle, ".", FOLDER | OFlag::O_PATH, Mode::empty())?;
        while self.shown(&folder) == Err(Errno::ENAMETOOLONG) {
            let parent = openat(&folder, "..", FOLDER | OFlag::O_PATH, Mode::empty())?;
            let child = fstat(mem::replace(&mut folder, parent))?;
            names.push(name_within(&folder, &child)?);
        }
        let top = self.name(caller, &folder)?;
        Ok(top.map(|top| top.join(names.iter().rev().collect::<PathBuf>())))
    }

    /// Goes from the caller's mount to the path within the file system, and from there to ours.
    fn translate(
        &self,
        caller: Caller,
        handle: &OwnedFd,
        shown: &Path,
        status: &FileStat,
    ) -> nix::Result<Option<PathBuf>> {
        let ours = parse_mounts(&fs::read("/proc/self/mountinfo").map_err(|_| Errno::EACCES)?);
        let id = mount_id(handle).ok_or(Errno::EACCES)?;
        if ours.iter().any(|mount| mount.id == id) {
            // It has just been moved, or lies beneath a folder that we may not search.
            return self.shown(handle).map(Some);
        }
        let theirs = parse_mounts(&caller.read_entry("mountinfo")?);
        let mount = theirs.iter().find(|mount| mount.id == id).ok_or(Errno::EACCES)?;
        let same_device: Vec<_> = ours.iter().filter(|own| own.device == mount.device).collect();
        if same_device.is_empty() {
            self.foreign_devices.borrow_mut().insert(status.st_dev);
            return Ok(None);
        }
        let root = self.shown(&caller.root()?)?;
        let for_caller = rebase(shown, &root, Path::new("/")).ok_or(Errno::EACCES)?;
        let within = rebase(&for_caller, &mount.point, &mount.source).ok_or(Errno::EACCES)?;
        let paths: Vec<_> =
            same_device.iter().filter_map(|own| rebase(&within, &own.source, &own.point)).collect();
        Ok(paths.iter().find(|path| leads_to(path, status)).or(paths.first()).cloned())
    }
}

fn is_removed(shown: &Path) -> bool {
    shown.as_os_str().as_bytes().ends_with(b" (deleted)")
}

fn leads_to(path: &Path, status: &FileStat) -> bool {
    lstat(path).is_ok_and(|found| is_same(&found, status))
}

fn is_same(one: &FileStat, other: &FileStat) -> bool {
    (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)
}

fn name_within(folder: &OwnedFd, child: &FileStat) -> nix::Result<OsString> {
    for entry in Dir::openat(folder, ".", FOLDER, Mode::empty())? {
        let entry = entry?;
        let status = fstatat(folder, entry.file_name(), AtFlags::AT_SYMLINK_NOFOLLOW);
        if status.is_ok_and(|status| is_same(&status, child)) {
            return Ok(OsString::from_vec(entry.file_name().to_bytes().to_vec()));
        }
    }
    Err(Errno::ENOENT)
}

fn rebase(path: &Path, from: &Path, onto: &Path) -> Option<PathBuf> {
    Some(onto.components().chain(path.strip_prefix(from).ok()?.components()).collect())
}

fn mount_id(handle: &OwnedFd) -> Option<Vec<u8>> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", handle.as_raw_fd())).ok()?;
    Some(info.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim().into())
}

struct Mount {
    id: Vec<u8>,
    device: Vec<u8>,
    /// The folder of the file system that is mounted.
    source: PathBuf,
    point: PathBuf,
}

fn parse_mounts(table: &[u8]) -> Vec<Mount> {
    let parse = |line: &[u8]| {
        let fields: Vec<_> = line.split(|byte| *byte == b' ').collect();
        let [id, _, device, source, point, ..] = fields[..] else { return None };
        let (id, device) = (id.to_vec(), device.to_vec());
        Some(Mount { id, device, source: unescape(source), point: unescape(point) })
    };
    table.split(|byte| *byte == b'\n').filter_map(parse).collect()
}

/// Every backslash starts three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}
