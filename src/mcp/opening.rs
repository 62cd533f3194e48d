//! `opencode_project_open` on the daemon, where it gives a chat its ids.

use rmcp::model::{CallToolResult, JsonObject};
use serde_json::{Value, json};

use super::recipient::Recipient;
use super::tools::IDS;
use super::{Toolbox, reply};
use crate::refusal::Refusal;
use crate::share::OpenedChat;
use crate::thread::BriefFor;
use crate::tools::input::WRAPPER;

/// Whether a call wants new ids. With only its ids, it wants the brief of the project that it has.
pub fn wants_ids(arguments: &JsonObject) -> bool {
    let is_given = |name: &str| {
        let wrapped = || arguments.get(WRAPPER)?.get(name);
        let value = arguments.get(name).or_else(wrapped);
        value.is_some_and(|value| !value.is_null() && value != "" && value != false)
    };
    is_given("project") || is_given("worktree") || !IDS.into_iter().any(is_given)
}

pub async fn open(
    toolbox: &Toolbox,
    input: &JsonObject,
    audience: BriefFor,
    recipient: &Recipient,
) -> Result<CallToolResult, Refusal> {
    let project = input.get("project").and_then(Value::as_str);
    let in_worktree = input.get("worktree").is_some_and(|wanted| wanted == true);
    if in_worktree && audience == BriefFor::Reader {
        let advice = "A worktree needs the scope tools:execute. Open the project without one.";
        return Err(Refusal::Invalid(advice.to_owned()));
    }
    let OpenedChat { scope, worktree, awake } = toolbox.shares.open(project, in_worktree).await?;
    let thread = toolbox.engine.thread(&scope)?;
    let brief = thread.brief(audience).await;
    drop(awake);

    let branch = worktree.map(|worktree| worktree.branch);
    let place = branch.as_ref().map(|branch| {
        format!(
            " You have a worktree of your own, on the branch {branch}; commit your work there. It \
             has only committed files, so install dependencies before you build or test."
        )
    });
    let text = format!(
        "{scope}\nGive these three ids to every other call in this chat. They last, so do not open \
         the project again.{}\n\n{brief}",
        place.unwrap_or_default()
    );
    let structured = || {
        let mut fields = json!(scope);
        fields["directory"] = json!(thread.root());
        if let Some(branch) = branch {
            fields["branch"] = branch.into();
        }
        fields["brief"] = brief.into();
        fields
    };
    Ok(reply::result(text, structured, false, recipient))
}
