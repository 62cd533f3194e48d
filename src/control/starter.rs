//! Joins the daemon, starting it first if there is none.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::AsyncReadExt;
use tokio::time::{sleep, timeout};
use url::Url;

use super::daemon_lock::{ADDRESS_FILE, daemon_holds_place};
use super::{Address, Client, ControlRequest, DaemonIdentity, Rejected, ServerStatus};
use crate::config::{Settings, is_per_project};
use crate::runtime;
use crate::sandbox::SandboxSettings;
use crate::scope::Id;
use crate::store::{lock_file, private_dir};
use crate::tasks::blocking;
use crate::thread::{Mode, Terms, runtime_location, sandbox_settings};

const START_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_millis(250);
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Besides the settings that are not a project's, all that a daemon keeps of its starter: whose it
/// is, and how this machine reaches the network.
const INHERITED: [&str; 17] = [
    "HOME",
    "SSH_AUTH_SOCK",
    "USER",
    "LOGNAME",
    "LANG",
    "TZ",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

/// Any number of callers may race: one starts the daemon, and all join it.
pub async fn join_or_start(settings: &Settings) -> Result<Client> {
    sandbox_settings(settings).check()?;
    let state = settings.paths.state.clone();
    private_dir(&state)?;
    let _starting = blocking(move || lock_file(&state.join("start.lock"))).await?;
    if let Some(client) = join(settings).await? {
        return Ok(client);
    }
    ensure_no_standalone(settings)?;
    // Here, where the user's npm and cargo are on PATH and the progress can be seen.
    let location = runtime_location(settings);
    blocking(move || runtime::ensure(&location)).await?;
    timeout(START_TIMEOUT, start(settings))
        .await
        .context("the daemon did not start in time; see daemon.log in the state directory")?
}

/// Fails if a `serve --http` has the port that the daemon needs.
pub fn ensure_no_standalone(settings: &Settings) -> Result<()> {
    for client in Client::all(&settings.paths.state)? {
        let Address { mode, pid, mcp_url, .. } = &client.address;
        let port = settings.port;
        ensure!(
            *mode == Mode::Shared
                || mcp_url.as_ref().and_then(Url::port_or_known_default) != Some(port),
            "a standalone `notioncode serve --http` (pid {pid}) has port {port}, which the \
             daemon needs; stop that server with Ctrl-C or `kill {pid}`, or give it another \
             --port"
        );
    }
    Ok(())
}

async fn start(settings: &Settings) -> Result<Client> {
    let mut command = tokio::process::Command::from(daemon_command(settings)?);
    let mut child = command.spawn().context("cannot start the daemon")?;
    loop {
        let exited = child.try_wait()?;
        // It may have lost the lock to one that was started by hand, which does as well.
        if let Some(client) = join(settings).await? {
            return Ok(client);
        }
        if let Some(status) = exited {
            let mut said = String::new();
            let mut stderr = child.stderr.take().context("the daemon has no stderr")?;
            stderr.read_to_string(&mut said).await?;
            bail!(
                "the daemon did not start ({status}): {}",
                said.trim().trim_start_matches("notioncode: ")
            );
        }
        sleep(POLL).await;
    }
}

/// `None` if there is no daemon, or it is going away.
async fn join(settings: &Settings) -> Result<Option<Client>> {
    let Some(client) = Client::daemon(&settings.paths.state)? else { return Ok(None) };
    let status: ServerStatus = match client.call(&ControlRequest::Status { memory: false }).await {
        Ok(status) => status,
        Err(error) if error.is::<Rejected>() => return Err(error),
        Err(_) => return Ok(None),
    };
    ensure!(
        status.settings.is_some(),
        "an older daemon (pid {}) is running, which would ignore these settings; run `notioncode \
         stop`",
        status.address.pid
    );
    let wanted = DaemonIdentity::of(settings);
    ensure!(
        status.identity == wanted,
        "a daemon (pid {}) is running with {}, but these settings have {wanted}; use the same \
         settings, run `notioncode stop`, or set another OPENCODE_MCP_STATE_DIR and \
         OPENCODE_MCP_PORT",
        status.address.pid,
        status.identity,
    );
    Ok(Some(client))
}

fn daemon_command(settings: &Settings) -> Result<Command> {
    let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["daemon", "--log-to-file"]).current_dir("/");
    let servers_own = settings.for_daemon().filter(|(name, _)| !is_per_project(name));
    command.env_clear().env("PATH", SYSTEM_PATH).envs(inherited).envs(servers_own);
    // Where the kernel can confine nothing, every starter must itself have turned the sandbox off.
    let confined = SandboxSettings { enabled: true, max_abi: None, ..sandbox_settings(settings) };
    if confined.check().is_err() {
        command.env("OPENCODE_MCP_SANDBOX", "off");
    }
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let new_session = || {
        nix::unistd::setsid()?;
        Ok(())
    };
    // SAFETY: `setsid` is one system call, which neither allocates nor locks.
    unsafe { command.pre_exec(new_session) };
    Ok(command)
}

/// Claims a project on the daemon, starting one if need be.
pub async fn claim(
    settings: &Settings,
    owner_id: &Id,
    env_id: &Id,
    root: &Path,
    terms: Terms,
) -> Result<Client> {
    let request = ControlRequest::Claim {
        owner_id: owner_id.clone(),
        env_id: env_id.clone(),
        root: root.to_owned(),
        terms,
    };
    send_to_daemon(settings, &request).await
}

/// Starts a daemon if need be, and again if the one that it found was just leaving.
pub async fn send_to_daemon(settings: &Settings, request: &ControlRequest) -> Result<Client> {
    let client = join_or_start(settings).await?;
    let Err(error) = client.send(request).await else { return Ok(client) };
    sleep(POLL).await;
    let running = Client::daemon(&settings.paths.state)?;
    if running.is_some_and(|daemon| daemon.address.pid == client.address.pid) {
        return Err(error);
    }
    let client = join_or_start(settings).await?;
    client.send(request).await.map(|()| client)
}

/// A daemon that crashed is replaced. One that was told to stop removes its address, and stays
/// stopped: then this waits for the next.
pub async fn wait_if_stopped(state: &Path) {
    loop {
        sleep(RETRY).await;
        let leaving = daemon_holds_place(state);
        let running = Client::daemon(state).is_ok_and(|daemon| daemon.is_some());
        if running || (!leaving && state.join(ADDRESS_FILE).exists()) {
            return;
        }
    }
}
