//! Which system calls are stopped, and what each is about to do.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use libc::{AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW, O_CREAT, O_EXCL, O_RDWR, O_TRUNC, O_WRONLY};

use super::caller::Caller;
use super::naming::Namer;
use super::resolve::{Found, Last, Walk};
use super::stop::Stop;
use crate::linux::file_call::FileCall;

pub(super) const WRITING_FLAGS: i32 = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC;

/// Stopped only if the argument with this index has one of [`WRITING_FLAGS`].
pub(super) const OPENING_CALLS: &[(i64, usize)] = &[
    (libc::SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
];

// Newer calls have one number everywhere, and libc does not name these for every target.
const SYS_FCHMODAT2: i64 = 452;
const SYS_SETXATTRAT: i64 = 463;
#[cfg(target_arch = "x86_64")]
const SYS_RENAMEAT: i64 = libc::SYS_renameat;
#[cfg(target_arch = "aarch64")]
const SYS_RENAMEAT: i64 = 38;
#[cfg(target_arch = "x86_64")]
const SYS_TRUNCATE: i64 = libc::SYS_truncate;
#[cfg(target_arch = "aarch64")]
const SYS_TRUNCATE: i64 = 45;

const CWD: u64 = libc::AT_FDCWD as u64;
const NO_FOLLOW: u64 = AT_SYMLINK_NOFOLLOW as u64;

/// `None` if the call changes nothing. An error means that we cannot tell, and refuses the call.
type Decoded = nix::Result<Option<FileCall>>;
type Decoding = fn(&Decoder, [u64; 6]) -> Decoded;

const CALLS: &[(i64, Decoding)] = &[
    (libc::SYS_openat, |it, [at, path, flags, ..]| it.open(Named(at, path), flags as i32, 0)),
    (libc::SYS_openat2, |it, [at, path, how, ..]| it.open_how(Named(at, path), how)),
    (SYS_TRUNCATE, |it, [path, ..]| it.open(Named(CWD, path), O_WRONLY, 0)),
    (libc::SYS_mkdirat, |it, [at, path, ..]| it.make_folder(Named(at, path))),
    (libc::SYS_mknodat, |it, [at, path, ..]| it.make_node(Named(at, path))),
    (libc::SYS_symlinkat, |it, [target, at, path, ..]| it.symlink(target, Named(at, path))),
    (libc::SYS_linkat, |it, [from_at, from, to_at, to, flags, _]| {
        it.link(Named(from_at, from), Named(to_at, to), flags as i32)
    }),
    (libc::SYS_unlinkat, |it, [at, path, flags, ..]| it.remove(Named(at, path), flags as i32)),
    (SYS_RENAMEAT, |it, [from_at, from, to_at, to, ..]| {
        it.rename(Named(from_at, from), Named(to_at, to), 0)
    }),
    (libc::SYS_renameat2, |it, [from_at, from, to_at, to, flags, _]| {
        it.rename(Named(from_at, from), Named(to_at, to), flags as u32)
    }),
    (libc::SYS_fchmod, |it, [file, mode, ..]| it.chmod(it.open_file(file)?, mode)),
    (libc::SYS_fchmodat, |it, [at, path, mode, ..]| it.chmod(it.find(Named(at, path), 0)?, mode)),
    (SYS_FCHMODAT2, |it, [at, path, mode, flags, ..]| {
        it.chmod(it.find(Named(at, path), flags)?, mode)
    }),
    (libc::SYS_setxattr, |it, [path, name, value, size, ..]| {
        it.set_attribute(name, value, size, || it.find(Named(CWD, path), 0))
    }),
    (libc::SYS_lsetxattr, |it, [path, name, value, size, ..]| {
        it.set_attribute(name, value, size, || it.find(Named(CWD, path), NO_FOLLOW))
    }),
    (libc::SYS_fsetxattr, |it, [file, name, value, size, ..]| {
        it.set_attribute(name, value, size, || it.open_file(file))
    }),
    (SYS_SETXATTRAT, |it, [at, path, flags, name, packed, _]| {
        let [value, size] = it.read_words(packed)?;
        it.set_attribute(name, value, size & 0xffff_ffff, || it.find(Named(at, path), flags))
    }),
];

#[cfg(target_arch = "x86_64")]
const OLD_CALLS: &[(i64, Decoding)] = &[
    (libc::SYS_open, |it, [path, flags, ..]| it.open(Named(CWD, path), flags as i32, 0)),
    (libc::SYS_creat, |it, [path, ..]| it.open(Named(CWD, path), O_WRONLY | O_CREAT, 0)),
    (libc::SYS_mkdir, |it, [path, ..]| it.make_folder(Named(CWD, path))),
    (libc::SYS_mknod, |it, [path, ..]| it.make_node(Named(CWD, path))),
    (libc::SYS_symlink, |it, [target, path, ..]| it.symlink(target, Named(CWD, path))),
    (libc::SYS_link, |it, [from, to, ..]| it.link(Named(CWD, from), Named(CWD, to), 0)),
    (libc::SYS_unlink, |it, [path, ..]| it.remove(Named(CWD, path), 0)),
    (libc::SYS_rmdir, |it, [path, ..]| it.remove(Named(CWD, path), libc::AT_REMOVEDIR)),
    (libc::SYS_rename, |it, [from, to, ..]| it.rename(Named(CWD, from), Named(CWD, to), 0)),
    (libc::SYS_chmod, |it, [path, mode, ..]| it.chmod(it.find(Named(CWD, path), 0)?, mode)),
];
#[cfg(not(target_arch = "x86_64"))]
const OLD_CALLS: &[(i64, Decoding)] = &[];

pub(super) fn stopped_calls() -> impl Iterator<Item = i64> {
    CALLS.iter().chain(OLD_CALLS).map(|(number, _)| *number)
}

pub(super) fn decode(stop: &Stop, namer: &Namer) -> Decoded {
    let known = CALLS.iter().chain(OLD_CALLS).find(|(number, _)| *number == stop.number);
    let (_, decoding) = known.ok_or(nix::Error::ENOSYS)?;
    decoding(&Decoder { caller: Caller(stop.caller), namer }, stop.arguments)
}

/// A folder's descriptor, and the address of a path that starts there.
#[derive(Clone, Copy)]
struct Named(u64, u64);

struct Decoder<'a> {
    caller: Caller,
    namer: &'a Namer,
}

