//! OAuth 2.1 with one resource owner, who answers in a terminal. `docs/oauth.md` describes the
//! flow.
//!
//! An [`OauthClient`] makes a [`SignIn`], and the owner's approval turns it into an [`OAuthGrant`].
//! These are in the shared database, so any process can answer and none is lost in a restart.
//! Everything here blocks.

mod authority;
mod client;
mod error;
mod grant;
mod renewal;
mod scope;
mod sign_in;
#[cfg(test)]
mod tests;

pub use authority::Authority;
use authority::json_column;
pub use client::{OauthClient, Registration};
pub use error::{OauthError, Result};
pub use grant::Tokens;
pub use scope::{GrantScope, SCOPES};
pub use sign_in::{SignIn, SignInState, SignInTerms};

use super::secret::new_id;
