//! Settings and paths. A flag beats the environment, which beats `config.toml`; nothing is read
//! from a workspace.

mod file;
mod grants;
mod hosts;
mod limits;
mod notion;
mod policy;
mod project;
mod read_rules;
mod root;
mod rules;
mod settings;
mod sources;

pub use file::{is_per_project, read_text, set_in_file};
pub use grants::{Grant, GrantFile, StoredGrant};
pub use hosts::HostPattern;
pub use limits::{Limits, MAX_WAIT_SECONDS};
pub use notion::NotionSettings;
pub use policy::Policy;
pub use project::{Drift, ProjectSettings, needs_restart, normal};
pub use read_rules::{ReadRules, rule_concerns};
pub use rules::Rules;
pub use settings::{
    Approver, GateChoice, Paths, Replies, Settings, is_loopback, is_own_secret, public_url, token,
};
pub use sources::{Flags, Given, SECRETS, forget_opencode_secrets, switch};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
