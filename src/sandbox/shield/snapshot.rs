//! Which paths are guarded, and what they held at one moment.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};

use crate::linux::Anchor;
use crate::sandbox::Confinement;

const IN_ROOT: [&str; 3] = [".opencode", "opencode.json", "opencode.jsonc"];
const IN_GIT_DIRECTORY: [&str; 4] = ["config", "config.worktree", "commondir", "hooks"];
/// The git directories of submodules and linked worktrees lie in these.
const NESTS: [&str; 2] = ["modules", "worktrees"];
const MOST_ENTRIES: usize = 50_000;
const MOST_GIT_FOLDERS: usize = 2048;
/// Files past these sizes are watched, but cannot be put back.
const LARGEST_FILE: u64 = 8 << 20;
const MOST_BYTES: u64 = 32 << 20;
/// File times advance in ticks, so a second change this soon after the first may leave them as they
/// were.
const CLOCK_TICK: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub struct Layout {
    pub root: PathBuf,
    /// The repository's git directory, when the root is a subfolder, submodule or linked worktree.
    outer: Option<PathBuf>,
}

#[derive(Default)]
pub struct Survey {
    /// Guarded with all that is beneath them, whether they exist or not.
    pub guarded: Vec<PathBuf>,
    git_directories: Vec<PathBuf>,
    /// Folders in which a further git directory could appear.
    nests: Vec<PathBuf>,
}

#[derive(Debug, Default)]
pub struct Snapshot {
    /// Parents sort before their children.
    pub entries: BTreeMap<PathBuf, Entry>,
    /// The root's own `.git` folder, wherever it is moved.
    pub git_directory: Option<Anchor>,
    /// While none of these changes, nothing has. Empty when that cannot be relied on.
    witnesses: Vec<Witness>,
    pub packages: Vec<Witness>,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub content: Content,
    stamp: Stamp,
    /// The stamp was old enough, when it was taken, to show any later change.
    settled: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// Only its guarded children matter.
    GitDirectory,
    Folder {
        mode: u32,
    },
    File {
        mode: u32,
        bytes: Arc<[u8]>,
    },
    Link(PathBuf),
    /// Too large, unreadable or special: known by its stamp alone.
    Opaque(Stamp),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    inode: u64,
    mode: u32,
    size: u64,
    changed: Duration,
}

#[derive(Debug)]
pub struct Witness {
    path: PathBuf,
    stamp: Option<Stamp>,
    /// A git directory changes with every commit, so only its identity counts.
    identity_only: bool,
}

impl Layout {
    pub fn of(project: &Confinement) -> Self {
        let common = project.repository.as_ref().map(|repository| repository.common.clone());
        Self {
            root: project.root.clone(),
            outer: common.filter(|common| *common != project.root.join(".git")),
        }
    }

    pub fn may_hold(&self, path: &Path) -> bool {
        let in_root = IN_ROOT.iter().chain(&[".git"]).map(|name| self.root.join(name));
        in_root.chain(self.outer.clone()).any(|guarded| path.starts_with(guarded))
    }

    /// Whether no command can move the folder that holds `path`, where there is a mount namespace.
    pub fn has_fixed_parent(&self, path: &Path) -> bool {
        let mut folders =
            [self.root.clone(), self.root.join(".git")].into_iter().chain(self.outer.clone());
        folders.any(|folder| path.parent() == Some(&folder))
    }

    pub fn survey(&self) -> Survey {
        let mut survey = Survey::default();
        let own = self.root.join(".git");
        let mut pending: Vec<_> = self.outer.iter().map(|outer| (outer.clone(), true)).collect();
        if is_folder(&own) {
            pending.push((own, true));
        } else {
            survey.guarded.push(own);
        }
        while let Some((folder, is_git_directory)) = pending.pop()
            && survey.git_directories.len() + survey.nests.len() < MOST_GIT_FOLDERS
        {
            if is_git_directory {
                survey.guarded.extend(IN_GIT_DIRECTORY.map(|name| folder.join(name)));
                pending.extend(NESTS.map(|name| (folder.join(name), false)));
                survey.git_directories.push(folder);
            } else if folder.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
                // A symlink here would lead git to a directory that is not guarded.
                survey.guarded.push(folder);
            } else {
                // A submodule's name may have several parts.
                let is_git = |child: &Path| {
                    is_folder(child)
                        && ["HEAD", "config"].iter().any(|name| child.join(name).is_file())
                };
                pending.extend(children(&folder).map(|child| (child.clone(), is_git(&child))));
                survey.nests.push(folder);
            }
        }
        survey.guarded.extend(IN_ROOT.map(|name| self.root.join(name)));
        survey
    }

    /// Reads only the files whose stamps differ from those in `earlier`.
    pub fn scan(&self, earlier: &Snapshot) -> Snapshot {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let is_settled = |stamp: &Stamp| stamp.changed.abs_diff(now) > CLOCK_TICK;
        let survey = self.survey();
        let mut snapshot = Snapshot {
            git_directory: Anchor::open(&self.root.join(".git")).ok(),
            ..Snapshot::default()
        };
        for path in survey.git_directories {
            if let Some(stamp) = snapshot.witness(&path, true) {
                snapshot
                    .entries
                    .insert(path, Entry { content: Content::GitDirectory, stamp, settled: false });
            }
        }
        for path in survey.nests {
            snapshot.witness(&path, false);
        }
        // Breadth first, so that a huge `node_modules` cannot crowd out the files that matter most.
        let mut pending = std::collections::VecDeque::from(survey.guarded);
        let mut room = MOST_BYTES;
        while let Some(path) = pending.pop_front()
            && snapshot.entries.len() < MOST_ENTRIES
        {
            let Some(stamp) = snapshot.witness(&path, false) else { continue };
            let known =
                earlier.entries.get(&path).filter(|known| known.settled && known.stamp == stamp);
            let content =
                known.map_or_else(|| read(&path, stamp, room), |known| known.content.clone());
            match &content {
                Content::Folder { .. } => {
                    pending.extend(children(&path).take(MOST_ENTRIES.saturating_sub(pending.len())))
                }
                Content::File { bytes, .. } => room = room.saturating_sub(bytes.len() as u64),
                _ => {}
            }
            snapshot.entries.insert(path, Entry { content, stamp, settled: is_settled(&stamp) });
        }
        if !snapshot
            .witnesses
            .iter()
            .all(|seen| seen.identity_only || seen.stamp.as_ref().is_none_or(is_settled))
        {
            snapshot.witnesses.clear();
        }
        let packages = self.root.join(".opencode/node_modules");
        snapshot.packages =
            snapshot.witnesses.extract_if(.., |seen| seen.path.starts_with(&packages)).collect();
        snapshot
    }
}

