//! Mounts a private folder over a shared one, and keeps the granted paths beneath that in view.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::mount::{MsFlags, mount};
use nix::sys::stat::fstat;

use super::access::open_exactly;
use super::mount_tree::{attach, copy};

/// Of one folder on the way to a grant. Further entries seem not to exist.
const MOST_STAND_INS: usize = 256;
const SEARCH_ONLY: u32 = 0o111;

/// What takes the place of an entry beside the way to a grant, so that a command is told that it
/// is refused, and not that it is missing.
enum StandIn {
    Folder,
    File,
    Symlink(PathBuf),
}

/// `private` is a detached mount. No path in `kept` has a symbolic link in it.
pub fn cover(folder: &Path, private: &OwnedFd, kept: &[&Path]) -> Result<()> {
    let entry_above =
        |path: &&Path| Some(folder.join(path.strip_prefix(folder).ok()?.iter().next()?));
    let entries: BTreeSet<_> = kept.iter().filter_map(entry_above).collect();
    let mut trees = Vec::new();
    for entry in entries.iter().filter(|entry| open_exactly(entry).is_ok()) {
        if !kept.contains(&entry.as_path()) {
            veil(entry, kept)?;
        }
        trees.push((entry, copy(entry)?));
    }
    attach(private, folder)?;
    for (entry, tree) in trees {
        // A command may have left a file or a link of this name.
        if !entry.symlink_metadata().is_ok_and(|found| found.is_file() && !is_folder(&tree)) {
            let _ = fs::remove_file(entry);
        }
        attach_at_new_point(&tree, entry)?;
    }
    Ok(())
}

/// Hides all of `top` but `kept`. Landlock would otherwise give it the private folder's rights.
fn veil(top: &Path, kept: &[&Path]) -> Result<()> {
    let is_outermost = |path: &&Path| {
        !path.ancestors().skip(1).any(|above| kept.contains(&above) && above.starts_with(top))
    };
    let shown: BTreeSet<_> =
        kept.iter().copied().filter(|path| path.starts_with(top)).filter(is_outermost).collect();
    let trees: Vec<_> = shown.iter().filter_map(|path| Some((path, copy(path).ok()?))).collect();
    let above = shown.iter().flat_map(|path| path.ancestors().skip(1));
    let ways: BTreeSet<_> = above.filter(|folder| folder.starts_with(top)).collect();
    let beside: Vec<_> = ways.iter().flat_map(|folder| stand_ins(folder)).collect();

    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    mount(Some("tmpfs"), top, Some("tmpfs"), flags, None::<&str>)?;
    ways.iter().try_for_each(fs::create_dir_all)?;
    for (path, tree) in trees {
        attach_at_new_point(&tree, path)?;
    }
    for (path, stand_in) in beside {
        // This fails for the ways and the grants, which are there already.
        let _ = stand_in.create(&path);
    }
    for folder in ways {
        fs::set_permissions(folder, Permissions::from_mode(SEARCH_ONLY))?;
    }
    let read_only = flags | MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
    Ok(mount(None::<&str>, top, None::<&str>, read_only, None::<&str>)?)
}

fn stand_ins(folder: &Path) -> impl Iterator<Item = (PathBuf, StandIn)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().take(MOST_STAND_INS);
    entries.map(|entry| {
        let stand_in = match fs::read_link(entry.path()) {
            Ok(target) => StandIn::Symlink(target),
            Err(_) if entry.file_type().is_ok_and(|kind| kind.is_dir()) => StandIn::Folder,
            Err(_) => StandIn::File,
        };
        (entry.path(), stand_in)
    })
}

fn attach_at_new_point(tree: &OwnedFd, path: &Path) -> Result<()> {
    let point = if is_folder(tree) { StandIn::Folder } else { StandIn::File };
    // An earlier sandbox may have made it.
    let _ = point.create(path);
    Ok(attach(tree, path)?)
}

fn is_folder(tree: &OwnedFd) -> bool {
    fstat(tree).is_ok_and(|status| status.st_mode & libc::S_IFMT == libc::S_IFDIR)
}

impl StandIn {
    fn create(&self, path: &Path) -> std::io::Result<()> {
        match self {
            Self::Folder => DirBuilder::new().mode(0o000).create(path),
            Self::File => {
                File::options().write(true).create_new(true).mode(0o000).open(path).map(drop)
            }
            Self::Symlink(target) => symlink(target, path),
        }
    }
}
