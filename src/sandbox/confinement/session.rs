//! The variables that say where the user's agents and services are. They hold no credential, so
//! they can be stored, and only a command outside the sandbox gets them.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const SSH_AGENT: &str = "SSH_AUTH_SOCK";
const SESSION: [&str; 9] = [
    SSH_AGENT,
    "GNUPGHOME",
    "DBUS_SESSION_BUS_ADDRESS",
    "XDG_RUNTIME_DIR",
    "XDG_CONFIG_HOME",
    "GH_CONFIG_DIR",
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "KUBECONFIG",
];

pub fn is_of_session(name: &str) -> bool {
    SESSION.contains(&name)
}

/// An agent's socket ends with its login. The server's own, if it has one, then takes its place.
pub fn renew_agent(variables: &mut BTreeMap<String, String>) {
    // Once the socket is gone, another user can take its name.
    let is_users = |socket: &String| {
        Path::new(socket).metadata().is_ok_and(|it| it.uid() == nix::unistd::geteuid().as_raw())
    };
    let Some(given) = variables.remove(SSH_AGENT) else { return };
    let own = std::env::var(SSH_AGENT).ok();
    let socket = [Some(given), own].into_iter().flatten().find(is_users);
    variables.extend(socket.map(|socket| (SSH_AGENT.to_owned(), socket)));
}
