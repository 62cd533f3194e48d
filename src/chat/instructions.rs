//! What OpenCode tells a model before the messages, less what is false for Notion.

use serde::{Deserialize, Serialize};

/// The host's description of the model and the machine runs from the one to the other. Before it
/// comes the agent's prompt or the stock one, and after it all that the user has set up.
const MODEL_LINE: &str = "You are powered by the model named ";
const ENVIRONMENT_END: &str = "</env>";
/// How each stock prompt starts. They describe the host's own tools and terminal.
const STOCK_START: &str = "You are ";
const SKILL_SENTENCE: &str =
    "Use the skill tool to load a skill when a task matches its description.";
const NO_SKILL_SENTENCE: &str = "These cannot be loaded in this session.";
/// What the host adds to a message that names a subagent.
const SUBAGENT_CALL: &str = " Use the above message and context to generate a prompt and call \
    the task tool with subagent: ";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostInstructions {
    /// The system messages, as another provider would get them.
    pub system: String,
    /// Whether they start with the agent's own prompt.
    has_agent_prompt: bool,
}

impl HostInstructions {
    /// The agent's prompt, and the rest: `AGENTS.md`, `instructions`, skills and what other
    /// plugins add. A text of another shape is kept whole.
    pub fn split(&self, has_skill_tool: bool) -> (&str, String) {
        let parts = self.system.split_once(MODEL_LINE).and_then(|(head, rest)| {
            let (_, rest) = rest.split_once(ENVIRONMENT_END)?;
            Some((head, rest))
        });
        let (head, rest) = parts.unwrap_or(("", &self.system));
        let stock = head.find(STOCK_START).filter(|_| !self.has_agent_prompt);
        let skill_sentence = if has_skill_tool { SKILL_SENTENCE } else { NO_SKILL_SENTENCE };
        let rest = rest.trim().replace(SKILL_SENTENCE, skill_sentence);
        (head[..stock.unwrap_or(head.len())].trim(), rest)
    }
}

/// The subagent that this text is the host's order to start.
pub fn subagent_called_for(text: &str) -> Option<&str> {
    text.strip_prefix(SUBAGENT_CALL)?.split(" . ").next()
}
