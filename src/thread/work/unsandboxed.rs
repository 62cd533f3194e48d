//! Runs one command as the user, outside the sandbox, once a person has allowed exactly that.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::context::JobContext;
use super::gated::start_outside;
use super::process_tools::judge;
use super::run::{WaitEnd, wait};
use super::tampering::Tampering;
use crate::process::{CommandRequest, Invocation, Output, Streams};
use crate::sandbox::{Launch, unsandboxed_variables, user_variables};
use crate::tasks::blocking;
use crate::thread::job::{PermissionRequest, UNSANDBOXED};
use crate::tools::ToolResult;

/// A person has to read all of it.
const LONGEST_COMMAND: usize = 8000;
const LONGEST_REASON: usize = 500;
const OUTPUT_BYTES: usize = 48 << 10;
/// The command ends this long before its job would, so that its output is still reported.
const STOP_MARGIN: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct Call {
    command: String,
    reason: String,
    workdir: Option<String>,
}

pub async fn run_unsandboxed(
    context: &mut JobContext,
    input: Map<String, Value>,
) -> Result<ToolResult> {
    let call: Call = serde_json::from_value(input.into())?;
    context.obey_policy().await?;
    call.check()?;
    let directory = find_directory(context, call.workdir.as_deref()).await?;
    if context.host.is_some() {
        // What the user's rules deny inside the sandbox, they deny outside it.
        judge(context, json!({"command": call.command, "isUnsandboxed": true})).await?;
    }
    let tampering = Tampering::find(&context.claim, &call.command).await?;
    context.ask_person(call.request(context, &directory, &tampering)).await?;
    let is_unchanged = tampering == Tampering::find(&context.claim, &call.command).await?
        && directory == find_directory(context, call.workdir.as_deref()).await?;
    ensure!(
        is_unchanged,
        "It was not run: a hook, a script or its folder changed while the user was being asked. \
         Call again, and change nothing until it has run."
    );
    carry_out(context, call.command, directory).await
}

impl Call {
    fn check(&self) -> Result<()> {
        ensure!(!self.command.trim().is_empty(), "The command is empty.");
        ensure!(
            self.command.len() <= LONGEST_COMMAND && !self.command.contains('\0'),
            "The user must be able to read the whole command: at most {LONGEST_COMMAND} bytes, \
             and no NUL. Put a long text in a file, and name that."
        );
        ensure!(
            !self.reason.trim().is_empty() && self.reason.len() <= LONGEST_REASON,
            "Give a reason of a sentence or two: the user decides by it."
        );
        Ok(())
    }

    fn request(
        &self,
        context: &JobContext,
        directory: &Path,
        tampering: &Tampering,
    ) -> PermissionRequest {
        // On one line and in quotes, so that it cannot pass for a line of ours.
        let given = self.reason.split_whitespace().collect::<Vec<_>>().join(" ");
        let mut lines = vec![
            "It runs outside the sandbox, as you and with your credentials.".to_owned(),
            format!("{}{given:?}", PermissionRequest::AI_REASON),
            tampering.describe(),
        ];
        let overview = context.thread.overview.borrow();
        if overview.processes.iter().any(|process| process.command.is_running()) {
            lines.push("A process of the AI's is still running, and can change more.".to_owned());
        }
        let metadata = json!({
            "command": self.command,
            "workdir": directory.to_string_lossy(),
            "reason": lines.join("\n"),
        });
        PermissionRequest::new(UNSANDBOXED, vec![self.command.clone()], metadata)
    }
}

async fn find_directory(context: &JobContext, workdir: Option<&str>) -> Result<PathBuf> {
    let root = context.claim.root().to_owned();
    let named = root.join(workdir.unwrap_or_default());
    blocking(move || {
        let real = named.canonicalize().ok();
        real.filter(|real| real.is_dir() && real.starts_with(&root)).with_context(|| {
            format!("The workdir {} is no folder of the project.", named.display())
        })
    })
    .await
}

async fn carry_out(
    context: &mut JobContext,
    line: String,
    directory: PathBuf,
) -> Result<ToolResult> {
    let variables = masked_environment(context).await;
    let bash = which::which_in("bash", variables.get("PATH"), "/");
    let program = bash.map_or("/bin/sh".to_owned(), |path| path.to_string_lossy().into_owned());
    let arguments = vec!["-c".to_owned(), line.clone()];
    let invocation = Invocation { program, arguments, directory, variables: BTreeMap::new() };
    let request = CommandRequest { invocation, streams: Streams::OutputOnly, save_to: None };
    let launch = Launch::unconfined(variables, context.thread.outfit.home().await?);
    let mut gated = start_outside(context, request, launch).await?;

    let time_limit = context.thread.services.settings.limits.job_timeout - STOP_MARGIN;
    let ending = wait(context, &mut gated, time_limit).await;
    let has_children = ending == WaitEnd::Exited && gated.command.is_running();
    gated.command.stop().await;
    let exit = gated.command.exited().await;
    let Output { skipped, bytes, .. } = gated.command.read_text(OUTPUT_BYTES);
    context.exit = exit.summary();
    context.notes.extend(exit.notes());
    context.notes.extend(match (ending, &exit.signal, exit.code) {
        (WaitEnd::TimedOut, ..) => Some(format!(
            "It was stopped after {} s (OPENCODE_MCP_JOB_TIMEOUT_SECONDS).",
            time_limit.as_secs()
        )),
        (_, Some(signal), _) => Some(format!("The command was killed by {signal}.")),
        (_, _, code) => code.filter(|code| *code != 0).map(|code| format!("Exit status {code}.")),
    });
    context.notes.extend(has_children.then(|| "Its background children were stopped.".to_owned()));
    context.notes.extend((skipped > 0).then(|| format!("The first {skipped} bytes are left out.")));
    context.notes.extend(gated.warden.take_notes());
    let text = String::from_utf8_lossy(&bytes);
    let output = if text.is_empty() { "(no output)".to_owned() } else { text.into_owned() };
    Ok(ToolResult::new(line, output, json!({"exit": exit.code})))
}

/// The user's variables. From now on their credentials are masked, and so are our own tokens,
/// whose files the command can read.
async fn masked_environment(context: &JobContext) -> BTreeMap<String, String> {
    let claim = context.claim.clone();
    let services = context.thread.services.clone();
    blocking(move || {
        let all = claim.terms.env.clone().unwrap_or_else(user_variables);
        let variables = unsandboxed_variables(all, claim.last_posting().confinement.writable());
        claim.secrets.learn_credentials(&variables);
        for token in services.recorder.secrets() {
            claim.secrets.learn_value("notioncode", token.expose_secret());
        }
        variables
    })
    .await
}
