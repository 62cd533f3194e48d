//! A turn's ids, and the request that starts it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::membership::Membership;
use crate::notion::catalog::Selection;
use crate::notion::{Lenient, new_id};

/// Each continued turn repeats the earlier model changes. This many stay far below the size that
/// Notion refuses.
const MAX_MODEL_CHANGES: usize = 500;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WebTurn {
    pub conversation: Conversation,
    pub trace_id: String,
    pub user_step_id: String,
    pub selection: Selection,
    /// The `updated-config` steps to send, this turn's last. Empty on the turn that creates the
    /// thread.
    model_changes: Vec<Value>,
}

/// What every turn must repeat exactly: Notion answers nothing to a config or context that it does
/// not know.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Conversation {
    pub space_id: String,
    pub thread_id: String,
    config_id: String,
    context_id: String,
    started_at: String,
    enable_computer: bool,
    selection: Selection,
}

impl WebTurn {
    pub fn first(space_id: &str, selection: Selection, enable_computer: bool) -> Self {
        let conversation = Conversation {
            space_id: space_id.into(),
            thread_id: new_id(),
            config_id: new_id(),
            context_id: new_id(),
            started_at: now(),
            enable_computer,
            selection: selection.clone(),
        };
        Self {
            conversation,
            trace_id: new_id(),
            user_step_id: new_id(),
            selection,
            model_changes: Vec::new(),
        }
    }

    /// The turn after this one, given the steps that the thread really holds.
    pub fn next(mut self, stored: &[String], selection: Selection) -> Self {
        let is_stored = |id: &str| stored.iter().any(|stored| stored == id);
        if self.creates_thread()
            && !is_stored(&self.conversation.config_id)
            && !is_stored(&self.user_step_id)
        {
            self.conversation.selection = selection.clone();
        } else {
            self.model_changes
                .pop_if(|change| !is_stored(change["id"].text()) && !is_stored(&self.user_step_id));
            self.model_changes.drain(..self.model_changes.len().saturating_sub(MAX_MODEL_CHANGES));
            let value = with_model(json!({}), &selection);
            self.model_changes
                .push(json!({"id": new_id(), "type": "updated-config", "value": value}));
        }
        Self { trace_id: new_id(), user_step_id: new_id(), selection, ..self }
    }

    pub fn creates_thread(&self) -> bool {
        self.model_changes.is_empty()
    }

    pub fn request(&self, membership: &Membership, text: &str, attachments: Vec<Value>) -> Value {
        let conversation = &self.conversation;
        let Membership { user, workspace } = membership;
        let context = json!({
            "timezone": user.time_zone, "userName": user.name, "userId": user.id,
            "userEmail": user.email, "spaceName": workspace.name, "spaceId": workspace.id,
            "spaceViewId": workspace.view_id, "currentDatetime": conversation.started_at,
            "surface": "ai_module",
        });
        let mut transcript = vec![
            json!({"id": conversation.config_id, "type": "config", "value": config(conversation)}),
            json!({"id": conversation.context_id, "type": "context", "value": context}),
        ];
        transcript.extend(self.model_changes.iter().cloned().chain(attachments));
        transcript.push(json!({
            "id": self.user_step_id, "type": "user", "value": [[text]], "userId": user.id,
            "createdAt": now(),
        }));
        let creates = self.creates_thread();
        let mut body = json!({
            "traceId": self.trace_id, "spaceId": workspace.id, "threadId": conversation.thread_id,
            "createThread": creates, "generateTitle": creates, "isPartialTranscript": !creates,
            "threadType": "workflow", "saveAllThreadOperations": true, "setUnreadState": false,
            "asPatchResponse": false, "debugOverrides": {"emitAgentSearchExtractedResults": true},
            "transcript": transcript,
        });
        if creates {
            body["threadParentPointer"] =
                json!({"table": "space", "id": workspace.id, "spaceId": workspace.id});
        }
        if let Some(model) = &self.selection.model {
            body["debugOverrides"]["model"] = json!(model);
        }
        body
    }
}

/// The flags with which Notion's agent is known to call MCP tools.
fn config(Conversation { selection, enable_computer, .. }: &Conversation) -> Value {
    let mut flags = json!({
        "type": "workflow", "modelFromUser": selection.model.is_some(), "useWebSearch": true,
        "searchScopes": [{"type": "everything"}], "useReadOnlyMode": false,
        "enableScriptAgent": true, "enableScriptAgentMcpServers": true,
        "enableScriptAgentAdvanced": false, "enableScriptAgentSlack": true,
        "enableAgentAutomations": true, "enableAgentDiffs": true, "enableAgentIntegrations": true,
        "enableAgentAskSurvey": true, "enableCreateAndRunThread": true,
        "enableCsvAttachmentSupport": true, "enableCustomAgents": true,
        "useRulePrioritization": true, "internetAccess": false, "isCustomAgent": false,
        "isCustomAgentBuilder": false, "writerMode": false,
    });
    if *enable_computer {
        flags["enableComputer"] = json!(true);
    }
    with_model(flags, selection)
}

fn with_model(mut value: Value, selection: &Selection) -> Value {
    for (field, chosen) in [("model", &selection.model), ("reasoningEffort", &selection.effort)] {
        if let Some(chosen) = chosen {
            value[field] = json!(chosen);
        }
    }
    value
}

fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}
