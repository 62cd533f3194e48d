//! A project's own caches, and how tools that the user also runs there are kept from noticing them.
//!
//! A cache shared with the user or another project would let commands poison their builds.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::linux::plan::Cover;
use crate::sandbox::home::Home;
use crate::sandbox::settings::SandboxSettings;

const VARIABLES: [(&str, &str); 12] = [
    ("CARGO_HOME", "cargo"),
    ("CARGO_INSTALL_ROOT", CARGO_INSTALLS),
    ("npm_config_cache", "npm"),
    ("YARN_CACHE_FOLDER", "yarn"),
    ("PNPM_HOME", "pnpm"),
    ("COREPACK_HOME", "corepack"),
    ("BUN_INSTALL_CACHE_DIR", "bun"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("GOPATH", "go"),
    ("GOCACHE", "go-build"),
    ("GRADLE_USER_HOME", "gradle"),
];
const CARGO_INSTALLS: &str = "cargo-installs";
/// Folders of each private home that are links into the caches.
const LINKED: [(&str, &str); 2] = [(".cache", "tools"), (".m2", "maven")];

#[derive(Debug)]
pub struct Caches {
    pub folder: PathBuf,
    /// Cargo rebuilds a dependency whose source has another path than last time. So ours is
    /// mounted at the user's path.
    pub cargo_cover: Option<Cover>,
    /// The script that stands in for `pnpm`, if the user has that.
    pnpm_script: Option<String>,
}

impl Caches {
    /// `folder` exists, and has no symbolic link in it. `writable` is what commands can write.
    pub fn new(
        folder: PathBuf,
        user_home: &Path,
        variables: &BTreeMap<String, String>,
        sandbox: &SandboxSettings,
        writable: &[PathBuf],
    ) -> Self {
        let overlaps_grant = |cargo: &Path| {
            let mut granted = sandbox.read.iter().chain(writable).chain([&folder]);
            granted.any(|path| path.starts_with(cargo))
                || writable.iter().any(|path| cargo.starts_with(path))
        };
        let cargo_cover = variables
            .get("CARGO_HOME")
            .filter(|path| path.starts_with('/') && sandbox.has_mounts())
            .and_then(|path| Path::new(path).canonicalize().ok())
            .filter(|cargo| cargo.is_dir() && !user_home.starts_with(cargo))
            .filter(|cargo| !overlaps_grant(cargo))
            .map(|shared| Cover { shared, private: folder.join("cargo") });
        let pnpm_script = pnpm_script(&folder, user_home, variables);
        Self { folder, cargo_cover, pnpm_script }
    }

    pub fn set_variables(&self, variables: &mut BTreeMap<String, String>) {
        let mut folders = VARIABLES.to_vec();
        if self.cargo_cover.is_some() {
            folders.retain(|(name, _)| *name != "CARGO_HOME");
        } else {
            // Only the finished programs then go into the `target` that the user builds in too.
            folders.push(("CARGO_BUILD_BUILD_DIR", "cargo-build/{workspace-path-hash}"));
        }
        for (name, folder) in folders {
            variables.insert(name.to_owned(), self.folder.join(folder).to_string_lossy().into());
        }
    }

    /// The `PATH` of commands, given the user's.
    pub fn search_path(&self, users: &str, home: &Home) -> String {
        let installed = self.folder.join(CARGO_INSTALLS).join("bin");
        let path = format!("{users}:{}", installed.display());
        if self.pnpm_script.is_some() {
            format!("{}:{path}", home.programs.display())
        } else {
            path
        }
    }

    /// Commands can write in both folders, so nothing here follows a link, and what they have put
    /// in the way stays. Blocks.
    pub fn furnish(&self, home: &Home) -> Result<()> {
        let _ = fs::create_dir(self.folder.join("cargo"));
        for (name, folder) in LINKED {
            let _ = fs::create_dir(self.folder.join(folder));
            let _ = symlink(self.folder.join(folder), home.home.join(name));
        }
        if let Some(script) = &self.pnpm_script {
            home.install_program("pnpm", script)?;
        }
        Ok(())
    }
}

fn pnpm_script(
    cache: &Path,
    user_home: &Path,
    variables: &BTreeMap<String, String>,
) -> Option<String> {
    let mut programs = std::env::split_paths(variables.get("PATH")?).map(|path| path.join("pnpm"));
    let pnpm = programs.find(|path| path.is_file())?;
    let usual_home = || user_home.join(".local/share/pnpm");
    let usual = variables.get("PNPM_HOME").map_or_else(usual_home, PathBuf::from).join("store");
    let users = configured_store(user_home).unwrap_or(usual);
    let quote = |path: &Path| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
    Some(format!(
        "#!/bin/sh\npnpm={}\nours={}\nusers={}\n{}",
        quote(&pnpm),
        quote(&cache.join("pnpm/store")),
        quote(&users),
        include_str!("pnpm.sh")
    ))
}

fn configured_store(user_home: &Path) -> Option<PathBuf> {
    let files = [".npmrc", ".config/pnpm/rc", ".config/pnpm/config.yaml"];
    files.into_iter().find_map(|file| {
        let text = fs::read_to_string(user_home.join(file)).ok()?;
        let mut settings = text.lines().filter_map(|line| line.split_once(['=', ':']));
        let (_, value) =
            settings.find(|(key, _)| ["store-dir", "storeDir"].contains(&key.trim()))?;
        let value = value.trim().trim_matches(['"', '\'']);
        Some(user_home.join(value.strip_prefix("~/").unwrap_or(value)))
    })
}
