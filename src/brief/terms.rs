//! What the policy and the sandbox allow.

use std::path::PathBuf;

use super::section::{Section, quoted, some_of};
use crate::config::{Policy, Settings};
use crate::linux::Network;

const MOST_GRANTS: usize = 8;

/// What a chat turn's rules leave of edits or of commands, from the most to the least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Leeway {
    #[default]
    Free,
    PartlyDenied,
    Asked,
    Denied,
}

impl Leeway {
    fn predicate(self, policy: Policy) -> &'static str {
        match (self, policy) {
            (Self::Denied, _) => "are denied, with few exceptions or none",
            (Self::Free, Policy::Auto) => "run at once",
            (Self::PartlyDenied, Policy::Auto) => "run at once, unless a rule denies them",
            _ => "may need approval",
        }
    }
}

pub fn describe(settings: &Settings, edits: Leeway, commands: Leeway) -> Section {
    let Settings { policy, access, .. } = settings;
    let [edits, commands] = [edits, commands].map(|leeway| leeway.predicate(*policy));
    let mut sentences = vec![match policy {
        Policy::ReadOnly => "Read-only: no edits and no commands.".to_owned(),
        _ if edits == commands => format!("Edits and commands {edits}."),
        _ => format!("Edits {edits}. Commands {commands}."),
    }];
    let may_act = *policy != Policy::ReadOnly;
    let folders = |paths: &[PathBuf]| paths.iter().map(|path| quoted(path.as_ref())).collect();
    let listed = |lead: &str, names: Vec<String>| {
        (!names.is_empty()).then(|| format!("{lead}: {}.", some_of(&names, MOST_GRANTS)))
    };
    if may_act && access.sandbox {
        sentences.push("Sandbox: commands write only here and in $TMPDIR, with no logins.".into());
        sentences.extend(listed("Also writable", folders(&access.write)));
    } else if may_act {
        sentences.push("The sandbox is off.".into());
    }
    sentences.extend(listed("Also readable", folders(&access.read)));
    sentences.push(match access.network {
        Network::On => "The network is open.".into(),
        Network::Off => "There is no network.".into(),
        Network::Ask => "Hosts but package registries and your own servers need the user.".into(),
    });
    if access.network == Network::Ask {
        let hosts = access.hosts.iter().map(ToString::to_string).collect();
        sentences.extend(listed("Also allowed", hosts));
    }
    Section::line(sentences.join(" "))
}
