//! Verifies and installs the one runtime that this binary asks for at a location.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;

use super::bun::BUN;
use super::link::Linker;
use super::packages::Package;
use super::progress::progress;
use super::store::{self, RuntimeStore};
use super::{
    Linking, Location, Runtime, ToolSpec, bun, checkout, embedded, manifest, pin, ripgrep,
};

const WORKER: &str = "worker";
const CATALOG: &str = "catalog.json";

/// `None` if the runtime is not installed yet. Any damage is an error that names the repair.
pub fn verify(location: &Location) -> Result<Option<Runtime>> {
    Installation::at(location)?.verify()
}

/// Installs or repairs the runtime, taking the tarballs from the folder `from` if there is one.
pub fn setup(location: &Location, from: Option<&Path>) -> Result<Runtime> {
    Installation::at(location)?.setup(from)
}

/// Installs the runtime if there is none. A damaged one is still an error: only the user may ask
/// for a repair.
pub fn ensure(location: &Location) -> Result<Runtime> {
    match verify(location)? {
        Some(runtime) => Ok(runtime),
        None => setup(location, None),
    }
}

struct Installation {
    checkout: Option<PathBuf>,
    /// The folder that holds the runtimes.
    store: PathBuf,
    name: String,
    other_bun: Option<PathBuf>,
    link: Linking,
}

impl Installation {
    /// Checks what the operator supplied, which no setup could repair.
    fn at(location: &Location) -> Result<Self> {
        let dir = std::path::absolute(&location.dir)
            .context("OPENCODE_MCP_RUNTIME_DIR is not a usable path")?;
        let checkout = checkout::is_checkout(&dir).then(|| dir.clone());
        if let Some(checkout) = &checkout {
            checkout::check(checkout, &pin().commit)?;
        }
        let other_bun = location.bun.as_deref().map(bun::check).transpose()?;
        let name = store::runtime_name(&embedded::digest(location.link));
        let store = checkout.as_deref().map_or(dir, checkout::store);
        Ok(Self { checkout, store, name, other_bun, link: location.link })
    }

    fn verify(&self) -> Result<Option<Runtime>> {
        let Some(folder) = self.intact()? else { return Ok(None) };
        let Some(ripgrep) = ripgrep::find(&self.store) else { return Ok(None) };
        let bun = self.bun(&folder);
        let readable =
            [self.checkout.as_ref().unwrap_or(&folder), &bun, &ripgrep].map(fs::canonicalize);
        let readable = readable.into_iter().collect::<Result<_, _>>()?;
        Ok(Some(Runtime {
            args: self.args(&folder),
            catalog: read_catalog(&folder)?,
            bun,
            readable,
            ripgrep,
        }))
    }

    fn setup(&self, from: Option<&Path>) -> Result<Runtime> {
        if let Ok(Some(runtime)) = self.verify() {
            return Ok(runtime);
        }
        let store = RuntimeStore::lock(&self.store)?;
        ripgrep::provide(&self.store)?;
        // Another setup may have done the work while this one waited for the lock.
        if !matches!(self.intact(), Ok(Some(_))) {
            let staged = store.staging.join("runtime");
            self.build(&staged, &store.staging, from)?;
            manifest::write(&staged, &self.name)?;
            store.publish(&staged, &self.name)?;
        }
        self.verify()?
            .context("the runtime vanished after it was installed; run `notioncode setup` again")
    }

    /// The runtime's folder, if it is installed.
    fn intact(&self) -> Result<Option<PathBuf>> {
        let folder = self.store.join(&self.name);
        let exists = store::hold(&folder)?;
        if !exists {
            return Ok(None);
        }
        manifest::check(&folder, &self.name).map_err(|cause| {
            let place = folder.display();
            anyhow::anyhow!(
                "the runtime in {place} is damaged: {cause:#}; run `notioncode setup` to repair it"
            )
        })?;
        // A checkout that was set up with another Bun has none of its own.
        Ok(self.bun(&folder).exists().then_some(folder))
    }

    fn build(&self, staged: &Path, staging: &Path, from: Option<&Path>) -> Result<()> {
        let [scratch, home] = ["scratch", "home"].map(|name| staging.join(name));
        for folder in [staged, &scratch, &home] {
            fs::create_dir(folder)?;
        }
        let own_bun = staged.join(BUN);
        let worker = staged.join(WORKER);
        progress(&format!(
            "installing OpenCode {} and Bun {} in {}",
            pin().version,
            pin().bun,
            self.store.display()
        ));
        if self.checkout.is_none() || self.other_bun.is_none() {
            let executable = Package::bun().executable(from, &scratch)?;
            fs::write(&own_bun, executable)?;
            fs::set_permissions(&own_bun, std::fs::Permissions::from_mode(0o755))?;
        }
        let bun = if self.checkout.is_some() {
            fs::write(self.store.join(".gitignore"), "*\n")?;
            checkout::place_adapter(&worker)?;
            self.bun(staged)
        } else {
            let release = Package::opencode().executable(from, &scratch)?;
            progress("linking the tools");
            Linker { bun: &own_bun, link: self.link, scratch: &scratch, output: &worker }
                .link(&release)?;
            own_bun
        };

        progress("recording the tool catalog");
        let mut catalog = bun::command(&bun, &home);
        catalog.args(self.args(staged)).arg("catalog").arg(staged.join(CATALOG));
        bun::run(catalog).context(match self.checkout {
            Some(_) => "OpenCode's tools do not load; run `bun install` in the checkout",
            None => "OpenCode's tools do not load",
        })?;
        read_catalog(staged)?;
        Ok(())
    }

    fn bun(&self, folder: &Path) -> PathBuf {
        self.other_bun.clone().unwrap_or_else(|| folder.join(BUN))
    }

    fn args(&self, folder: &Path) -> Vec<OsString> {
        let main =
            folder.join(WORKER).join(if self.checkout.is_some() { "main.ts" } else { "main.js" });
        bun::FLAGS.iter().map(OsString::from).chain([main.into()]).collect()
    }
}

fn read_catalog(folder: &Path) -> Result<Vec<ToolSpec>> {
    serde_json::from_slice(&fs::read(folder.join(CATALOG))?)
        .context("the tool catalog is malformed")
}
