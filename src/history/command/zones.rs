//! Tells a command's paths apart: sources, caches, git's files, and what is outside the project.
//!
//! A folder is judged before the command's first call in it, and the verdict stands. So neither
//! making nor removing a marker changes what is kept of the files beside it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::disk::{exists, look, names_in, open_file};
use super::rows::was_written_by_job;
use super::storing::let_earlier_be_stored;
use super::tracked::Tracked;
use crate::fs::work_tree_top;
use crate::store::Store;

const CACHE_NAMES: &[&str] = &[
    "node_modules",
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".tox",
    ".nox",
    ".gradle",
    ".next",
    ".nuxt",
    ".svelte-kit",
    ".turbo",
    ".parcel-cache",
    ".dart_tool",
    ".zig-cache",
];

const VIRTUAL_ENVIRONMENT: &str = "pyvenv.cfg";
/// What `venv`, `virtualenv`, `uv` and the packages that they install put in one.
const ENVIRONMENT_ENTRIES: &str =
    "pyvenv.cfg CACHEDIR.TAG .gitignore .lock bin etc include lib lib64 man share";
const CACHE_TAG: &str = "CACHEDIR.TAG";
const CACHE_SIGNATURE: &[u8; 43] = b"Signature: 8a477f597d28d172789f06886806bc55";

/// Each holds a descriptor. In further work trees, caches are kept like sources.
const MAX_INDEXES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Zone {
    Outside,
    Sources,
    Git,
    /// The objects of a git directory that was there before the command.
    Objects,
    /// With the cache's own folder.
    Cache(Arc<Path>),
}

pub struct Zones {
    store: Store,
    project: i64,
    root: PathBuf,
    bases: Vec<PathBuf>,
    /// Holds no folder that is beneath a cache or objects.
    folders: HashMap<PathBuf, Zone>,
    /// The caches that have been known by their markers since the command was last settled.
    marked: Vec<PathBuf>,
    /// By the top of the work tree. `None` if there were too many.
    indexes: HashMap<PathBuf, Option<Tracked>>,
}

pub fn is_marker(path: &Path) -> bool {
    path.ends_with(VIRTUAL_ENVIRONMENT) || path.ends_with(CACHE_TAG)
}

/// For a folder that no command is changing. A file that git tracks is no cache, even in there.
pub fn is_cache(store: &Store, folder: &Path) -> bool {
    let is_marked = || marker_in(folder).is_some_and(|marker| !was_written_by_job(store, &marker));
    folder.is_dir() && (has_cache_name(folder) || is_marked())
}

impl Zone {
    pub fn is_kept(&self) -> bool {
        !matches!(self, Self::Outside | Self::Cache(_))
    }
}

impl Zones {
    pub fn new(store: Store, project: i64, root: PathBuf, bases: Vec<PathBuf>) -> Self {
        let folders = HashMap::new();
        Self { store, project, root, bases, folders, marked: Vec::new(), indexes: HashMap::new() }
    }

    pub fn is_unsettled(&self) -> bool {
        !self.marked.is_empty()
    }

