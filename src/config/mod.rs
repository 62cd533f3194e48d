//! Settings and paths. A flag beats the environment, which beats `config.toml`; nothing is read
//! from a workspace.

mod access;
mod addresses;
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
mod tokens;
mod values;

pub use access::GateChoice;
pub use addresses::{is_loopback, public_url};
pub use file::{is_per_project, read_text, set_in_file};
pub use grants::{Grant, GrantFile, StoredGrant};
pub use hosts::HostPattern;
pub use limits::{Limits, MAX_WAIT_SECONDS};
pub use notion::NotionSettings;
pub use policy::Policy;
pub use project::{Drift, ProjectSettings, needs_restart, normal};
pub use read_rules::{ReadRules, rule_concerns};
pub use rules::Rules;
pub use settings::{Approver, Paths, Replies, Settings};
pub use sources::{Flags, Given};
pub use tokens::{SECRETS, forget_opencode_secrets, is_own_secret, token};
pub use values::switch;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
