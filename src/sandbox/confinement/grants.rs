//! Landlock can only allow, so a folder that holds something private is granted piece by piece
//! around it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::fs::resolve;
use crate::linux::SYSTEM_FOLDERS;
use crate::linux::plan::Grants;

const MACHINE_SETTINGS: &str = "/etc";
/// Deep enough for `/etc/NetworkManager/system-connections/<name>` and
/// `/etc/kubernetes/pki/etcd/<key>`.
const SECRET_DEPTH: usize = 4;

/// The canonical forms of those paths that exist.
pub fn existing(
    paths: impl IntoIterator<Item = impl AsRef<Path>>,
) -> impl Iterator<Item = PathBuf> {
    paths.into_iter().filter_map(|path| path.as_ref().canonicalize().ok())
}

pub fn system(root: &Path, user_home: &Path) -> Vec<PathBuf> {
    // Where a project lives in `/opt` or `/usr/src`, its neighbours are likely to be projects too.
    let neighbours = ["/opt", "/usr/src", "/usr/local/src"]
        .into_iter()
        .filter(|folder| root.starts_with(folder));
    let mut hidden: Vec<_> = neighbours.map(PathBuf::from).collect();
    hidden.extend(user_home.parent().map(|_| user_home.to_owned()));
    let folders = existing(SYSTEM_FOLDERS.split_whitespace());
    folders.flat_map(|folder| around(folder, &hidden)).collect()
}

/// `wanted` are the operator's own grants, which may name one of the machine's secrets.
pub fn without_private(grants: Grants, private: &[PathBuf], wanted: &[PathBuf]) -> Grants {
    let Grants { mut list, read, write } = grants;
    let private: Vec<_> = private.iter().map(|path| resolve(path)).collect();
    let mut hidden = private.clone();
    // File modes keep the machine's secrets from other users, but root owns them.
    if nix::unistd::geteuid().is_root() {
        let mut secrets = Vec::new();
        find_secrets(Path::new(MACHINE_SETTINGS), SECRET_DEPTH, &mut secrets);
        let wanted: Vec<_> =
            existing(wanted).filter(|path| path.starts_with(MACHINE_SETTINGS)).collect();
        hidden.extend(
            secrets
                .into_iter()
                .filter(|secret| !wanted.iter().any(|path| secret.starts_with(path))),
        );
        list.push(MACHINE_SETTINGS.into());
    }
    let carve = |paths: Vec<PathBuf>, hidden| {
        outermost(paths.into_iter().flat_map(|path| around(path, hidden)).collect())
    };
    Grants {
        list: carve(list, &private),
        read: carve(read, &hidden),
        write: carve(write, &private),
    }
}

/// Paths that together hold all of `path` but what is `hidden`.
fn around(path: PathBuf, hidden: &[PathBuf]) -> Vec<PathBuf> {
    if path.to_str().is_none() || hidden.iter().any(|hidden| path.starts_with(hidden)) {
        return Vec::new();
    }
    if !hidden.iter().any(|hidden| hidden.starts_with(&path)) {
        return vec![path];
    }
    entries(&path).flat_map(|entry| around(entry.path(), hidden)).collect()
}

fn find_secrets(folder: &Path, depth: usize, secrets: &mut Vec<PathBuf>) {
    for (entry, metadata) in
        entries(folder).filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)))
    {
        if metadata.mode() & 0o004 == 0 {
            secrets.push(entry);
        } else if metadata.is_dir() && depth > 1 {
            find_secrets(&entry, depth - 1, secrets);
        }
    }
}

/// Leaves out symlinks: what they lead to is judged under its own path.
fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
}

fn outermost(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.sort();
    paths.dedup_by(|later, kept| later.starts_with(kept));
    paths
}
