//! What the policy and the sandbox allow.

use std::path::PathBuf;

use super::section::{Section, quoted, some_of};
use crate::config::{Policy, Settings};
use crate::linux::Network;

const MOST_GRANTS: usize = 8;

pub fn describe(Settings { policy, access, .. }: &Settings) -> Section {
    let mut sentences = vec![match policy {
        Policy::Auto => "Edits and commands run at once.".to_owned(),
        Policy::Ask => "Edits and commands may need approval.".to_owned(),
        Policy::ReadOnly => "Read-only: no edits and no commands.".to_owned(),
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
