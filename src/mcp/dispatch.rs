//! Takes a call out of its envelope: finds its tool and its thread, and checks its input.

use rmcp::RoleServer;
use rmcp::model::{CallToolResult, JsonObject};
use rmcp::service::RequestContext;
use serde_json::Value;

use super::arguments::take_in;
use super::asking::Asking;
use super::call::Call;
use super::chat_client::ChatClient;
use super::instructions::OwedInstructions;
use super::reader::Reader;
use super::recipient::Recipient;
use super::tools::IDS;
use super::{Toolbox, opening};
use crate::refusal::Refusal;
use crate::scope::{Id, Scope};
use crate::thread::BriefFor;
use crate::tools::{Control, Kind, clip};

/// `recipient` is corrected by what the call's thread shows, for a refusal too.
pub async fn dispatch(
    toolbox: &Toolbox,
    name: &str,
    arguments: JsonObject,
    context: &RequestContext<RoleServer>,
    asking: &Asking<'_>,
    recipient: &mut Recipient,
) -> Result<CallToolResult, Refusal> {
    let catalog = toolbox.catalog().await?;
    let Some(&(tool, ref shown)) = catalog.find(name, &toolbox.engine) else {
        let names: Vec<_> = catalog.tools(&toolbox.engine).map(|tool| tool.name).collect();
        return Err(Refusal::Unknown(format!(
            "Unknown tool {:?}. The tools are {}.",
            clip(name, 80),
            names.join(", ")
        )));
    };
    let reader = Reader::of(context);
    if reader.is_some() && !tool.kind.is_for_readers() {
        return Err(Refusal::Invalid(format!(
            "{name} needs the scope tools:execute, and this client has only tools:read. Ask the \
             user to connect it again."
        )));
    }
    let opens = tool.kind == Kind::Control(Control::ProjectOpen) && toolbox.fixed.is_none();
    if opens && opening::wants_ids(&arguments) {
        let audience = if reader.is_some() { BriefFor::Reader } else { BriefFor::Client };
        let input = take_in(shown, arguments).await?;
        return opening::open(toolbox, &input, audience, recipient).await;
    }
    let scope = match &toolbox.fixed {
        Some(scope) => scope.clone(),
        None => scope_of(&arguments)?,
    };
    let _awake = toolbox.shares.wake(&scope).await?;
    let engine = &*toolbox.engine;
    let thread = engine.thread(&scope)?;
    if thread.is_in_chat_turn() {
        *recipient = Recipient::new(&engine.services.settings, Some(ChatClient::Notion));
    }
    recipient.root = Some(thread.root());
    let recipient = recipient.clone();
    let reader_jobs = &*toolbox.reader_jobs;
    let input = take_in(shown, arguments).await?;
    let mut call = Call {
        engine,
        shares: &toolbox.shares,
        thread,
        scope,
        input,
        recipient,
        reader,
        reader_jobs,
        context,
        asking,
    };
    let owed = match tool.kind {
        Kind::Control(_) => None,
        // OpenCode gives a chat its instructions.
        _ if call.thread.is_in_chat_turn() => None,
        _ => OwedInstructions::find(&call.thread, &mut call.recipient).await,
    };
    let mut reply = call.carry_out(tool, catalog).await?;
    if let Some(owed) = owed.filter(|_| call.will_arrive()) {
        owed.add_to(&mut reply, &call.thread, &call.scope);
    }
    Ok(reply)
}

fn scope_of(arguments: &JsonObject) -> Result<Scope, Refusal> {
    let [env_id, thread_id, turn_id] = IDS.map(|name| {
        let text = arguments.get(name).and_then(Value::as_str).unwrap_or_default();
        Id::try_from(text.to_owned()).map_err(|rule| {
            Refusal::Invalid(format!(
                "The argument {name} is missing or invalid: {rule}. Copy env_id, thread_id and \
                 turn_id exactly from the user's latest message into every call. If it has none, \
                 get them from opencode_project_open."
            ))
        })
    });
    Ok(Scope { env_id: env_id?, thread_id: thread_id?, turn_id: turn_id? })
}
