//! The OAuth half of `notioncode approve`. Anyone can start a sign-in, so there is no question to
//! say yes to: the owner picks one by typing the code from its page.

use std::io;

use anyhow::{Context, Result};
use console::style;
use serde_json::{Value, json};

use crate::auth::oauth::{Authority, GrantScope, SignIn};
use crate::cli::terminal::{one_line, say};

pub const PROMPT: &str = "If you started it, type the code that your browser shows: ";
pub const ADVICE: &str =
    "If you started it, run `notioncode approve CODE` with the code that your browser shows.";

/// The client's own words are set off by a bar, so that none can pass for ours.
pub fn show(SignIn { id, terms }: &SignIn) -> io::Result<()> {
    say(format!(
        "\n{}  A client wants to {}, at {}",
        style(id).bold(),
        terms.scope.meaning(),
        terms.audience
    ))?;
    say(format!(
        "  | Calls itself:   {}\n  | Access goes to: {}",
        one_line(&terms.client_name),
        terms.redirect_uri
    ))
}

pub fn to_json(SignIn { id, terms }: &SignIn) -> Value {
    json!({
        "id": id, "client_name": terms.client_name, "redirect_uri": terms.redirect_uri,
        "scope": terms.scope,
    })
}

/// Grants at most `limit`, or with `None` rejects.
pub fn answer(authority: &Authority, typed: &str, limit: Option<GrantScope>) -> Result<()> {
    let request = authority.answer(typed, limit)?.context(
        "no such request is waiting; `notioncode approve` lists those that are, and a sign-in \
         needs the code that its page shows",
    )?;
    show(&request)?;
    Ok(say(if limit.is_some() {
        "Allowed. `notioncode oauth revoke` takes it back."
    } else {
        "Rejected."
    })?)
}
