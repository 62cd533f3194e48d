//! Decides, path by path, what a call needs kept.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::disk::{Present, is_folder, look, names_in};
use super::keeper::{CannotKeep, Keeper, Threat};
use super::other_names::OtherNames;
use super::touch::Old;
use super::zones::{Zone, Zones, is_marker};

/// A Python test run touches one in each package, so this cache is named without its path.
const BYTECODE: &str = "__pycache__";
const MAX_NAMED_CACHES: usize = 10;

/// The paths that one command has touched.
pub struct TouchedPaths {
    pub keeper: Keeper,
    pub zones: Zones,
    /// Whether a person has let the present call go on, whatever cannot be kept.
    pub is_allowed: bool,
    /// From the root.
    pub caches: BTreeSet<PathBuf>,
    other_names: Option<OtherNames>,
    /// Kept files with other names whose content is not kept yet.
    kept_alone: HashSet<PathBuf>,
    /// Git objects that the command made, and git's temporary files among them.
    new_objects: HashSet<PathBuf>,
}

impl TouchedPaths {
    pub fn new(keeper: Keeper, zones: Zones) -> Self {
        Self {
            keeper,
            zones,
            is_allowed: false,
            caches: BTreeSet::new(),
            other_names: None,
            kept_alone: HashSet::new(),
            new_objects: HashSet::new(),
        }
    }

    /// The call may change or remove what is at the path.
    pub fn threaten(&mut self, path: &Path, threat: Threat) -> Result<(), CannotKeep> {
        let zone = self.zones.of_file(path);
        if !self.admits(&zone, path) {
            return Ok(());
        }
        if let Err(failure) = self.keeper.check_links(threat) {
            self.excuse(failure)?;
            self.keeper.stop_checking_links();
        }
        let reaches_other_names = threat != Threat::Removal && zone != Zone::Objects;
        if self.keeper.has_enough_for(path, threat) {
            let is_due = reaches_other_names && self.kept_alone.contains(path);
            return if is_due { self.threaten_other_names(path, threat) } else { Ok(()) };
        }
        let has_other_names = self.keep(path, threat)?;
        if has_other_names {
            self.kept_alone.insert(path.to_owned());
        }
        if has_other_names && reaches_other_names {
            self.threaten_other_names(path, threat)?;
        }
        Ok(())
    }

    /// Returns whether it found a file with other names.
    fn keep(&mut self, path: &Path, threat: Threat) -> Result<bool, CannotKeep> {
        let present = match look(path) {
            Ok(Some(present)) => present,
            Ok(None) => return Ok(false),
            Err(cause) => return self.lose(CannotKeep::new(path, cause)).map(|()| false),
        };
        if present.is_folder() {
            let zone = self.zones.of_folder(path);
            if !self.admits(&zone, path) {
                return Ok(false);
            }
        }
        if let Err(cause) = self.keeper.keep(path, &present, threat) {
            self.lose(CannotKeep::new(path, cause))?;
        }
        Ok(present.has_other_names())
    }

    fn threaten_other_names(&mut self, path: &Path, threat: Threat) -> Result<(), CannotKeep> {
        let Some(file) = look(path).ok().flatten().filter(Present::has_other_names) else {
            return Ok(());
        };
        let names = self.other_names.get_or_insert_with(|| OtherNames::find(&mut self.zones));
        for name in names.of(&file) {
            if !self.keeper.has_enough_for(&name, threat) {
                self.keep(&name, threat)?;
            }
        }
        if threat == Threat::Content {
            self.kept_alone.remove(path);
        }
        Ok(())
    }

    /// The file at `from` may get the name `to`, by a link or a move.
    pub fn bring_file(&mut self, from: &Path, to: &Path) -> Result<(), CannotKeep> {
        let zone = self.zones.of_file(to);
        if zone == Zone::Sources && !self.zones.of_file(from).is_kept() {
            self.threaten_other_names(from, Threat::Content)?;
        }
        if !zone.is_kept() || matches!(look(to), Ok(None)) {
            self.create_file(to);
        }
        Ok(())
    }

    /// Forgets what is known of hard links, which others may change while the command is quiet.
    pub fn forget_names(&mut self) {
        self.other_names = None;
        self.kept_alone.retain(|path| self.keeper.touches().contains_key(path));
    }

    /// The root itself is in no zone, and its mode is all that a command can change of it.
    pub fn keep_mode_of_base(&mut self, base: &Path) -> Result<(), CannotKeep> {
        let Ok(Some(present)) = look(base) else { return Ok(()) };
        if self.keeper.has_enough_for(base, Threat::Mode) {
            return Ok(());
        }
        let kept = self.keeper.keep(base, &present, Threat::Mode);
        kept.or_else(|cause| self.lose(CannotKeep::new(base, cause)))
    }