impl Decoder<'_> {
    fn open_how(&self, named: Named, how: u64) -> Decoded {
        let [flags, _mode, resolve] = self.read_words(how)?;
        self.open(named, flags as i32, resolve)
    }

    fn open(&self, Named(start, path): Named, flags: i32, resolve: u64) -> Decoded {
        if flags & WRITING_FLAGS == 0 || flags & libc::O_PATH != 0 {
            return Ok(None);
        }
        let must_be_new = flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL;
        let follows = !must_be_new && flags & libc::O_NOFOLLOW == 0;
        let is_rooted_at_start = resolve & libc::RESOLVE_IN_ROOT != 0;
        let walk = Walk { caller: self.caller, start: start as RawFd, is_rooted_at_start };
        let last = if follows { Last::Follow } else { Last::Keep };
        let found = walk.resolve(&self.caller.read_string(path)?, last)?;
        let alters = !must_be_new && flags & (O_WRONLY | O_RDWR | O_TRUNC) != 0;
        let changes = |found: &Found| match found.mode {
            Some(_) => alters && found.is(libc::S_IFREG),
            None => flags & O_CREAT != 0,
        };
        let Some(found) = found.filter(changes) else { return Ok(None) };
        let call = |path| match found.mode {
            Some(_) => FileCall::Write { path },
            None => FileCall::MakeNode { path },
        };
        Ok(self.namer.content_path(self.caller, &found)?.map(call))
    }

    fn make_folder(&self, named: Named) -> Decoded {
        Ok(self.free_name(named)?.map(|path| FileCall::MakeFolder { path }))
    }

    fn make_node(&self, named: Named) -> Decoded {
        Ok(self.free_name(named)?.map(|path| FileCall::MakeNode { path }))
    }

    fn symlink(&self, target: u64, named: Named) -> Decoded {
        let target = OsString::from_vec(self.caller.read_string(target)?).into();
        Ok(self.free_name(named)?.map(|path| FileCall::Symlink { path, target }))
    }

    fn link(&self, from: Named, to: Named, flags: i32) -> Decoded {
        let following = if flags & libc::AT_SYMLINK_FOLLOW == 0 { NO_FOLLOW } else { 0 };
        let from = self.find(from, (flags & AT_EMPTY_PATH) as u64 | following)?;
        let Some(from) = from.filter(|from| from.mode.is_some() && !from.is(libc::S_IFDIR)) else {
            return Ok(None);
        };
        let from = self.namer.content_path(self.caller, &from)?;
        Ok(self.free_name(to)?.map(|to| FileCall::Link { from, to }))
    }

    fn remove(&self, named: Named, flags: i32) -> Decoded {
        let wants_folder = flags & libc::AT_REMOVEDIR != 0;
        let fits = |found: &Found| found.mode.is_some() && found.is(libc::S_IFDIR) == wants_folder;
        Ok(self.path(self.entry(named)?.filter(fits))?.map(|path| FileCall::Remove { path }))
    }

    fn rename(&self, from: Named, to: Named, flags: u32) -> Decoded {
        let exchange = flags & libc::RENAME_EXCHANGE != 0;
        let fits = |to: &Found| match to.mode {
            Some(_) => flags & libc::RENAME_NOREPLACE == 0,
            None => !exchange,
        };
        let from = self.path(self.entry(from)?.filter(|from| from.mode.is_some()))?;
        let to = self.path(self.entry(to)?.filter(fits))?;
        Ok(from.zip(to).map(|(from, to)| FileCall::Rename { from, to, exchange }))
    }

    fn chmod(&self, found: Option<Found>, mode: u64) -> Decoded {
        let mode = mode as u32 & 0o7777;
        let has_mode = |found: &Found| found.mode.is_some() && !found.is(libc::S_IFLNK);
        let is_lone_file = found.as_ref().is_some_and(|it| it.is(libc::S_IFREG) && it.names == 1);
        let call = |path| FileCall::Chmod { path, mode, is_lone_file };
        Ok(self.path(found.filter(has_mode))?.map(call))
    }

    /// Setting an access control list sets the mode too, and that is how `cp -p` does it.
    fn set_attribute(
        &self,
        name: u64,
        value: u64,
        size: u64,
        find: impl FnOnce() -> nix::Result<Option<Found>>,
    ) -> Decoded {
        const MAX_SIZE: u64 = 1 << 16;
        let is_list = self.caller.read_string(name)? == b"system.posix_acl_access";
        if !is_list || size == 0 || size > MAX_SIZE {
            return Ok(None);
        }
        let mut list = vec![0; size as usize];
        self.caller.read(value, &mut list)?;
        let found = find()?;
        let old_mode = found.as_ref().and_then(|found| found.mode).unwrap_or(0);
        self.chmod(found, mode_with_list(old_mode, &list).into())
    }

    /// The file that a call acts on, by its `AT_` flags.
    fn find(&self, Named(start, path): Named, flags: u64) -> nix::Result<Option<Found>> {
        let may_be_empty = flags & AT_EMPTY_PATH as u64 != 0;
        let is_absent = may_be_empty && path == 0;
        let path = if is_absent { Vec::new() } else { self.caller.read_string(path)? };
        if may_be_empty && path.is_empty() {
            return self.open_file(start);
        }
        let last = if flags & NO_FOLLOW == 0 { Last::Follow } else { Last::Keep };
        self.walk(start).resolve(&path, last)
    }

    fn open_file(&self, descriptor: u64) -> nix::Result<Option<Found>> {
        Found::itself(self.caller.file(descriptor as RawFd)?).map(Some)
    }

    /// The name that a call makes, moves or removes. `.` and `..` are none.
    fn entry(&self, Named(start, path): Named) -> nix::Result<Option<Found>> {
        let found = self.walk(start).resolve(&self.caller.read_string(path)?, Last::Entry)?;
        Ok(found.filter(|found| found.name.is_some()))
    }

    fn free_name(&self, named: Named) -> nix::Result<Option<PathBuf>> {
        self.path(self.entry(named)?.filter(|found| found.mode.is_none()))
    }

    fn walk(&self, start: u64) -> Walk {
        Walk { caller: self.caller, start: start as RawFd, is_rooted_at_start: false }
    }

    fn path(&self, found: Option<Found>) -> nix::Result<Option<PathBuf>> {
        found.map_or(Ok(None), |found| self.namer.path(self.caller, &found))
    }

    fn read_words<const COUNT: usize>(&self, address: u64) -> nix::Result<[u64; COUNT]> {
        let mut words = [[0; 8]; COUNT];
        self.caller.read(address, words.as_flattened_mut())?;
        Ok(words.map(u64::from_ne_bytes))
    }
}

/// After a header of four bytes, each entry has a tag and permissions of two, and an id of four.
fn mode_with_list(mut mode: u32, list: &[u8]) -> u32 {
    const OWNER: u8 = 0x01;
    const GROUP: u8 = 0x04;
    /// Comes after the group's entry, and takes its place in the mode.
    const MASK: u8 = 0x10;
    const OTHERS: u8 = 0x20;
    for entry in list.get(4..).unwrap_or_default().as_chunks::<8>().0 {
        let shift = match entry[0] {
            OWNER => 6,
            GROUP | MASK => 3,
            OTHERS => 0,
            _ => continue,
        };
        mode = mode & !(7 << shift) | u32::from(entry[2] & 7) << shift;
    }
    mode
}
