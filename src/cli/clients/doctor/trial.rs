//! `doctor DIR`: real work in a scratch folder of the project, by a server whose history is thrown
//! away afterwards.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fs_err as fs;
use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;

use super::Finding;
use super::trial_server::TrialServer;
use crate::config::{GateChoice, Given, ProjectSettings, Settings};
use crate::runtime;
use crate::server::Signals;
use crate::thread::runtime_location;

/// Without it, a network file system that has stopped answering would hold `doctor` for ever.
const PATIENCE: Duration = Duration::from_secs(120);
const FILE: &str = "trial.txt";
const ORIGINAL: &str = "as it was\n";

pub async fn run(settings: &Settings, project: &Path) -> Result<Finding> {
    let root = settings.check_root(project)?;
    if !matches!(runtime::verify(&runtime_location(settings)), Ok(Some(_))) {
        return Ok(Finding::Skipped("needs the runtime"));
    }
    let settings = ProjectSettings::load(settings, &root, &Given::new())?.settings;
    let mut signals = Signals::new()?;
    let trial = Trial::prepare(settings, &root)?;
    let mut server = TrialServer::start(trial.command("serve")?.arg(trial.project.path()))?;
    let outcome = tokio::select! {
        outcome = tokio::time::timeout(PATIENCE, trial.work(&mut server)) => {
            Some(outcome.context("it took too long").flatten())
        }
        () = signals.next() => None,
    };
    let complaint = server.stop().await;
    let tried = outcome.context("the trial was interrupted")?.map_err(|cause| {
        anyhow::anyhow!(
            "a trial in {} failed: {cause:#}{complaint}; mend any other failed check, or keep the \
             project on a local Linux file system",
            root.display()
        )
    })?;
    trial.project.close().context("cannot remove the scratch folder")?;
    Ok(Finding::Ok(format!("{tried} work in {}", root.display())))
}

struct Trial {
    settings: Settings,
    project: TempDir,
    /// The server's settings and history.
    home: TempDir,
}

impl Trial {
    fn prepare(settings: Settings, root: &Path) -> Result<Self> {
        let scratch_in = |parent: &Path| {
            tempfile::Builder::new().prefix("notioncode-doctor-").tempdir_in(parent)
        };
        let project = scratch_in(root).with_context(|| {
            format!("cannot write in {}; check its permissions and mount options", root.display())
        })?;
        // On the real history's file system, since that decides how old versions are kept.
        let near_state = settings.paths.state.ancestors().find(|folder| folder.is_dir());
        let home = scratch_in(near_state.unwrap_or(Path::new("/")))
            .context("cannot write in the state directory; check OPENCODE_MCP_STATE_DIR")?;
        fs::write(project.path().join(FILE), ORIGINAL)?;
        Ok(Self { settings, project, home })
    }

    /// This binary, with the project's sandbox and gate but none of its rules.
    fn command(&self, subcommand: &str) -> Result<Command> {
        let Settings { access, paths, bun, plain_link, .. } = &self.settings;
        let gate = match access.gate {
            GateChoice::Auto => "auto".to_owned(),
            GateChoice::Only(way) => way.to_string(),
            GateChoice::Off => "off".to_owned(),
        };
        let newest_abi = access.max_landlock_abi.unwrap_or(u8::MAX);
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg(subcommand)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "TMPDIR"))
            .env("HOME", self.home.path())
            .env("OPENCODE_MCP_RUNTIME_DIR", &paths.runtime)
            .env("OPENCODE_MCP_BUN", bun.clone().unwrap_or_default())
            .env("OPENCODE_MCP_LINK", if *plain_link { "plain" } else { "sliced" })
            .env("OPENCODE_MCP_SANDBOX", access.sandbox.to_string())
            .env("OPENCODE_MCP_MAX_LANDLOCK_ABI", newest_abi.to_string())
            .env("OPENCODE_MCP_GATE", gate)
            // Its command connects to nothing. Where the gate cannot see that, a person would be
            // asked.
            .env("OPENCODE_MCP_NETWORK", "on")
            .env("OPENCODE_MCP_PERMISSIONS", r#"{"edit": "allow", "bash": "allow"}"#)
            .env("OPENCODE_MCP_REPLIES", "structured")
            .kill_on_drop(true);
        Ok(command)
    }

    /// Returns what it tried.
    async fn work(&self, server: &mut TrialServer) -> Result<&'static str> {
        server.greet().await?;
        let shown = server.call("read", json!({"filePath": FILE})).await?;
        ensure!(shown.contains(ORIGINAL.trim()), "`read` did not show the file");

        server.call("write", json!({"filePath": FILE, "content": "by a tool\n"})).await?;
        self.expect("by a tool\n", "`write`")?;
        self.undo().await?;

        // With no gate a command needs a person, and the gate's own check says so.
        if self.settings.access.gate.probe().is_err() {
            return Ok("a read, a write and an undo");
        }
        let command = format!("echo by a command > new && mv new {FILE}");
        server.call("bash", json!({"command": command})).await?;
        self.expect("by a command\n", "a command")?;
        self.undo().await?;
        Ok("a read, a write, a command and an undo")
    }

    async fn undo(&self) -> Result<()> {
        let mut undo = self.command("undo")?;
        let output =
            undo.arg("--root").arg(self.project.path()).stdin(Stdio::null()).output().await?;
        if !output.status.success() {
            bail!("`undo` failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        }
        self.expect(ORIGINAL, "`undo`")
    }

    fn expect(&self, content: &str, step: &str) -> Result<()> {
        let found = fs::read_to_string(self.project.path().join(FILE))?;
        ensure!(found == content, "{step} left the wrong content in the file");
        Ok(())
    }
}
