//! Records the hash of every file in a runtime, and notices any later change.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fs_err as fs;
use sha2::{Digest, Sha256};

use super::bun::BUN;
use crate::fs::Stamp;

const MANIFEST: &str = "hashes.txt";

/// From a file's path in the runtime to its hash and whether it can be run.
type Listing = BTreeMap<String, String>;

/// From a file's device, inode, size and change time to its hash.
type Stamps = HashMap<String, String>;

/// Records `folder` as the runtime called `name`.
pub fn write(folder: &Path, name: &str) -> Result<()> {
    let (listing, _) = list(folder, &Stamps::new())?;
    // The folder is renamed into place next, and a power cut must not leave it there with empty
    // files.
    for file in listing.keys() {
        fs::File::open(folder.join(file))?.sync_all()?;
    }
    let mut record = fs::File::create(folder.join(MANIFEST))?;
    record.write_all(render(name, &listing).as_bytes())?;
    Ok(record.sync_all()?)
}

pub fn check(folder: &Path, name: &str) -> Result<()> {
    let record = fs::read_to_string(folder.join(MANIFEST))
        .with_context(|| format!("`{MANIFEST}` cannot be read"))?;
    let cache = stamps_path(folder);
    let known = fs::read(&cache)
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default();
    let (listing, stamps) = list(folder, &known)?;

    let recorded: BTreeMap<&str, &str> =
        record.lines().filter_map(|line| line.rsplit_once('\t')).collect();
    for (file, state) in &listing {
        let expected =
            recorded.get(file.as_str()).with_context(|| format!("`{file}` was added"))?;
        ensure!(expected == state, "`{file}` was changed");
    }
    if let Some(file) = recorded.keys().find(|file| !listing.contains_key(**file)) {
        bail!("`{file}` is missing");
    }
    ensure!(
        record == render(name, &listing),
        "`{MANIFEST}` was changed, or belongs to another runtime"
    );

    if stamps != known {
        // Only a cache: a read-only runtime, or a torn write, costs the next start the time to hash
        // again.
        let _ = fs::write(cache, serde_json::to_vec(&stamps)?);
    }
    Ok(())
}

/// Beside the runtime, so that everything inside it is covered by the manifest.
pub fn stamps_path(folder: &Path) -> PathBuf {
    folder.with_extension("stamps")
}

fn render(name: &str, listing: &Listing) -> String {
    listing
        .iter()
        .fold(format!("{name}\n"), |record, (file, state)| format!("{record}{file}\t{state}\n"))
}

fn list(folder: &Path, known: &Stamps) -> Result<(Listing, Stamps)> {
    let mut listing = Listing::new();
    let mut stamps = Stamps::new();
    let started = jiff::Timestamp::now();
    let mut folders = vec![folder.to_owned()];
    while let Some(current) = folders.pop() {
        for entry in fs::read_dir(current)? {
            let entry = entry?;
            let path = entry.path();
            let metadata = entry.metadata()?;
            let file = path.strip_prefix(folder)?.to_string_lossy().into_owned();
            if metadata.is_dir() {
                folders.push(path);
            } else if !metadata.is_file() {
                bail!("`{file}` is not a regular file");
            } else if file != MANIFEST {
                let stamp = Stamp::of(&metadata);
                let key = cache_key(&stamp)?;
                let hash = match known.get(&key) {
                    Some(hash) => hash.clone(),
                    None => hash_file(&path)?,
                };
                let suffix =
                    if metadata.mode() & 0o100 == 0 || file != BUN { "" } else { " executable" };
                listing.insert(file, format!("{hash}{suffix}"));
                if stamp.is_settled_at(started) {
                    stamps.insert(key, hash);
                }
            }
        }
    }
    Ok((listing, stamps))
}

fn cache_key(stamp: &Stamp) -> Result<String> {
    let changed = Duration::from_nanos(stamp.changed.try_into()?);
    Ok(format!("{} {} {} {changed:?}", stamp.device, stamp.inode, stamp.size))
}

fn hash_file(path: &Path) -> Result<String> {
    let mut reader = BufReader::with_capacity(1 << 18, fs::File::open(path)?);
    let mut hasher = Sha256::new();
    while let block @ [_, ..] = reader.fill_buf()? {
        let length = block.len();
        hasher.update(block);
        reader.consume(length);
    }
    Ok(hex::encode(hasher.finalize()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn set_mode(path: PathBuf, mode: u32) -> std::io::Result<()> {
        fs::set_permissions(path, std::fs::Permissions::from_mode(mode))
    }

    /// What `check` says after `tamper`, once the stamps of the untouched runtime are cached.
    fn verdict(tamper: impl FnOnce(&Path) -> std::io::Result<()>) -> String {
        let store = tempfile::tempdir().unwrap();
        let folder = store.path().join("runtime");
        fs::create_dir_all(folder.join("worker")).unwrap();
        fs::write(folder.join("worker/main.js"), "one").unwrap();
        fs::write(folder.join("bun"), "bun").unwrap();
        set_mode(folder.join("bun"), 0o755).unwrap();
        write(&folder, "runtime").unwrap();
        while fs::read(stamps_path(&folder))
            .map_or(0, |it| serde_json::from_slice::<Stamps>(&it).unwrap().len())
            < 2
        {
            check(&folder, "runtime").unwrap();
            std::thread::sleep(Duration::from_millis(20));
        }
        tamper(&folder).unwrap();
        check(&folder, "runtime").map_or_else(|error| error.to_string(), |()| "intact".to_owned())
    }

    #[test]
    fn a_change_that_keeps_size_and_modification_time_is_noticed() {
        let said = verdict(|folder| {
            let path = folder.join("worker/main.js");
            let modified = fs::metadata(&path)?.modified()?;
            fs::write(&path, "two")?;
            std::fs::File::open(path)?.set_modified(modified)
        });
        assert_eq!(said, "`worker/main.js` was changed");
    }

    #[test]
    fn each_kind_of_damage_is_named() {
        assert_eq!(verdict(|folder| fs::remove_file(folder.join("bun"))), "`bun` is missing");
        assert_eq!(verdict(|folder| set_mode(folder.join("bun"), 0o644)), "`bun` was changed");
        assert_eq!(
            verdict(|folder| fs::write(folder.join("worker/extra"), "")),
            "`worker/extra` was added"
        );
        assert_eq!(
            verdict(|folder| fs::remove_file(folder.join(MANIFEST))),
            "`hashes.txt` cannot be read"
        );
        assert_eq!(
            verdict(|folder| std::os::unix::fs::symlink("bun", folder.join("a"))),
            "`a` is not a regular file"
        );
        assert!(
            verdict(|folder| write(folder, "older").map_err(std::io::Error::other))
                .contains("another runtime")
        );
    }

    #[test]
    fn the_same_bytes_and_a_garbled_cache_are_no_damage() {
        assert_eq!(verdict(|folder| fs::write(folder.join("worker/main.js"), "one")), "intact");
        assert_eq!(verdict(|folder| fs::write(stamps_path(folder), "{")), "intact");
    }
}
