//! Works out all that a launcher must be told.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::confinement::Confinement;
use super::home::Home;
use super::shield::Mounts;
use crate::linux::Level;
use crate::linux::plan::{Occupant, Plan};

/// Keep it until the last process that it started is gone.
pub struct Launch {
    pub(super) plan: Plan,
    _home: Arc<Home>,
    _mounts: Mounts,
}

impl Launch {
    /// Confines `occupant` to the project, its home and `readable`. Blocks.
    pub fn new(
        mut occupant: Occupant,
        readable: &[PathBuf],
        confinement: &Confinement,
        home: Arc<Home>,
    ) -> Result<Self> {
        let mut grants = confinement.grants.clone();
        grants.read.extend(readable.iter().filter_map(|path| path.canonicalize().ok()));
        grants.write.extend([home.home.clone(), home.tmp.clone()]);
        if let Occupant::Program { path, .. } = &mut occupant {
            *path = fs_err::canonicalize(&path)?;
            grants.read.extend([path.clone(), home.start.clone()]);
        }
        let level = confinement.settings.check()?;
        let has_mounts = matches!(level, Level::On { namespaces: true, .. });
        let mounts = Mounts::register(confinement, has_mounts);
        let plan = Plan {
            daemon: std::process::id(),
            variables: confinement.environment(&occupant, &home),
            occupant,
            directory: home.start.clone(),
            seeds: confinement.seeds(&home),
            level,
            grants,
            pinned: mounts.pinned.clone(),
            frozen: mounts.frozen.clone(),
            foreign_owner: confinement.foreign_owner,
        };
        Ok(Self { plan, _home: home, _mounts: mounts })
    }
}
