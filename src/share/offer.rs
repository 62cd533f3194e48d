//! What is offered, and what the operator sees of it.

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::worktree::Worktree;
use crate::config::{ProjectSettings, Settings, is_per_project};
use crate::sandbox::storable_variables;
use crate::scope::Id;
use crate::thread::Terms;
use crate::tunnel::TunnelRequest;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShareOffer {
    pub root: PathBuf,
    /// Without it, the project is shared only while someone holds its `Presence`.
    #[serde(default)]
    pub keep: bool,
    pub tunnel: Option<TunnelRequest>,
    #[serde(default)]
    pub terms: Terms,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShareStatus {
    pub name: String,
    pub root: PathBuf,
    pub env_id: Id,
    pub keep: bool,
    /// Idle ones too, the last used first.
    pub chats: Vec<SharedChat>,
}

/// It leaves out the turn's id, which is what lets a client act.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedChat {
    /// The project's, unless the chat has a worktree.
    pub env_id: Id,
    pub thread_id: Id,
    /// With one, its jobs and changes are in the history of `worktree.root`.
    pub worktree: Option<Worktree>,
    pub opened_at: Timestamp,
    pub used_at: Timestamp,
}

impl ShareOffer {
    /// The project's, as they are now. Blocks.
    pub fn settings(&self, server: &Settings) -> Result<Settings> {
        let starter = self.terms.settings.clone().unwrap_or_default();
        Ok(ProjectSettings::load(server, &self.root, &starter)?.settings)
    }

    pub(super) fn worktree_terms(&self) -> Terms {
        Terms { worktree_of: Some(self.root.clone()), ..self.terms.clone() }
    }

    /// What a later daemon needs. It has settings of its own, and the user's credentials stay off
    /// the disk, except the variables that they have `allowed` to commands.
    pub(super) fn for_storing(&self, allowed: &[String]) -> Self {
        let mut stored = self.clone();
        if let Some(settings) = &mut stored.terms.settings {
            settings.retain(|name, _| is_per_project(name));
        }
        stored.terms.env = stored.terms.env.map(|env| storable_variables(env, allowed));
        stored
    }
}