impl Snapshot {
    /// Whether nothing has changed, at the cost of one `lstat` for each path.
    pub fn is_current(&self) -> bool {
        !self.witnesses.is_empty() && self.witnesses.iter().all(Witness::holds)
    }

    /// The same for `.opencode/node_modules`, which `is_current` leaves out because it can hold
    /// thousands of files.
    pub fn are_packages_current(&self) -> bool {
        self.packages.iter().all(Witness::holds)
    }

    pub fn check_bounds(&self) -> Result<()> {
        ensure!(
            self.entries.len() < MOST_ENTRIES,
            "`.opencode` and the git hooks hold {MOST_ENTRIES} files or more, too many to protect \
             from commands; remove some, such as `.opencode/node_modules`"
        );
        Ok(())
    }

    pub fn content(&self, path: &Path) -> Option<&Content> {
        self.entries.get(path).map(|entry| &entry.content)
    }

    pub fn inode(&self, path: &Path) -> Option<u64> {
        self.entries.get(path).map(|entry| entry.stamp.inode)
    }

    /// Takes `path` and all beneath it from `current`.
    pub fn adopt_tree(&mut self, current: &Self, path: &Path) {
        self.entries.retain(|known, _| !known.starts_with(path));
        let tree = current
            .entries
            .range(path.to_owned()..)
            .take_while(|(found, _)| found.starts_with(path));
        self.entries.extend(tree.map(|(found, entry)| (found.clone(), entry.clone())));
    }

    /// Takes `path`, and the folders above it, from `current`. Returns whether `path` differed.
    pub fn adopt(&mut self, current: &Self, path: &Path) -> bool {
        let differed = self.content(path) != current.content(path);
        for step in path.ancestors() {
            let is_new_or_gone =
                self.entries.contains_key(step) != current.entries.contains_key(step);
            if differed && (step == path || is_new_or_gone) {
                self.set(step, current.entries.get(step).cloned());
            }
        }
        differed
    }

    pub fn set(&mut self, path: &Path, entry: Option<Entry>) {
        self.witnesses.clear();
        match entry {
            Some(entry) => self.entries.insert(path.to_owned(), entry),
            None => self.entries.remove(path),
        };
    }

    /// Takes the stamps of `current` if it holds the same, so that the next check is quick.
    pub fn refresh(&mut self, current: Self) {
        let same =
            |(path, entry): (&PathBuf, &Entry)| current.content(path) == Some(&entry.content);
        if self.entries.len() == current.entries.len() && self.entries.iter().all(same) {
            *self = current;
        } else {
            self.witnesses.clear();
        }
    }

    fn witness(&mut self, path: &Path, identity_only: bool) -> Option<Stamp> {
        let stamp = Stamp::of(path);
        self.witnesses.push(Witness { path: path.to_owned(), stamp, identity_only });
        stamp
    }
}

impl Witness {
    fn holds(&self) -> bool {
        let identity = |stamp: Option<Stamp>| stamp.map(|stamp| (stamp.inode, stamp.mode));
        let stamp = Stamp::of(&self.path);
        stamp == self.stamp || (self.identity_only && identity(stamp) == identity(self.stamp))
    }
}

impl Entry {
    /// What this entry becomes once `content` is written in its place.
    pub fn holding(&self, content: Content) -> Self {
        Self { content, stamp: self.stamp, settled: false }
    }
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::from_metadata)
    }

    fn from_metadata(metadata: &Metadata) -> Self {
        let changed =
            Duration::new(metadata.ctime().max(0).cast_unsigned(), metadata.ctime_nsec() as u32);
        Self { inode: metadata.ino(), mode: metadata.mode(), size: metadata.len(), changed }
    }
}

fn read(path: &Path, stamp: Stamp, room: u64) -> Content {
    let mode = stamp.mode & 0o7777;
    let content = match stamp.mode & libc::S_IFMT {
        libc::S_IFDIR => Some(Content::Folder { mode }),
        libc::S_IFLNK => fs::read_link(path).ok().map(Content::Link),
        libc::S_IFREG if stamp.size <= room.min(LARGEST_FILE) => {
            // A command may have swapped it for a symlink or a FIFO since.
            let file = File::options()
                .read(true)
                .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
                .open(path);
            let mut bytes = Vec::new();
            let outcome = file.and_then(|file| file.take(stamp.size).read_to_end(&mut bytes));
            outcome.ok().map(|_| Content::File { mode, bytes: bytes.into() })
        }
        _ => None,
    };
    content.unwrap_or(Content::Opaque(stamp))
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