    /// The call may put something at the path, which was free a moment ago.
    pub fn create_file(&mut self, path: &Path) {
        let zone = self.zones.of_file(path);
        if self.admits(&zone, path) && !self.keeper.touches().contains_key(path) {
            self.note_new(path, &zone);
        }
    }

    pub fn create_folder(&mut self, path: &Path) {
        let zone = self.zones.of_file(path);
        if self.admits(&zone, path) && matches!(look(path), Ok(None)) {
            self.bring_folder(path, false);
        }
    }

    /// A folder may be moved here. Returns whether what it holds is recorded too.
    pub fn bring_folder(&mut self, path: &Path, is_marked: bool) -> bool {
        let was_free = match self.keeper.touches().get(path) {
            Some(old) => matches!(old, Old::Absent),
            None => matches!(look(path), Ok(None)),
        };
        let zone = self.zones.of_new_folder(path, is_marked && was_free);
        let is_admitted = self.admits(&zone, path);
        if is_admitted && was_free && !self.keeper.touches().contains_key(path) {
            self.note_new(path, &zone);
        }
        is_admitted
    }

    /// A marker makes a cache of its folder only if no older file is there to lose by that.
    pub fn heed_marker(&mut self, marker: &Path) {
        let Some(folder) = marker.parent().filter(|_| is_marker(marker)) else { return };
        if self.zones.of_folder(folder) != Zone::Sources || !self.holds_only_new_files(folder) {
            return;
        }
        let mut created = Vec::new();
        for (path, old) in self.keeper.touches() {
            match old {
                _ if !path.starts_with(folder) => {}
                Old::Absent => created.push(path.clone()),
                Old::Folder(_) if path == folder => {}
                _ => return,
            }
        }
        if !self.zones.of_new_folder(folder, true).is_kept() {
            created.iter().for_each(|path| self.keeper.forget(path));
        }
    }

    fn holds_only_new_files(&self, folder: &Path) -> bool {
        let is_new = |name| {
            let path = folder.join(name);
            if is_folder(&path) {
                return self.holds_only_new_files(&path);
            }
            // `venv` makes a link before its marker, and may have been settled in between.
            path.ends_with("lib64") || matches!(self.keeper.touches().get(&path), Some(Old::Absent))
        };
        names_in(folder).is_ok_and(|names| names.into_iter().all(is_new))
    }

    /// Fails, unless a person has allowed the call. Then the path is not asked about again.
    pub fn lose(&mut self, failure: CannotKeep) -> Result<(), CannotKeep> {
        let path = failure.path.clone();
        self.excuse(failure)?;
        self.keeper.note(&path, Old::Lost);
        Ok(())
    }

    fn excuse(&mut self, failure: CannotKeep) -> Result<(), CannotKeep> {
        if !self.is_allowed {
            return Err(failure);
        }
        let name = self.name_of(&failure.path).display();
        self.keeper.remark(format!("{name} was not kept: a person allowed it"));
        Ok(())
    }

    /// Whether the path is recorded. It remarks on a cache.
    pub fn admits(&mut self, zone: &Zone, path: &Path) -> bool {
        if let Zone::Cache(cache) = zone {
            let name =
                if cache.ends_with(BYTECODE) { BYTECODE.as_ref() } else { self.name_of(cache) };
            if !self.caches.contains(name) && self.caches.len() < MAX_NAMED_CACHES {
                self.caches.insert(name.to_owned());
                let name = name.display();
                self.keeper.remark(format!("changed the cache {name}, which undo cannot restore"));
            }
        }
        zone.is_kept() && !(*zone == Zone::Objects && self.new_objects.contains(path))
    }

    fn note_new(&mut self, path: &Path, zone: &Zone) {
        if *zone == Zone::Objects {
            self.new_objects.insert(path.to_owned());
        } else {
            self.keeper.note(path, Old::Absent);
        }
    }

    /// A cache moves with the folder above it. An undo brings back only the rest.
    pub fn note_carried_cache(&mut self, from: &Path, to: &Path) {
        if self.caches.contains(self.name_of(from)) && !from.ends_with(BYTECODE) {
            let [from, to] = [from, to].map(|path| self.name_of(path).display());
            self.keeper.remark(format!("an undo leaves {to} there: move it back to {from}"));
        }
    }

    fn name_of<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(self.zones.root()).unwrap_or(path)
    }
}
