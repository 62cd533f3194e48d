//! Works out a project's confinement, and tells when it is out of date.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

use super::caches::Caches;
use super::variables::user_home;
use super::{grants, settings, toolchains, variables};
use crate::fs::Repository;
use crate::linux::open_exactly;
use crate::linux::plan::{Cover, Grants, Occupant, Seed};
use crate::protected::{Protected, Watch};
use crate::sandbox::home::Home;
use crate::sandbox::settings::SandboxSettings;

const SHARED_TEMP: &str = "/tmp";

#[derive(Debug)]
pub struct Confinement {
    pub root: PathBuf,
    pub settings: SandboxSettings,
    outer_git_directory: Option<PathBuf>,
    pub(in crate::sandbox) grants: Grants,
    pub(in crate::sandbox) foreign_owner: bool,
    pub(super) variables: BTreeMap<String, String>,
    /// The top of the working tree, if the root is a subfolder of it.
    outer_work_tree: Option<PathBuf>,
    pub(in crate::sandbox) caches: Caches,
    /// Those with a relative path go in each private home.
    pub(super) seeds: Vec<Seed>,
    granted: Vec<Granted>,
}

/// A sandbox is granted a folder, not its name, so it cannot reach another that takes its place.
#[derive(Debug)]
struct Granted {
    path: PathBuf,
    identity: Option<(u64, u64)>,
    /// Held open, so that no later folder gets its inode number.
    _handle: Option<File>,
}

impl Confinement {
    /// `root` has no symbolic link in it. `variables` come from the claim's owner. `cache` is the
    /// folder for this project's package caches. Blocks.
    pub fn new(
        root: &Path,
        sandbox: &SandboxSettings,
        variables: BTreeMap<String, String>,
        cache: PathBuf,
    ) -> Result<Self> {
        Self::for_user(&user_home(), root, sandbox, variables, &cache)
    }

    pub(super) fn for_user(
        user_home: &Path,
        root: &Path,
        sandbox: &SandboxSettings,
        variables: BTreeMap<String, String>,
        cache: &Path,
    ) -> Result<Self> {
        let mut granted = vec![Granted::hold(root)];
        ensure!(
            root.is_dir() && is_real(root),
            "the project's folder {} is gone; ask the user to put it back",
            root.display()
        );
        let created = DirBuilder::new().recursive(true).mode(0o700).create(cache);
        created.with_context(|| format!("cannot create the package cache {}", cache.display()))?;
        let cache = fs_err::canonicalize(cache)?;
        let variables = variables::complete(variables, &sandbox.variables, user_home);
        let repository = Repository::find(root, user_home);
        let git_directory = repository.as_ref().map(|repository| &repository.common);
        let outer_git_directory = git_directory.filter(|folder| !folder.starts_with(root));
        let top = repository.as_ref().map(|repository| &repository.top);
        let outer_work_tree = top.filter(|top| *top != root);
        let outer = outer_git_directory.into_iter().chain(outer_work_tree);
        let beside_root = sandbox.read.iter().chain(&sandbox.write).chain(outer);
        granted.extend(beside_root.map(|path| Granted::hold(path)));

        let mut write = vec![root.to_owned()];
        write.extend(git_directory.cloned());
        write.extend(sandbox.write.iter().filter(|path| is_real(path)).cloned());
        let caches = Caches::new(cache, user_home, &variables, sandbox, &write);
        let settings = settings::collect(user_home, root, repository.as_ref(), &variables, &caches);
        let system = grants::system(root, user_home);
        let mut read = toolchains::folders(&variables, user_home, &system, &write);
        read.extend(settings.files);
        read.extend(system);
        read.extend(sandbox.read.iter().filter(|path| is_real(path)).cloned());
        read.extend(outer_work_tree.cloned());
        let list = Vec::new();
        let mut grants =
            grants::without_private(Grants { list, read, write }, &sandbox.private, &sandbox.read);
        // Ours to give, though it may lie in the state folder.
        grants.write.push(caches.folder.clone());

        Ok(Self {
            root: root.to_owned(),
            settings: sandbox.clone(),
            outer_git_directory: outer_git_directory.cloned(),
            grants,
            foreign_owner: fs_err::metadata(root)?.uid() != geteuid().as_raw(),
            variables,
            outer_work_tree: outer_work_tree.cloned(),
            caches,
            seeds: settings.seeds,
            granted,
        })
    }

