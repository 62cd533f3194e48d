//! The record of one command, told of each call before it happens.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::changed::{Changed, Tally};
use super::disk::{exists, is_folder, look, names_in, open_file};
use super::finished::Finished;
use super::keeper::{CannotKeep, Keeper, Threat};
use super::other_names::identity_if_linked;
use super::parting::Parting;
use super::paths::TouchedPaths;
use super::spool::{Base, Origin};
use super::storing::await_read;
use super::touch::Old;
use super::zones::{Zone, Zones};
use crate::history::project::{JobRef, Workspace};
use crate::linux::{FileCall, has_writer};

/// Every method blocks. Dropping it unfinished loses nothing: the job shows as interrupted.
pub struct CommandRecord {
    pub(super) paths: TouchedPaths,
    parting: Parting,
    tally: Tally,
}

impl CommandRecord {
    /// `bases` are the root, and the git directory if that is outside it. Touches no disk.
    pub fn new(project: &Workspace, job: JobRef, mut bases: Vec<PathBuf>) -> Self {
        bases.sort_by_key(|base| *base != project.root);
        let origin = Origin {
            project: project.project,
            instance: project.instance.clone(),
            job,
            bases: bases.iter().cloned().map(Base).collect(),
        };
        let keeper = Keeper::new(project.store.clone(), origin);
        let zones = Zones::new(project.store.clone(), project.project, project.root.clone(), bases);
        Self {
            paths: TouchedPaths::new(keeper, zones),
            parting: Parting::default(),
            tally: Tally::default(),
        }
    }

    /// Keeps all that the call may destroy. After an error, it may be asked again.
    pub fn before(&mut self, call: &FileCall) -> Result<(), CannotKeep> {
        if let Err(failure) = self.parting.before(call, &mut self.paths.zones) {
            self.paths.lose(failure)?;
        }
        match call {
            FileCall::Write { path } => self.write(path)?,
            FileCall::MakeFolder { path } => self.paths.create_folder(path),
            FileCall::MakeNode { path } => {
                self.paths.create_file(path);
                self.paths.heed_marker(path);
            }
            FileCall::Symlink { path, .. } => self.paths.create_file(path),
            FileCall::Link { from, to } => self.link(from.as_deref(), to)?,
            FileCall::Remove { path } => self.paths.threaten(path, Threat::Removal)?,
            FileCall::Rename { from, to, .. } if from == to => {}
            FileCall::Rename { from, to, exchange: false } => self.rename(from, to)?,
            FileCall::Rename { from, to, exchange: true } => {
                self.carry(from, to, false)?;
                self.carry(to, from, false)?;
            }
            FileCall::Chmod { path, mode, is_lone_file } => {
                self.chmod(path, *mode, !is_lone_file && is_folder(path))?;
            }
        }
        Ok(())
    }

    /// A person has let the call go on. This keeps what it can, and remarks on the rest.
    pub fn give_up(&mut self, call: &FileCall) {
        self.paths.is_allowed = true;
        let _ = self.before(call);
        self.paths.is_allowed = false;
    }

    /// Whether, for the last call, a hard link to a file elsewhere was replaced by a copy.
    pub fn has_replaced_file(&self) -> bool {
        self.parting.has_replaced
    }

    /// It stays so while a file that the command touched is open for writing.
    pub fn is_unsettled(&self) -> bool {
        self.paths.keeper.is_unsettled() || self.paths.zones.is_unsettled()
    }

    /// Stores what the command has done so far, so that later edits by others are not counted as
    /// its own. Every call that was let go on must have happened by now. It returns once the files
    /// have been read.
    pub fn settle(&mut self, is_being_written: &dyn Fn(&Path) -> bool) {
        if self.set_aside(is_being_written) {
            self.await_read();
        }
    }

    /// Leaves what the command has done so far to be stored. Returns whether there is anything.
    pub(super) fn set_aside(&mut self, is_being_written: &dyn Fn(&Path) -> bool) -> bool {
        // A write through one name of a file changes them all, so they carry over together.
        let touched = self.paths.keeper.touches().keys();
        let busy = touched.filter(|path| is_being_written(path));
        let linked: HashSet<_> = busy.filter_map(|path| identity_if_linked(path)).collect();
        let is_linked = |path: &Path| {
            !linked.is_empty() && identity_if_linked(path).is_some_and(|it| linked.contains(&it))
        };
        let has_news = self.set_aside_but(|path, old| {
            is_being_written(path) || is_linked(path) || must_carry_over(path, old)
        });
        self.paths.zones.settle();
        has_news
    }

    /// What has changed since this was last asked. It stores nothing, so calls may be under way.
    pub fn changed_so_far(&mut self) -> Changed {
        let keeper = &mut self.paths.keeper;
        let pins = keeper.pin(|_, _| false);
        self.tally.add(self.paths.zones.root(), &pins.pinned, keeper.spool_path());
        std::mem::take(&mut self.tally).into_changed()
    }

    /// For when all the command's processes are gone.
    pub fn finish(mut self) -> Finished {
        let keeper = &mut self.paths.keeper;
        let pins = keeper.pin(|_, _| false);
        self.tally.add(self.paths.zones.root(), &pins.pinned, keeper.spool_path());
        let changed = self.tally.into_changed();
        let has_news = keeper.close(pins);
        Finished::new(keeper.store.clone(), keeper.origin.project, changed, has_news)
    }

