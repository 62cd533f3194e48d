//! What the workers of one claim may reach, and the environment that they get. Worked out once, as plain data.

mod grants;
mod settings;
#[cfg(test)]
mod tests;
mod toolchains;
mod variables;

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::geteuid;

use super::{Home, Sandbox};
use crate::fs::Repository;
use crate::linux::plan::{Grants, Seed};

pub(super) use settings::quote_for_git;
pub use variables::toolchain_variables;

#[derive(Clone, Debug)]
pub struct Project {
    pub(super) root: PathBuf,
    pub(super) repository: Option<Repository>,
    pub(super) sandbox: Sandbox,
    pub(super) grants: Grants,
    pub(super) foreign_owner: bool,
    variables: BTreeMap<String, String>,
    cache: PathBuf,
    /// Those with a relative path go in each private home.
    seeds: Vec<Seed>,
}

impl Project {
    /// `variables` come from the claim's owner. `cache` is the folder for this project's package caches.
    pub fn new(
        root: &Path,
        sandbox: &Sandbox,
        variables: BTreeMap<String, String>,
        cache: PathBuf,
    ) -> Result<Self> {
        Self::for_user(&user_home(), root, sandbox, variables, &cache)
    }

    fn for_user(
        user_home: &Path,
        root: &Path,
        sandbox: &Sandbox,
        variables: BTreeMap<String, String>,
        cache: &Path,
    ) -> Result<Self> {
        let root = fs_err::canonicalize(root)?;
        let created = DirBuilder::new().recursive(true).mode(0o700).create(cache);
        created.with_context(|| format!("cannot create the package cache {}", cache.display()))?;
        let cache = fs_err::canonicalize(cache)?;
        let variables = variables::complete(variables, &sandbox.variables, user_home);
        let repository = Repository::find(&root, user_home);

        let mut write = vec![root.clone()];
        write.extend(repository.iter().map(|repository| repository.common.clone()));
        write.extend(grants::existing(&sandbox.write));
        let settings = settings::collect(user_home, &root, repository.as_ref(), &variables, &cache);
        let system = grants::system(&root, user_home);
        let mut read = toolchains::folders(&variables, user_home, &system, &write);
        read.extend(settings.files);
        read.extend(system);
        read.extend(grants::existing(&sandbox.read));
        // Git looks for untracked files from the top of the working tree, and finds none if it cannot list that.
        let list = repository.iter().map(|repository| repository.top.clone()).collect();
        let mut grants =
            grants::without_private(Grants { list, read, write }, &sandbox.private, &sandbox.read);
        // Ours to give, though it may lie in the state folder.
        grants.write.push(cache.clone());

        let foreign_owner = fs_err::metadata(&root)?.uid() != geteuid().as_raw();
        let (sandbox, seeds) = (sandbox.clone(), settings.seeds);
        Ok(Self { root, repository, sandbox, grants, foreign_owner, variables, cache, seeds })
    }

    /// What commands may read besides [`Self::writable`] and their [`Home`]: the system, toolchains and extra folders.
    pub fn readable(&self) -> &[PathBuf] {
        &self.grants.read
    }

    /// The root, its git directory, the operator's extra folders and the package caches.
    pub fn writable(&self) -> &[PathBuf] {
        &self.grants.write
    }

    pub(super) fn environment(&self, home: &Home) -> BTreeMap<String, String> {
        variables::for_worker(self.variables.clone(), home, &self.cache)
    }

    pub(super) fn seeds(&self, home: &Home) -> Vec<Seed> {
        self.seeds
            .iter()
            .map(|seed| Seed { path: home.home.join(&seed.path), ..seed.clone() })
            .collect()
    }
}

fn user_home() -> PathBuf {
    std::env::home_dir()
        .and_then(|home| home.canonicalize().ok())
        .unwrap_or_else(|| "/nonexistent".into())
}
