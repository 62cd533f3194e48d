//! What a server needs of this machine.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::{Check, Finding};
use crate::config::{GateChoice, Paths, Settings};
use crate::linux::gate::can_take_sockets;
use crate::linux::{Level, Network};
use crate::runtime;
use crate::store::Store;
use crate::thread::runtime_location;
use crate::thread::sandbox_settings;

pub fn examine(settings: &Settings) -> Vec<Check> {
    let permissions = permissions(settings);
    let runtime = runtime::verify(&runtime_location(settings))
        .and_then(|runtime| runtime.context("it is not installed; run `notioncode setup`"));
    let ripgrep = match &runtime {
        Ok(runtime) => ripgrep(&runtime.ripgrep),
        Err(_) => Ok(Finding::Skipped("needs the runtime")),
    };
    let versions =
        format!("OpenCode {} on Bun {}, verified", runtime::pin().version, runtime::pin().bun);
    vec![
        Check::new("runtime", runtime.map(|_| Finding::Ok(versions))),
        Check::new("ripgrep", ripgrep),
        Check::new("sandbox", sandbox(settings)),
        Check::new("gate", gate(settings)),
        Check::new("permissions", permissions),
        Check::new("database", database(settings)),
    ]
}

fn database(settings: &Settings) -> Result<Finding> {
    Ok(match Store::check(&settings.paths.state)? {
        true => Finding::Ok("state.db is sound".to_owned()),
        false => Finding::Skipped("no server has run yet"),
    })
}

fn ripgrep(program: &Path) -> Result<Finding> {
    let output =
        Command::new(program).arg("--version").env_clear().output().map(|output| output.stdout);
    let output = String::from_utf8_lossy(&output.unwrap_or_default()).into_owned();
    let version = output.lines().next().filter(|line| line.starts_with("ripgrep"));
    let advice =
        || format!("{} does not run; install your system's `ripgrep` package", program.display());
    Ok(Finding::Ok(format!("{} at {}", version.with_context(advice)?, program.display())))
}

fn sandbox(settings: &Settings) -> Result<Finding> {
    Ok(match sandbox_settings(settings).check()? {
        Level::Off => {
            Finding::Skipped("off, by OPENCODE_MCP_SANDBOX: commands can do all that you can")
        }
        level => Finding::Ok(level.to_string()),
    })
}

fn gate(settings: &Settings) -> Result<Finding> {
    const COST: &str = "so no command can be undone, and each needs a person";
    match settings.access.gate.probe() {
        Ok(_) if settings.access.network == Network::Ask && !can_take_sockets() => bail!(
            "it cannot see where a command connects, so each needs a person; in a container, add \
             the capability SYS_PTRACE, or else set OPENCODE_MCP_NETWORK to on or off"
        ),
        Ok(way) => Ok(Finding::Ok(format!("a {way} sees what commands change"))),
        Err(_) if matches!(settings.access.gate, GateChoice::Off) => Ok(Finding::Skipped(
            "off, by OPENCODE_MCP_GATE: no command can be undone, and each needs a person",
        )),
        Err(cause) => bail!(
            "{cause}, {COST}; leave OPENCODE_MCP_GATE unset, or allow seccomp listeners or ptrace"
        ),
    }
}

fn permissions(settings: &Settings) -> Result<Finding> {
    let Paths { state, config, runtime, .. } = &settings.paths;
    let config_file = config.join("config.toml");
    let holds_secret = crate::config::read_text(&config_file)?.is_some_and(|text| {
        text.lines()
            .filter_map(|line| line.split_once('='))
            .any(|(key, _)| key.to_lowercase().contains("token"))
    });
    let mut secret = vec![state.clone(), settings.notion.account_file.clone()];
    secret.extend(["mcp-token", "control-token", "state.db"].map(|name| state.join(name)));
    if holds_secret {
        secret.push(config_file.clone());
    }
    let mut remedies: Vec<_> =
        secret.iter().filter_map(|path| remedy(path, 0o077, "go-rwx")).collect();
    // A group of the user's own is usual, so only the world counts here.
    remedies.extend(
        [config, &config_file, runtime].into_iter().filter_map(|path| remedy(path, 0o002, "o-w")),
    );
    ensure!(remedies.is_empty(), "other users can get at our files; run `{}`", remedies.join("; "));
    Ok(Finding::Ok("only you can read the state or change the settings".to_owned()))
}

/// The command that mends the path, if it needs one.
fn remedy(path: &Path, forbidden: u32, change: &str) -> Option<String> {
    let metadata = path.metadata().ok()?;
    let user = nix::unistd::geteuid().as_raw();
    let path = shlex::try_quote(&path.to_string_lossy()).ok()?.into_owned();
    // Root may provide a runtime or settings for everyone, but secrets must be the user's own.
    if metadata.uid() != user && (metadata.uid() != 0 || forbidden & 0o004 != 0) {
        return Some(format!("sudo chown -R {user} {path}"));
    }
    (metadata.mode() & forbidden != 0).then(|| format!("chmod {change} {path}"))
}
