//! Notion's two APIs as chat back ends, and the account behind them. `docs/notion.md` describes
//! both.

mod account;
mod accounts;
mod agents;
mod attachment;
mod backends;
mod catalog;
mod connection;
mod doctor;
mod exchange;
mod http;
mod lenient;
mod profile;
mod public_text;
mod retry;
#[cfg(test)]
mod tests;
mod web;

pub use account::{Account, Credential};
pub use accounts::AccountLogins;
use backends::backend_of;
pub use backends::{backend, check_login};
pub use connection::{SHOW_TOKEN, connection_details, manual_steps};
pub use doctor::{Diagnosis, diagnose, diagnose_connection};
use exchange::{forward, from_ticket, new_id, to_ticket};
use lenient::Lenient;
pub use profile::NotionWorkspace;
use profile::Profile;
