//! Takes a checkpoint, reading only the files whose stamp differs from the last one.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::PoisonError;

use anyhow::Result;
use rusqlite::{OptionalExtension, params};

use super::folder::store_of;
use super::listing::{Item, NO_STAMP, read_listing};
use super::pack::PackWriter;
use super::scan::{MAX_FILE_BYTES, Node, scan};
use crate::fs::read_entry;
use crate::history::objects::{FolderLock, ObjectId, Objects, object_id};
use crate::history::project::{JobRef, Workspace, now};
use crate::history::step::Version;
use crate::linux::files::open_base;

impl Workspace {
    /// Saves the project as it is before `job`, but for ignored and very large files. An error means that there is
    /// no checkpoint, and says why. If nothing has changed, the last checkpoint takes this job's name and time.
    pub fn checkpoint(&self, job: &JobRef) -> Result<()> {
        let folder = store_of(&self.store, self.project);
        // Threads that start together would otherwise each store the whole project.
        let _alone = FolderLock::exclusive(&folder)?;
        let mut tracked = self.tracked.lock().unwrap_or_else(PoisonError::into_inner);
        tracked.refresh(&self.root);
        let (time, nodes) = (now(), scan(&self.root, &tracked)?);
        let latest =
            "SELECT id, listing FROM checkpoints WHERE project = ? ORDER BY id DESC LIMIT 1";
        let last: Option<(i64, ObjectId)> = self.store.with(|database| {
            database.query_row(latest, [self.project], |row| row.try_into()).optional()
        })?;

        let (pack, objects) = (PackWriter::create(&folder, "incoming")?, Objects::open(&folder)?);
        let mut saver = Saver { root: open_base(&self.root)?, objects, pack, files: 0 };
        let listing = saver.folder(Path::new(""), nodes, last.map(|(_, listing)| listing))?;
        saver.pack.finish()?;

        let same = last.filter(|(_, last)| *last == listing).map(|(id, _)| id);
        let values = params![
            same,
            self.project,
            job.job_id,
            job.env_id,
            job.thread_id,
            job.turn_id,
            time,
            listing,
            saver.files
        ];
        let insert = "INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
        self.store.with(|database| database.execute(insert, values)).map(drop)
    }
}

struct Saver {
    root: OwnedFd,
    objects: Objects,
    pack: PackWriter,
    files: u32,
}

impl Saver {
    fn folder(
        &mut self,
        path: &Path,
        nodes: Vec<Node>,
        last: Option<ObjectId>,
    ) -> Result<ObjectId> {
        // If the last listing is lost, the files are simply read again.
        let known = last.and_then(|id| read_listing(&self.objects, &id).ok());
        let last = last.filter(|_| known.is_some());
        let mut known = known.into_iter().flatten().peekable();
        let mut listing = Vec::new();
        for Node { name, mode, stamp, children } in nodes {
            while known.next_if(|item| item.name < name).is_some() {}
            let old = known
                .next_if(|item| item.name == name)
                .filter(|item| item.version.kind() == mode & libc::S_IFMT);
            let is_folder = mode & libc::S_IFMT == libc::S_IFDIR;
            let id = match old {
                _ if is_folder => {
                    self.folder(&path.join(&name), children, old.map(|item| item.version.id))?
                }
                Some(item) if stamp != NO_STAMP && item.stamp == stamp => item.version.id,
                _ => match read_entry(&self.root, &path.join(&name), mode, MAX_FILE_BYTES) {
                    Ok(bytes) => self.save(&bytes, None)?,
                    // It is unreadable, or has gone or grown since the scan.
                    Err(_) => continue,
                },
            };
            self.files += u32::from(!is_folder);
            Item { name, version: Version { mode, id }, stamp }.encode(&mut listing);
        }
        self.save(&listing, last)
    }

    fn save(&mut self, bytes: &[u8], stored: Option<ObjectId>) -> Result<ObjectId> {
        let id = object_id(bytes);
        if stored != Some(id) && !self.objects.contains(&id) {
            self.pack.add(id, bytes)?;
        }
        Ok(id)
    }
}
