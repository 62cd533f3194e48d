//! Starts a command behind the gate, and takes what the gate holds to a person.

use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

use super::context::JobContext;
use crate::linux::Network;
use crate::linux::gate::can_take_sockets;
use crate::process::{Command, CommandRequest, Invocation};
use crate::protected::IsGranted;
use crate::sandbox::{Launch, ModeGuard};
use crate::tasks::blocking;
use crate::thread::gate::{GateTerms, Hold, IRREVERSIBLE, Warden};
use crate::thread::job::PermissionRequest;
use crate::thread::message::Message;
use crate::thread::sponsor::{NETWORK, Sponsor};

const NO_SCREEN: &str = "Every host is open to it, because pidfd_getfd is refused here, so its \
    connections cannot be judged. Give the container CAP_SYS_PTRACE, or set OPENCODE_MCP_NETWORK \
    to on or off.";

pub struct Gated {
    pub command: Arc<Command>,
    pub warden: Warden,
    /// The command as a person should see it.
    pub line: String,
}

pub async fn start(context: &mut JobContext, request: CommandRequest) -> Result<Gated> {
    let line = command_line(&request.invocation);
    require_gate_or_person(context, &line).await?;
    let services = &context.thread.services;
    // The grants may have changed while the command awaited its approval.
    let posting = context.claim.posting(services).await?;
    let passed = posting.confinement.passed_variables();
    if !passed.is_empty() {
        let secrets = context.claim.secrets.clone();
        blocking(move || secrets.learn_variables(&passed)).await;
    }
    let streams = request.streams;
    let way = services.gate().await.ok();
    let home = context.thread.outfit.home().await?;
    let (warden, overseer) = Warden::new(GateTerms {
        workspace: &context.claim.workspace,
        index: context.claim.index.clone(),
        confinement: &posting.confinement,
        home: &home,
        sponsor: Sponsor::new(services, &context.claim),
        has_gate: way.is_some(),
        modes: ModeGuard::new(&posting.confinement, &home),
        is_granted: granted_paths(context),
        job: context.job.reference(),
    })?;
    let shell =
        context.thread.address.ask(|shell| Message::Shell { posting, streams, shell }).await?;
    let command = context.unless_stopped(shell.run(request, way, overseer)).await??;
    Ok(Gated { command: Arc::new(command), warden, line })
}

/// Outside the sandbox, its changes to the project are still kept, and protected paths held.
pub async fn start_outside(
    context: &mut JobContext,
    request: CommandRequest,
    launch: Launch,
) -> Result<Gated> {
    let line = command_line(&request.invocation);
    let services = &context.thread.services;
    let posting = context.claim.posting(services).await?;
    let home = context.thread.outfit.home().await?;
    let (warden, overseer) = Warden::new(GateTerms {
        workspace: &context.claim.workspace,
        index: context.claim.index.clone(),
        confinement: &posting.confinement,
        home: &home,
        sponsor: Sponsor::new(services, &context.claim),
        // Its gate stops no socket call.
        has_gate: false,
        modes: ModeGuard::default(),
        is_granted: granted_paths(context),
        job: context.job.reference(),
    })?;
    let way = services.gate().await.ok();
    let launch = Box::new(launch);
    let bounds = posting.confinement.settings.bounds;
    let wanted = |shell| Message::OuterShell { launch, bounds, shell };
    let shell = context.thread.address.ask(wanted).await?;
    let command = context.unless_stopped(shell.run(request, way, overseer)).await??;
    Ok(Gated { command: Arc::new(command), warden, line })
}

/// Where there is no gate, nothing that a command does can be undone.
pub async fn require_gate_or_person(context: &mut JobContext, line: &str) -> Result<()> {
    let services = &context.thread.services;
    let asks = context.claim.posting(services).await?.confinement.settings.network == Network::Ask;
    let (permission, pattern, reason) = match services.gate().await {
        Ok(_) if !asks || can_take_sockets() => return Ok(()),
        Ok(_) => (NETWORK, "*:*", NO_SCREEN.to_owned()),
        Err(cause) => {
            let open = if asks { "protected files and every host" } else { "protected files" };
            let reason = format!(
                "Nothing that it changes can be kept or undone, and {open} are open to it, because \
                 this machine has no gate: {cause}."
            );
            (IRREVERSIBLE, line, reason)
        }
    };
    let metadata = json!({"command": line, "reason": reason});
    context.ask_person(PermissionRequest::new(permission, vec![pattern.to_owned()], metadata)).await
}

impl Gated {
    /// Lets the held call go on, or makes it fail. Returns what the model must be told of a no.
    pub async fn put_to_person(&mut self, context: &mut JobContext, hold: &Hold) -> Option<String> {
        let root = context.claim.root();
        let words = hold.refusal(root);
        let metadata = hold.metadata(&self.line, root);
        let request = PermissionRequest::new(hold.permission(), vec![hold.pattern(root)], metadata);
        let answer = tokio::select! {
            biased;
            () = self.warden.withdrawn(hold) => return None,
            answer = context.ask_person(request) => answer,
        };
        self.warden.rule(hold, answer.is_ok(), &self.command);
        answer.err().map(|refusal| format!("{words} {refusal}"))
    }
}

fn granted_paths(context: &JobContext) -> IsGranted {
    let claim = context.claim.clone();
    let services = context.thread.services.clone();
    Box::new(move |path| {
        let name = path.strip_prefix(claim.root()).unwrap_or(path);
        name.to_str().is_some_and(|name| claim.is_granted(&services, "edit", name))
    })
}

fn command_line(Invocation { program, arguments, .. }: &Invocation) -> String {
    match &arguments[..] {
        [option, script] if option == "-c" => script.clone(),
        _ => format!("{program} {}", arguments.join(" ")),
    }
}