    /// Whether each granted folder is still the one that it was. Costs one `lstat` for each.
    pub fn is_current(&self) -> bool {
        self.granted.iter().all(|granted| granted.identity == identity_of(&granted.path))
    }

    pub fn has_variable(&self, name: &str) -> bool {
        self.variables.contains_key(name)
    }

    /// The variables that commands get only because the operator passes them on.
    pub fn passed_variables(&self) -> BTreeMap<String, String> {
        let passed = |name: &String| Some((name.clone(), self.variables.get(name)?.clone()));
        self.settings.variables.iter().filter_map(passed).collect()
    }

    /// The git directory, if it lies outside the root.
    pub fn outer_git_directory(&self) -> Option<&Path> {
        self.outer_git_directory.as_deref()
    }

    /// A judge of the calls that would change the project's protected paths.
    pub fn watch(&self) -> Watch {
        Watch::new(Protected::new(&self.root, self.outer_git_directory()))
    }

    /// What commands may read besides [`Self::writable`] and their [`Home`]: the system,
    /// toolchains and extra folders.
    pub fn readable(&self) -> &[PathBuf] {
        &self.grants.read
    }

    /// The root, its git directory, the operator's extra folders and the package caches.
    pub fn writable(&self) -> &[PathBuf] {
        &self.grants.write
    }

    /// [`Self::writable`], and the thread's private folders.
    pub fn writable_with(&self, home: &Home) -> Vec<PathBuf> {
        self.writable().iter().chain([&home.home, &home.tmp, &home.shared_tmp]).cloned().collect()
    }

    /// The folders in place of which commands see their own.
    pub fn covers(&self, home: &Home) -> Vec<Cover> {
        let is_granted = |path: &PathBuf| {
            let mut granted = self.grants.read.iter().chain(&self.grants.write);
            granted.any(|folder| path.starts_with(folder))
        };
        let temp = Path::new(SHARED_TEMP).canonicalize().ok();
        let temp = temp.filter(|path| self.settings.has_mounts() && !is_granted(path));
        let temp = temp.map(|shared| Cover { shared, private: home.shared_tmp.clone() });
        self.caches.cargo_cover.iter().cloned().chain(temp).collect()
    }

    /// Where file tools may read, besides where they may write.
    pub fn readable_beside_root(&self) -> Vec<PathBuf> {
        self.settings.read.iter().chain(&self.outer_work_tree).cloned().collect()
    }

    /// Where file tools may write, besides the root.
    pub fn writable_beside_root(&self, home: &Home) -> Vec<PathBuf> {
        self.settings.write.iter().chain([&home.tmp]).cloned().collect()
    }

    pub(in crate::sandbox) fn environment(
        &self,
        occupant: &Occupant,
        home: &Home,
    ) -> BTreeMap<String, String> {
        variables::for_occupant(self.variables.clone(), occupant, home, &self.caches)
    }

    pub(in crate::sandbox) fn seeds(&self, home: &Home) -> Vec<Seed> {
        let in_home = |seed: &Seed| Seed { path: home.home.join(&seed.path), ..seed.clone() };
        self.seeds.iter().map(in_home).collect()
    }
}

impl Granted {
    fn hold(path: &Path) -> Self {
        let handle = open_exactly(path).ok().map(File::from);
        Self { path: path.to_owned(), identity: identity_of(path), _handle: handle }
    }
}

fn identity_of(path: &Path) -> Option<(u64, u64)> {
    let metadata = path.symlink_metadata().ok()?;
    Some((metadata.dev(), metadata.ino()))
}

/// A granted path had no symbolic link in it, so one that it has now could be a command's.
fn is_real(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real == path)
}
