//! Whether a person's earlier grants answer a request, and what "always" would grant.

use std::path::Path;

use crate::config::{Grant, HostPattern, ProjectSettings, normal};
use crate::thread::job::{PermissionRequest, UNSANDBOXED};
use crate::worker::protocol::Commands;

/// Why a request is made.
pub enum Ground {
    /// Only a person can allow it.
    Person,
    /// The rules say `ask`.
    Rules,
    /// The rules say `ask` for these commands.
    Commands(Commands),
}

impl Ground {
    pub fn is_settled(
        &self,
        request: &PermissionRequest,
        project: &ProjectSettings,
        root: &Path,
    ) -> bool {
        let PermissionRequest { permission, patterns, .. } = request;
        let grants = &project.grants;
        let all = |texts: &[String], holds: &dyn Fn(&str) -> bool| {
            !texts.is_empty() && texts.iter().all(|text| holds(text))
        };
        match (self, permission.as_str()) {
            (_, UNSANDBOXED) => false,
            (Self::Commands(Commands::Plain { asked, .. }), _) => {
                all(asked, &|command| grants.iter().any(|grant| grant.covers_command(command)))
            }
            (Self::Commands(Commands::Opaque { line }), _) => {
                exactly(line).is_some_and(|grant| grants.contains(&grant))
            }
            (Self::Rules, "edit") => grants.contains(&Grant::Edits),
            (Self::Rules, "webfetch") => {
                all(patterns, &|url| grants.iter().any(|grant| covers_url(grant, url)))
            }
            (Self::Person, _) | (Self::Rules, "read") => {
                all(patterns, &|pattern| project.is_granted(root, permission, pattern))
            }
            (Self::Rules, _) => false,
        }
    }

    /// Empty if the request can only be allowed once.
    pub fn always(&self, request: &PermissionRequest, root: &Path) -> Vec<Grant> {
        let each = |grant: &dyn Fn(&str) -> Option<Grant>| {
            request.patterns.iter().map(|pattern| grant(pattern)).collect::<Option<Vec<_>>>()
        };
        let grants = match (self, request.permission.as_str()) {
            (Self::Commands(Commands::Plain { asked, prefixes }), _) => {
                asked.iter().map(|command| by_prefix(command, prefixes)).collect()
            }
            (Self::Commands(Commands::Opaque { line }), _) => exactly(line).map(|only| vec![only]),
            (Self::Rules, "edit") => Some(vec![Grant::Edits]),
            (Self::Person, "edit") => each(&|path| Some(Grant::Write(normal(&root.join(path))))),
            (_, "read") => each(&|path| Some(Grant::Read(normal(&root.join(path))))),
            (_, "network" | "webfetch") => each(&one_host),
            _ => None,
        };
        let mut distinct = Vec::new();
        for grant in grants.into_iter().flatten() {
            if !distinct.contains(&grant) {
                distinct.push(grant);
            }
        }
        distinct
    }
}

/// The narrowest of upstream's patterns that covers it, or else the command itself.
fn by_prefix(command: &str, prefixes: &[String]) -> Option<Grant> {
    let covers = |prefix: &&String| Grant::Command((*prefix).clone()).covers_command(command);
    let longest = prefixes.iter().filter(covers).max_by_key(|prefix| prefix.len());
    longest.cloned().map(Grant::Command).or_else(|| exactly(command))
}

/// A `*` at its end would be read as a wildcard.
fn exactly(command: &str) -> Option<Grant> {
    (!command.ends_with('*')).then(|| Grant::Command(command.to_owned()))
}

/// A command chooses the name that it asks for, so a wildcard in it is not taken as one.
fn one_host(destination: &str) -> Option<Grant> {
    let host: HostPattern = destination.parse().ok()?;
    host.covers(destination).then(|| Grant::Host(host.to_string()))
}

fn covers_url(grant: &Grant, url: &str) -> bool {
    let Grant::Host(host) = grant else { return false };
    host.parse::<HostPattern>().is_ok_and(|host| host.covers(url))
}
