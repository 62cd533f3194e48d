//! Puts the old versions of a command's paths in its spool.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use nix::fcntl::OFlag;

use super::budget::{BLOCK_BYTES, Budget, check_room, disk_bytes};
use super::disk::Present;
use super::rows::check_database;
use super::spool::{Origin, Spool, SpoolEnd, SpoolLine, slot_name, slot_path};
use super::storing::await_read;
use super::touch::{Kept, Observed, Old, Pinned, Slot};
use crate::linux::files::open_beneath;
use crate::linux::has_writer;
use crate::store::Store;

/// So many removals may be under way at once, on a command's OS threads, and still cost no copy.
const MAX_UNCHECKED_LINKS: usize = 16;

const MAX_REMARKS: usize = 32;

/// Why a call must wait for a person.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot keep the old version of {}: {reason}", path.display())]
pub struct CannotKeep {
    pub path: PathBuf,
    pub reason: String,
}

/// What a call may do to what is at a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Threat {
    Mode,
    /// It may be written, here or under another name.
    Content,
    Removal,
}

pub struct Keeper {
    pub store: Store,
    pub origin: Origin,
    pub budget: Budget,
    /// Since the command was last settled.
    touches: HashMap<PathBuf, Old>,
    spool: Option<Spool>,
    /// Whether the database has been checked, and what earlier commands left read, since then.
    is_ready: bool,
    next_slot: Slot,
    /// Kept by a hard link, before a removal that may not have happened.
    unchecked_links: Vec<(PathBuf, Slot)>,
    remarks: BTreeSet<String>,
    has_new_remarks: bool,
}

impl CannotKeep {
    pub(super) fn new(path: &Path, cause: impl Into<anyhow::Error>) -> Self {
        Self { path: path.to_owned(), reason: format!("{:#}", cause.into()) }
    }
}

impl Keeper {
    pub fn new(store: Store, origin: Origin) -> Self {
        Self {
            store,
            origin,
            budget: Budget::default(),
            touches: HashMap::new(),
            spool: None,
            is_ready: false,
            next_slot: 0,
            unchecked_links: Vec::new(),
            remarks: BTreeSet::new(),
            has_new_remarks: false,
        }
    }

    pub fn touches(&self) -> &HashMap<PathBuf, Old> {
        &self.touches
    }

    pub fn is_unsettled(&self) -> bool {
        !self.touches.is_empty() || self.has_new_remarks
    }

    pub fn has_enough_for(&self, path: &Path, threat: Threat) -> bool {
        match self.touches.get(path) {
            Some(Old::Mode(_)) => threat == Threat::Mode,
            other => other.is_some(),
        }
    }

    /// Notes something that destroys nothing, and so cannot fail. The end of the log repeats it.
    pub fn note(&mut self, path: &Path, old: Old) {
        let _ = self.append(&SpoolLine::Touch(path.to_owned(), old.clone()));
        self.touches.insert(path.to_owned(), old);
    }

    pub fn forget(&mut self, path: &Path) {
        let _ = self.append(&SpoolLine::Forget(path.to_owned()));
        self.touches.remove(path);
    }

    pub fn remark(&mut self, mut text: String) {
        if self.remarks.len() >= MAX_REMARKS {
            text = "more was not kept than is listed here".to_owned();
        }
        if self.remarks.insert(text.clone()) {
            let _ = self.append(&SpoolLine::Remark(text));
            self.has_new_remarks = true;
        }
    }

    pub fn keep(&mut self, path: &Path, present: &Present, threat: Threat) -> Result<()> {
        if !self.is_ready {
            check_database(&self.store)?;
            await_read(&self.store, self.origin.project);
            self.is_ready = true;
        }
        let mut seen = Observed::of(present);
        if let Some(Old::Mode(first)) = self.touches.get(path)
            && present.is_file()
        {
            seen.mode = first.mode;
        }
        let old = match present.kind() {
            libc::S_IFDIR => Old::Folder(seen),
            libc::S_IFLNK => Old::Link(seen, present.read(libc::PATH_MAX as usize)?),
            libc::S_IFREG if threat == Threat::Mode => Old::Mode(seen),
            libc::S_IFREG => {
                let was_at_rest = seen.stamp.is_settled_at(Timestamp::now());
                let slot = self.keep_content(path, present, threat)?;
                Old::File(Kept { seen, slot, was_at_rest })
            }
            _ => Old::Absent,
        };
        self.append(&SpoolLine::Touch(path.to_owned(), old.clone()))?;
        self.touches.insert(path.to_owned(), old);
        Ok(())
    }

