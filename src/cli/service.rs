//! `notioncode service`

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Listen;
use super::own_path::own_path;
use super::terminal::say;
use crate::config::{self, SECRETS, Settings};
use crate::runtime;
use crate::thread::runtime_location;

const UNIT: &str = "notioncode.service";
const HEADER: &str = "# Written by `notioncode service install`, which replaces this file. Use \
    `systemctl --user edit`.";

/// Install or remove the systemd user unit that keeps the daemon running
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  notioncode service install --public-url https://code.example.com/mcp"
)]
pub struct Service {
    #[command(subcommand)]
    action: ServiceAction,
}

#[derive(clap::Subcommand)]
enum ServiceAction {
    /// Write the unit, with the settings that are now in the environment, except secrets
    #[command(after_help = "Example:\n  notioncode service install --port 9000")]
    Install(Listen),
    /// Remove the unit
    #[command(after_help = "Example:\n  notioncode service uninstall")]
    Uninstall,
}

impl Service {
    pub fn run(self) -> Result<()> {
        let (install, settings) = match self.action {
            ServiceAction::Install(listen) => (true, listen.settings()?),
            ServiceAction::Uninstall => (false, super::settings()?),
        };
        let folder = folder(&settings);
        let path = folder.join(UNIT);
        let existing = config::read_text(&path)?;
        ensure!(
            existing.as_ref().is_none_or(|text| text.starts_with(HEADER)),
            "{} was not written by notioncode, so it is left alone; move it away first",
            path.display()
        );
        if install {
            self::install(&settings, &folder, &path)
        } else {
            uninstall(&folder, &path, existing.is_some())
        }
    }
}

pub fn is_installed(settings: &Settings) -> bool {
    folder(settings).join(UNIT).exists()
}

fn folder(settings: &Settings) -> PathBuf {
    settings.paths.config.with_file_name("systemd/user")
}

fn install(settings: &Settings, folder: &Path, path: &Path) -> Result<()> {
    let unit = unit(settings)?;
    // systemd's PATH has no npm, so the daemon could not do this itself.
    runtime::ensure(&runtime_location(settings))?;
    fs_err::create_dir_all(folder)?;
    fs_err::write(path, unit)?;
    say(format!("Wrote {}.", path.display()))?;
    for (name, _) in settings.for_daemon().filter(|(name, _)| SECRETS.contains(name)) {
        say(format!(
            "{name} is a secret, so it is not in the unit. Put it in config.toml if the service \
             needs it."
        ))?;
    }
    Ok(say("Start it with:\n  systemctl --user daemon-reload && systemctl --user enable --now \
         notioncode")?)
}

fn uninstall(folder: &Path, path: &Path, exists: bool) -> Result<()> {
    if !exists {
        return Ok(say("The service is not installed.")?);
    }
    match fs_err::remove_file(folder.join("default.target.wants").join(UNIT)) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
        _ => fs_err::remove_file(path)?,
    }
    let next = "systemctl --user stop notioncode; systemctl --user daemon-reload";
    Ok(say(format!("Removed {}. If it is running:\n  {next}", path.display()))?)
}

fn unit(settings: &Settings) -> Result<String> {
    let folders = ["XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"];
    let folders = folders.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let given = settings
        .for_daemon()
        .filter(|(name, _)| !SECRETS.contains(name))
        .map(|(name, value)| (name, value.clone()));
    let mut environment = String::new();
    for (name, value) in folders.chain(given) {
        environment += &format!("Environment=\"{name}={}\"\n", escaped(&value)?);
    }
    let binary = escaped(own_path()?.as_os_str())?;
    Ok(format!(
        "{HEADER}
[Unit]
Description=notioncode shared daemon

[Service]
Type=notify
ExecStart=\"{binary}\" daemon --idle-exit never
{environment}Restart=on-failure
RestartSec=2
# The daemon stops its own workers, in order.
KillMode=mixed
# Commands get cgroups, which bound their memory and processes.
Delegate=memory pids

[Install]
WantedBy=default.target
"
    ))
}

/// For use between double quotes in a unit file.
fn escaped(value: &OsStr) -> Result<String> {
    let text = value
        .to_str()
        .with_context(|| format!("{} is not UTF-8, which a unit file needs", value.display()))?;
    let escape = |character: char| match character {
        '%' => "%%".to_owned(),
        '"' | '\\' => format!("\\{character}"),
        _ if character.is_ascii_control() => format!("\\x{:02x}", u32::from(character)),
        _ => character.to_string(),
    };
    Ok(text.chars().map(escape).collect())
}