    fn set_aside_but(&mut self, carries_over: impl Fn(&Path, &Old) -> bool) -> bool {
        let keeper = &mut self.paths.keeper;
        let pins = keeper.pin(carries_over);
        self.tally.add(self.paths.zones.root(), &pins.pinned, keeper.spool_path());
        let has_news = keeper.close(pins).unwrap_or_else(|error| {
            tracing::warn!("cannot store a command's changes yet: {error:#}");
            false
        });
        self.paths.forget_names();
        self.parting.forget_names();
        has_news
    }

    fn await_read(&self) {
        let keeper = &self.paths.keeper;
        await_read(&keeper.store, keeper.origin.project);
    }

    fn write(&mut self, path: &Path) -> Result<(), CannotKeep> {
        let threatened = self.paths.threaten(path, Threat::Content);
        // A call that is bound to fail needs no person.
        let is_refused = || matches!(look(path), Ok(Some(file)) if !file.is_writable());
        if threatened.is_err() && !is_refused() {
            return threatened;
        }
        self.paths.heed_marker(path);
        Ok(())
    }

    fn link(&mut self, from: Option<&Path>, to: &Path) -> Result<(), CannotKeep> {
        let Some(from) = from else {
            self.paths.create_file(to);
            return Ok(());
        };
        // The file can then be written where the gate does not look. Git never rewrites an object.
        if self.paths.zones.of_file(from) != Zone::Objects {
            self.paths.threaten(from, Threat::Content)?;
        }
        self.paths.bring_file(from, to)
    }

    fn rename(&mut self, from: &Path, to: &Path) -> Result<(), CannotKeep> {
        self.carry(from, to, true)?;
        // Last, so that nothing turns its link into a copy.
        self.paths.threaten(to, Threat::Removal)?;
        self.paths.heed_marker(to);
        Ok(())
    }

    /// Keeps what leaves `from`, and notes what is new at `to`. With `moves_marks`, a folder that
    /// is a cache by its marker stays one.
    fn carry(&mut self, from: &Path, to: &Path, moves_marks: bool) -> Result<(), CannotKeep> {
        let top = from;
        let mut moves = vec![(from.to_owned(), to.to_owned())];
        while let Some((from, to)) = moves.pop() {
            let zones = &mut self.paths.zones;
            let holds_base = zones.bases().iter().any(|base| base.starts_with(&from));
            let is_of_note = zones.of_file(&from).is_kept() || zones.of_file(&to).is_kept();
            if !is_of_note && !holds_base || !is_folder(&from) {
                self.paths.threaten(&from, Threat::Content)?;
                self.paths.bring_file(&from, &to)?;
                continue;
            }
            let is_marked = moves_marks && self.paths.zones.is_marked(&from);
            let leaves_kept = holds_base || self.paths.zones.of_folder(&from).is_kept();
            // A cache that only moves is remarked on by its new name: cargo's first is random.
            if leaves_kept || !is_marked || self.paths.zones.of_file(&to) == Zone::Outside {
                self.paths.threaten(&from, Threat::Content)?;
            }
            let arrives_kept = self.paths.bring_folder(&to, is_marked);
            if !leaves_kept && !arrives_kept {
                if from != top {
                    self.paths.note_carried_cache(&from, &to);
                }
                continue;
            }
            match names_in(&from) {
                Ok(names) => {
                    moves.extend(names.iter().map(|name| (from.join(name), to.join(name))))
                }
                Err(cause) if leaves_kept && exists(&from) => {
                    self.paths.lose(CannotKeep::new(&from, cause))?;
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn chmod(&mut self, path: &Path, mode: u32, is_folder: bool) -> Result<(), CannotKeep> {
        let is_base = self.paths.zones.bases().iter().any(|base| base == path);
        let is_kept = is_base || self.paths.zones.of_file(path).is_kept();
        let needed = if is_folder { 0o500 } else { 0o400 };
        let shuts_out = is_kept && mode & needed != needed;
        // Afterwards neither what the command has made of it nor its old content can be read.
        if shuts_out && self.has_touched_within(path, is_folder) {
            let has_news = self.set_aside_but(|other, old| {
                // In a shut folder, not even the mode of an unreadable file can be seen.
                let is_last_chance = is_folder && open_file(other).is_none();
                !other.starts_with(path) || must_carry_over(other, old) && !is_last_chance
            });
            if has_news {
                self.await_read();
            }
        }
        if is_base {
            return self.paths.keep_mode_of_base(path);
        }
        if shuts_out && self.paths.threaten(path, Threat::Content).is_ok() {
            return Ok(());
        }
        self.paths.threaten(path, Threat::Mode)
    }

    fn has_touched_within(&self, path: &Path, is_folder: bool) -> bool {
        let touches = self.paths.keeper.touches();
        touches.contains_key(path) || is_folder && touches.keys().any(|it| it.starts_with(path))
    }
}

/// A file can be written with no further call while it is open or mapped, under any name. And one
/// that the command has made unreadable could not be kept a second time.
fn must_carry_over(path: &Path, old: &Old) -> bool {
    match open_file(path) {
        Some(file) => has_writer(&file) == Some(true),
        None => matches!((old, look(path)), (Old::File(_), Ok(Some(now))) if now.is_file()),
    }
}
