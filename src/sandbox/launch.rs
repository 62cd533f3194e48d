//! Works out all that a launcher must be told.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::confinement::Confinement;
use super::home::Home;
use crate::linux::Level;
use crate::linux::plan::{Grants, Occupant, Plan};

/// Keep it until the last process that it started is gone.
pub struct Launch {
    pub plan: Plan,
    _home: Arc<Home>,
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
        if let Occupant::Program { path, .. } = &mut occupant {
            *path = fs_err::canonicalize(&path)?;
            grants.read.extend([path.clone(), home.start.clone()]);
        }
        grants.read.push(home.programs.clone());
        grants.write = confinement.writable_with(&home);
        confinement.caches.furnish(&home)?;
        let mut covers = confinement.covers(&home);
        if let Occupant::Program { .. } = occupant {
            // File tools name files for the server, so they must see the `/tmp` that it sees.
            covers.retain(|cover| cover.private != home.shared_tmp);
        }
        let level = confinement.settings.check()?;
        let plan = Plan {
            daemon: std::process::id(),
            variables: confinement.environment(&occupant, &home),
            occupant,
            directory: home.start.clone(),
            seeds: confinement.seeds(&home),
            level,
            screening: Default::default(),
            grants,
            covers,
            foreign_owner: confinement.foreign_owner,
        };
        Ok(Self { plan, _home: home })
    }

    /// A supervisor whose commands can do all that the user can.
    pub fn unconfined(variables: BTreeMap<String, String>, home: Arc<Home>) -> Self {
        let plan = Plan {
            daemon: std::process::id(),
            variables,
            occupant: Occupant::Supervisor,
            directory: home.start.clone(),
            seeds: Vec::new(),
            level: Level::Off,
            screening: Default::default(),
            grants: Grants::default(),
            covers: Vec::new(),
            foreign_owner: false,
        };
        Self { plan, _home: home }
    }
}
