//! The terms under which a sandbox works.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::config::{Policy, ProjectSettings, Rules};
use crate::sandbox::{Confinement, SandboxSettings};

/// What a sandbox is started for. A call with another posting gets new sandboxes, while the jobs
/// and processes of the old ones run on.
#[derive(Debug)]
pub struct Posting {
    pub confinement: Confinement,
    pub orders: Orders,
}

/// What shapes a sandbox besides its reach.
#[derive(Default, PartialEq)]
pub struct Orders {
    pub policy: Policy,
    /// The claim's, the server's and the project's. The last match wins.
    pub rules: [Rules; 3],
    pub starters_rules: Rules,
    pub lsp: Value,
    pub formatter: Value,
    pub granted_variables: BTreeMap<String, String>,
}

impl Posting {
    pub fn holds_under(&self, sandbox: &SandboxSettings, orders: &Orders) -> bool {
        self.confinement.settings == *sandbox
            && self.orders == *orders
            && self.confinement.is_current()
    }
}

impl Orders {
    pub fn new(project: &ProjectSettings, claims_rules: Rules) -> Self {
        let [shared, own] = project.rules.clone();
        Self {
            policy: project.settings.policy,
            rules: [claims_rules, shared, own],
            starters_rules: project.starters_rules.clone(),
            lsp: project.settings.lsp.clone(),
            formatter: project.settings.formatter.clone(),
            granted_variables: project.variables.clone(),
        }
    }
}

/// Without the variables, which may be secrets.
impl std::fmt::Debug for Orders {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Orders").field("rules", &self.rules).finish_non_exhaustive()
    }
}
