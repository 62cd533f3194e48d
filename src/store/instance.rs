//! Which processes use the state directory. Each holds a kernel lock on its own file, so a crash
//! shows at once.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Store, private_dir, private_file};
use crate::linux::RangeLock;

const OWNER: Range<i64> = 0..1;
const REAPER: Range<i64> = 1..2;

/// This process's entry in `<state>/instances`, removed on drop.
#[derive(Debug)]
pub struct Instance {
    id: String,
    state_dir: PathBuf,
    lock: RangeLock,
}

impl Instance {
    pub fn register(store: &Store) -> Result<Self> {
        let id = hex::encode(&uuid::Uuid::new_v4().as_bytes()[..8]);
        let _folder = lock_folder(store.dir())?;
        let lock = RangeLock::new(private_file(&entry_path(store.dir(), &id))?);
        let is_ours = lock.try_take(OWNER)?;
        anyhow::ensure!(is_ours, "instance {id} is already running; start again");
        Ok(Self { id, state_dir: store.dir().to_owned(), lock })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Says that this process has left nothing to recover.
    pub fn retire(&self) {
        let _ = std::fs::remove_file(entry_path(&self.state_dir, &self.id));
    }

    /// Sets what [`live_instances`] returns for this instance.
    pub fn publish(&self, info: &impl Serialize) -> Result<()> {
        let bytes = serde_json::to_vec(info)?;
        let _folder = lock_folder(&self.state_dir)?;
        let file = self.lock.file();
        let written = file.write_all_at(&bytes, 0).and_then(|()| file.set_len(bytes.len() as u64));
        written.with_context(|| {
            format!("cannot write {}", entry_path(&self.state_dir, &self.id).display())
        })
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.retire();
    }
}

/// What each running instance has published. One that published nothing, or another shape, is left
/// out.
pub fn live_instances<T: DeserializeOwned>(state_dir: &Path) -> Result<Vec<T>> {
    if !folder(state_dir).exists() {
        return Ok(Vec::new());
    }
    let _folder = lock_folder(state_dir)?;
    let mut live = Vec::new();
    for (_, entry) in entries(state_dir)? {
        if entry.is_held_elsewhere(OWNER)? {
            live.extend(serde_json::from_reader(io::BufReader::new(entry.file())).ok());
        }
    }
    Ok(live)
}

pub fn is_alive(state_dir: &Path, id: &str) -> Result<bool> {
    let Some(entry) = open_entry(state_dir, id)? else { return Ok(false) };
    Ok(entry.is_held_elsewhere(OWNER)?)
}

/// Calls `clean` with the id of each instance that died, then forgets it. Of several callers, one
/// gets each id.
pub fn reap_instances(state_dir: &Path, mut clean: impl FnMut(&str)) -> Result<()> {
    let mut dead = Vec::new();
    let folder = lock_folder(state_dir)?;
    for (id, entry) in entries(state_dir)? {
        if entry.is_held_elsewhere(OWNER)? {
            continue;
        }
        let is_ours_to_reap = entry.try_take(REAPER)?;
        if is_ours_to_reap && entry_path(state_dir, &id).exists() {
            dead.push((id, entry));
        }
    }
    drop(folder);
    for (id, _claimed) in dead {
        clean(&id);
        fs_err::remove_file(entry_path(state_dir, &id))?;
    }
    Ok(())
}

fn folder(state_dir: &Path) -> PathBuf {
    state_dir.join("instances")
}

fn entry_path(state_dir: &Path, id: &str) -> PathBuf {
    folder(state_dir).join(format!("{id}.json"))
}

/// Hides an entry that is made but not yet locked, or half written.
fn lock_folder(state_dir: &Path) -> Result<File> {
    let path = folder(state_dir);
    private_dir(&path)?;
    let folder = fs_err::File::open(path)?.into_file();
    folder.lock()?;
    Ok(folder)
}

fn open_entry(state_dir: &Path, id: &str) -> Result<Option<RangeLock>> {
    match fs_err::OpenOptions::new().read(true).write(true).open(entry_path(state_dir, id)) {
        Ok(file) => Ok(Some(RangeLock::new(file.into_file()))),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.into()),
    }
}

fn entries(state_dir: &Path) -> Result<Vec<(String, RangeLock)>> {
    let mut entries = Vec::new();
    for item in fs_err::read_dir(folder(state_dir))? {
        let name = item?.file_name();
        let Some(id) = name.to_str().and_then(|name| name.strip_suffix(".json")) else { continue };
        if let Some(entry) = open_entry(state_dir, id)? {
            entries.push((id.to_owned(), entry));
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_live_published_instances_are_listed_and_only_dead_ones_reaped() -> Result<()> {
        let state = tempfile::tempdir()?;
        let store = Store::open(state.path())?;
        let published = Instance::register(&store)?;
        let silent = Instance::register(&store)?;
        published.publish(&"a longer first value")?;
        published.publish(&"port")?;
        std::fs::write(entry_path(state.path(), "dead"), r#""stale""#)?;
        assert_eq!(live_instances::<String>(state.path())?, ["port"]);

        let mut reaped = Vec::new();
        for _ in 0..2 {
            reap_instances(state.path(), |id| reaped.push(id.to_owned()))?;
        }
        assert_eq!(reaped, ["dead"]);
        assert!(is_alive(state.path(), silent.id())?);
        drop((published, silent));
        assert_eq!(folder(state.path()).read_dir()?.count(), 0);
        Ok(())
    }

    #[test]
    fn an_instance_that_comes_or_goes_is_never_reaped() -> Result<()> {
        let state = tempfile::tempdir()?;
        let store = Store::open(state.path())?;
        let churn = std::thread::spawn(move || {
            (0..500).try_for_each(|_| Instance::register(&store).map(drop))
        });
        while !churn.is_finished() {
            reap_instances(state.path(), |id| panic!("reaped {id}"))?;
        }
        churn.join().unwrap()
    }
}
