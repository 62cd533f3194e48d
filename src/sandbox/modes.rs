//! Keeps the modes of files outside a sandbox as they are.

use std::path::PathBuf;

use super::confinement::Confinement;
use super::home::Home;
use crate::linux::FileCall;

/// Landlock does not judge `chmod`. Where no read-only mount refuses it, the gate must.
#[derive(Default)]
pub struct ModeGuard {
    /// `None` leaves every call alone.
    writable: Option<Vec<PathBuf>>,
}

impl ModeGuard {
    pub fn new(confinement: &Confinement, home: &Home) -> Self {
        let is_needed = confinement.settings.enabled && !confinement.settings.has_mounts();
        Self { writable: is_needed.then(|| confinement.writable_with(home)) }
    }

    pub fn forbids(&self, call: &FileCall) -> bool {
        let (FileCall::Chmod { path, .. }, Some(writable)) = (call, &self.writable) else {
            return false;
        };
        !writable.iter().any(|folder| path.starts_with(folder))
    }
}