    /// Has virtual environments judged afresh, since they may gain sources while a shell runs on.
    pub fn settle(&mut self) {
        for cache in self.marked.drain(..) {
            if exists(&cache.join(VIRTUAL_ENVIRONMENT)) {
                self.folders.remove(&cache);
            }
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn bases(&self) -> &[PathBuf] {
        &self.bases
    }

    /// The zone of something that is not a folder.
    pub fn of_file(&mut self, path: &Path) -> Zone {
        let zone = path.parent().map_or(Zone::Outside, |folder| self.inside(folder));
        self.unless_tracked(zone, path)
    }

    pub fn of_folder(&mut self, path: &Path) -> Zone {
        if self.bases.iter().any(|base| base == path) {
            return Zone::Outside;
        }
        let zone = self.inside(path);
        self.unless_tracked(zone, path)
    }

    /// Judges a folder that is about to be made or moved here, and returns its zone.
    pub fn of_new_folder(&mut self, path: &Path, is_marked: bool) -> Zone {
        let around = path.parent().map_or(Zone::Outside, |folder| self.inside(folder));
        if matches!(around, Zone::Sources | Zone::Git) {
            let is_cache = is_marked && around == Zone::Sources;
            let zone = if is_cache { Zone::Cache(path.into()) } else { by_name(path, around) };
            if is_cache {
                self.folders.retain(|folder, _| !folder.starts_with(path));
                self.marked.push(path.to_owned());
            }
            self.folders.insert(path.to_owned(), zone);
        }
        self.of_folder(path)
    }

    /// Whether the folder is a cache by its marker, and so stays one wherever it is moved.
    pub fn is_marked(&mut self, folder: &Path) -> bool {
        match self.inside(folder) {
            Zone::Cache(cache) => *cache == *folder && !has_cache_name(folder),
            Zone::Outside => marker_in(folder).is_some(),
            _ => false,
        }
    }

    /// The zone of what is in the folder.
    fn inside(&mut self, folder: &Path) -> Zone {
        if let Some(zone) = self.folders.get(folder) {
            return zone.clone();
        }
        let Some(base) = self.bases.iter().find(|base| folder.starts_with(base)).cloned() else {
            return Zone::Outside;
        };
        let mut zone = self.inside_base(&base);
        let mut current = base.clone();
        for name in folder.strip_prefix(&base).unwrap_or(folder) {
            if !matches!(zone, Zone::Sources | Zone::Git) {
                break;
            }
            current.push(name);
            zone = match self.folders.get(&current) {
                Some(known) => known.clone(),
                None => self.judge(&current, zone),
            };
        }
        zone
    }

    fn inside_base(&mut self, base: &Path) -> Zone {
        if self.folders.is_empty() {
            let root = self.root.clone();
            work_tree_top(&root).inspect(|top| self.open_index(top));
        }
        let zone = if base == self.root { Zone::Sources } else { Zone::Git };
        self.folders.entry(base.to_owned()).or_insert(zone).clone()
    }

    fn judge(&mut self, folder: &Path, around: Zone) -> Zone {
        let mut zone = by_name(folder, around);
        if folder.ends_with("objects") && holds_objects(folder, &zone) {
            zone = Zone::Objects;
        } else if zone == Zone::Sources && self.has_genuine_marker(folder) {
            zone = Zone::Cache(folder.into());
            self.marked.push(folder.to_owned());
        } else if zone == Zone::Sources && exists(&folder.join(".git")) {
            self.open_index(folder);
        }
        self.folders.insert(folder.to_owned(), zone.clone());
        zone
    }

    /// The marker of a new cache is never recorded. One that is, a job put among other files.
    fn has_genuine_marker(&self, folder: &Path) -> bool {
        let Some(marker) = marker_in(folder) else { return false };
        let_earlier_be_stored(&self.store, self.project);
        !was_written_by_job(&self.store, &marker)
    }

    fn open_index(&mut self, top: &Path) {
        if self.indexes.len() >= MAX_INDEXES {
            self.indexes.insert(top.to_owned(), None);
        } else if let Some(tracked) = Tracked::open(top) {
            self.indexes.insert(top.to_owned(), Some(tracked));
        }
    }

    fn unless_tracked(&self, zone: Zone, path: &Path) -> Zone {
        let Zone::Cache(cache) = &zone else { return zone };
        let Some(index) = cache.ancestors().find_map(|top| self.indexes.get(top)) else {
            return zone;
        };
        let is_tracked = index.as_ref().and_then(|tracked| tracked.contains(path));
        if is_tracked == Some(false) { zone } else { Zone::Sources }
    }
}

fn by_name(folder: &Path, around: Zone) -> Zone {
    match around {
        Zone::Sources if folder.ends_with(".git") => Zone::Git,
        Zone::Sources if has_cache_name(folder) => Zone::Cache(folder.into()),
        _ => around,
    }
}

fn has_cache_name(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| CACHE_NAMES.iter().any(|cache| name == *cache))
}

/// Git's own, also in a bare repository, or those of Git LFS.
fn holds_objects(folder: &Path, zone: &Zone) -> bool {
    let has_sibling = |name| exists(&folder.with_file_name(name));
    let is_of_lfs = *zone == Zone::Git && folder.ends_with("lfs/objects");
    is_of_lfs || has_sibling("HEAD") && has_sibling("refs")
}

fn marker_in(folder: &Path) -> Option<PathBuf> {
    if let Some(settings) = settings_in(folder) {
        return holds_only_an_environment(folder).then_some(settings);
    }
    // All that is cache of an environment that shares its folder: `lib/python3.13/site-packages`.
    if folder.ends_with("site-packages") {
        return folder.ancestors().nth(3).and_then(settings_in);
    }
    let tag = folder.join(CACHE_TAG);
    let mut start = [0; CACHE_SIGNATURE.len()];
    std::io::Read::read_exact(&mut open_file(&tag)?, &mut start).ok()?;
    (start == *CACHE_SIGNATURE).then_some(tag)
}

fn settings_in(environment: &Path) -> Option<PathBuf> {
    let settings = environment.join(VIRTUAL_ENVIRONMENT);
    let is_file = matches!(look(&settings), Ok(Some(present)) if present.is_file());
    is_file.then_some(settings)
}

fn holds_only_an_environment(folder: &Path) -> bool {
    let is_own = |name: &OsString| ENVIRONMENT_ENTRIES.split(' ').any(|own| name == own);
    let is_of_python = |name: &OsString| {
        ["python", "pypy"].iter().any(|start| name.to_string_lossy().starts_with(start))
    };
    names_in(folder).is_ok_and(|names| names.iter().all(is_own))
        && names_in(&folder.join("lib")).unwrap_or_default().iter().all(is_of_python)
}