    fn keep_content(&mut self, path: &Path, present: &Present, threat: Threat) -> Result<Slot> {
        let file = present.open().context("it cannot be read")?;
        self.budget.pay(path, present.disk_bytes().max(BLOCK_BYTES))?;
        let slot = self.next_slot;
        self.next_slot += 1;
        let spool = self.spool()?;
        let will_be_ours = threat == Threat::Removal
            && !present.has_other_names()
            && has_writer(&file) == Some(false);
        if will_be_ours {
            check_room(spool.folder(), 0)?;
            if spool.link(present, slot).is_ok() {
                self.unchecked_links.push((path.to_owned(), slot));
                return Ok(slot);
            }
        }
        check_room(spool.folder(), present.disk_bytes())?;
        spool.copy(&file, slot).context("it cannot be copied to the state directory")?;
        Ok(slot)
    }

    /// Makes sure that what comes next cannot reach a kept file through a name that it still has.
    pub fn check_links(&mut self, next: Threat) -> Result<(), CannotKeep> {
        let Some(spool) = &self.spool else { return Ok(()) };
        self.unchecked_links.retain(|(_, slot)| spool.is_shared(*slot));
        let spared = if next == Threat::Removal { MAX_UNCHECKED_LINKS } else { 0 };
        while self.unchecked_links.len() > spared {
            let (path, slot) = &self.unchecked_links[0];
            unshare(spool, *slot).map_err(|cause| CannotKeep::new(path, cause))?;
            self.unchecked_links.remove(0);
        }
        Ok(())
    }

    /// Leaves the links as they are, which is better than nothing.
    pub fn stop_checking_links(&mut self) {
        self.unchecked_links.clear();
    }

    /// Notes what is now at each touched path, but for those that `carries_over` picks.
    pub fn pin(&mut self, carries_over: impl Fn(&Path, &Old) -> bool) -> Pins {
        if let Err(error) = self.check_links(Threat::Content) {
            tracing::warn!("{error}");
        }
        let mut pins = Pins::default();
        for (path, old) in &self.touches {
            if carries_over(path, old) {
                pins.carried.insert(path.clone(), old.clone());
            } else {
                pins.pinned.extend(Pinned::now(path, old));
            }
        }
        pins
    }

    pub fn spool_path(&self) -> Option<&Path> {
        self.spool.as_ref().map(Spool::path)
    }

    /// Leaves the spool to be stored, and starts another for what carries over. Returns whether
    /// there is anything to store.
    pub fn close(&mut self, pins: Pins) -> Result<bool> {
        let Pins { pinned, carried } = pins;
        if carried.len() == self.touches.len() && !self.has_new_remarks && !carried.is_empty() {
            return Ok(false);
        }
        let has_news = !pinned.is_empty() || self.has_new_remarks;
        if has_news {
            self.spool()?;
        }
        let next = if carried.is_empty() { None } else { Some(self.carry_over(&carried)?) };
        let closing = std::mem::replace(&mut self.spool, next);
        self.touches = carried;
        self.is_ready = false;
        self.has_new_remarks = false;
        self.unchecked_links.clear();
        match closing {
            Some(spool) if has_news => {
                let remarks = self.remarks.iter().cloned().collect();
                spool.append(&SpoolLine::End(SpoolEnd {
                    time: Timestamp::now(),
                    pinned,
                    remarks,
                }))?;
            }
            Some(spool) => spool.discard(),
            None => {}
        }
        Ok(has_news)
    }

    fn carry_over(&mut self, carried: &HashMap<PathBuf, Old>) -> Result<Spool> {
        let earlier = self.spool()?.path().to_owned();
        let next = Spool::create(&self.store, &self.origin)?;
        let written = carried.iter().try_for_each(|(path, old)| {
            if let Old::File(Kept { slot, .. }) = old {
                std::fs::hard_link(slot_path(&earlier, *slot), slot_path(next.path(), *slot))?;
            }
            next.append(&SpoolLine::Touch(path.clone(), old.clone()))
        });
        if let Err(error) = written {
            next.discard();
            return Err(error.into());
        }
        Ok(next)
    }

    fn append(&mut self, line: &SpoolLine) -> Result<()> {
        self.spool()?.append(line).context("cannot write to the state directory")
    }

    fn spool(&mut self) -> Result<&Spool> {
        let spool = match self.spool.take() {
            Some(spool) => spool,
            None => Spool::create(&self.store, &self.origin)?,
        };
        Ok(self.spool.insert(spool))
    }
}

#[derive(Default)]
pub struct Pins {
    pub pinned: Vec<Pinned>,
    carried: HashMap<PathBuf, Old>,
}

fn unshare(spool: &Spool, slot: Slot) -> Result<()> {
    let name = slot_name(slot);
    let file = open_beneath(spool.folder(), Path::new(&name), OFlag::O_RDONLY)?;
    check_room(spool.folder(), disk_bytes(&file.metadata()?))?;
    spool.replace(&file, slot).context("it cannot be copied to the state directory")
}
