//! What the user has set up in OpenCode for a turn: its rules, its own tools and its other plugins.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::loosening::may_be_loosened;
use crate::thread::HostTool;
use crate::tools::Tool;
use crate::worker::protocol::{HostRule, HostRules};

/// The plugin's tool, which raises the host's prompt.
pub const ASK_TOOL: &str = "notion_ask";
/// The plugin puts a rule of this name between an agent's stock rules and the configured ones.
const CONFIGURED: &str = "notioncode_configured";
/// Besides those that we have ourselves, the host's tools that are never relayed: its plumbing,
/// and what would do our tools' work outside the sandbox.
const NOT_RELAYED: [&str; 7] =
    [ASK_TOOL, "invalid", "batch", "list", "multiedit", "patch", "shell"];
const MOST_NAMED_TOOLS: usize = 200;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostSetup {
    worktree: PathBuf,
    /// As the host has merged them for the agent and the session.
    rules: Option<Vec<HostRule>>,
    /// The user's own configurations, and then their settings for the agent. The last match wins.
    users_own: Vec<Configured>,
    approved: Vec<HostRule>,
    /// The agents that have another provider's model.
    elsewhere: Vec<AgentNames>,
    /// Every agent, if any is elsewhere.
    agents: Vec<AgentRules>,
    /// All that the host would offer another provider's model.
    tools: Vec<HostTool>,
    /// Other plugins that guard tool calls, or may.
    pub guards: Vec<String>,
    /// `experimental.continue_loop_on_deny`
    pub continues_on_deny: bool,
    pub is_subagent: bool,
    /// The agent's limit for a turn.
    steps: Option<u64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Configured {
    /// The older form of `permission`.
    tools: Map<String, Value>,
    permission: Value,
}

#[derive(Debug, Serialize, Deserialize)]
struct AgentNames {
    key: String,
    name: String,
}

#[derive(Debug, Serialize, Deserialize)]
struct AgentRules {
    name: String,
    rules: Vec<HostRule>,
    users_own: Vec<Configured>,
}

impl HostSetup {
    /// A caller that brings no rules is bound by the daemon's alone.
    pub fn rules(&self, agent: &str, home: &Path) -> HostRules {
        let in_force = self.rules.clone().unwrap_or_else(|| {
            vec![HostRule { permission: "*".into(), pattern: "*".into(), action: "allow".into() }]
        });
        HostRules {
            agent: agent.to_owned(),
            worktree: Path::new("/").join(&self.worktree),
            approved: self.approved.clone(),
            ..with_and_without_project(in_force, &self.users_own, home)
        }
    }

    /// The names of those settings that the user has made, and that cannot bind Notion.
    pub fn unapplied(&self) -> Vec<&'static str> {
        let rules = self.rules.iter().flatten();
        let configured = rules.skip_while(|rule| rule.permission != CONFIGURED);
        let on_loops = configured.filter(|rule| rule.permission == "doom_loop").last();
        let stops_loops = on_loops.is_some_and(|rule| rule.action != "allow");
        let names = [self.steps.map(|_| "steps"), stops_loops.then_some("doom_loop")];
        names.into_iter().flatten().collect()
    }

    /// OpenCode alone judges these subagents' calls, and by rules that the project has loosened.
    pub fn unbound_subagents(&self, home: &Path) -> Vec<String> {
        let is_loose = |agent: &AgentRules| {
            may_be_loosened(&with_and_without_project(agent.rules.clone(), &agent.users_own, home))
        };
        let is_unbound = |AgentNames { key, name }: &&AgentNames| {
            let mut named = self.agents.iter().filter(|agent| agent.name == *name);
            // One that is renamed, or may start subagents, can reach another agent's rules.
            let may_delegate =
                |agent: &AgentRules| agent.rules.iter().any(|rule| rule.permission == "task");
            if key != name || named.clone().any(may_delegate) {
                return self.agents.iter().any(is_loose);
            }
            named.any(is_loose)
        };
        self.elsewhere.iter().filter(is_unbound).map(|names| names.key.clone()).collect()
    }

    pub fn can_ask(&self) -> bool {
        self.tools.iter().any(|tool| tool.name == ASK_TOOL)
    }

    /// Those that the model may have the host run.
    pub fn relayed_tools(&self) -> impl Iterator<Item = &HostTool> {
        let is_relayed = |name: &str| Tool::named(name).is_none() && !NOT_RELAYED.contains(&name);
        self.tools.iter().filter(move |tool| is_relayed(&tool.name))
    }

    /// What the model is told, since the connection lists the same tools for every agent.
    pub fn briefing(&self, agent: &str) -> String {
        let mut sentences = Vec::new();
        for (permission, act) in [("edit", "change files"), ("bash", "run commands")] {
            if self.mostly_denies(permission) {
                sentences.push(format!(
                    "The rules of the user's `{agent}` agent do not let you {act}, with few \
                     exceptions or none. Do not work round that."
                ));
            }
        }
        let names: Vec<_> = self.relayed_tools().map(|tool| tool.name.as_str()).collect();
        if !names.is_empty() {
            let named = names[..names.len().min(MOST_NAMED_TOOLS)].join(", ");
            sentences.push(format!("Call these tools through opencode_host_call: {named}."));
        }
        if !names.contains(&"task") {
            let advice = "You cannot start subagents. If asked for one, say so, and work alone.";
            sentences.push(advice.to_owned());
        }
        sentences.join(" ")
    }

    fn mostly_denies(&self, permission: &str) -> bool {
        let is_blanket = |rule: &&HostRule| {
            rule.pattern == "*" && [permission, "*"].contains(&rule.permission.as_str())
        };
        let last = self.rules.iter().flatten().rfind(is_blanket);
        last.is_some_and(|rule| rule.action == "deny")
    }
}

impl Configured {
    /// As OpenCode flattens them.
    fn rules(&self, home: &Path) -> Vec<HostRule> {
        let mut rules = Vec::new();
        let mut add = |permission: &str, pattern: &str, action: &Value| {
            let Some(action) = action.as_str() else { return };
            let pattern = expand(pattern, home);
            rules.push(HostRule { permission: permission.into(), pattern, action: action.into() });
        };
        for (tool, is_on) in &self.tools {
            let is_edit = ["write", "patch"].contains(&tool.as_str());
            let action = if *is_on == true { "allow" } else { "deny" };
            add(if is_edit { "edit" } else { tool }, "*", &action.into());
        }
        add("*", "*", &self.permission);
        for (permission, rule) in self.permission.as_object().into_iter().flatten() {
            add(permission, "*", rule);
            for (pattern, action) in rule.as_object().into_iter().flatten() {
                add(permission, pattern, action);
            }
        }
        rules
    }
}

fn with_and_without_project(in_force: Vec<HostRule>, own: &[Configured], home: &Path) -> HostRules {
    let configured = in_force.iter().position(|rule| rule.permission == CONFIGURED);
    let stock = in_force[..configured.unwrap_or(in_force.len())].to_vec();
    let users_own = own.iter().flat_map(|layer| layer.rules(home)).collect();
    HostRules { in_force, stock, users_own, ..HostRules::default() }
}

fn expand(pattern: &str, home: &Path) -> String {
    let after_tilde =
        pattern.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'));
    match after_tilde.or_else(|| pattern.strip_prefix("$HOME")) {
        Some(rest) => format!("{}{rest}", home.display()),
        None => pattern.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn rule(permission: &str, pattern: &str, action: &str) -> HostRule {
        HostRule { permission: permission.into(), pattern: pattern.into(), action: action.into() }
    }

    #[test]
    fn every_form_of_the_users_rules_is_flattened_in_order() {
        let own = json!([
            {"permission": "ask"},
            {"tools": {"write": false}, "permission": {"bash": {"~/x *": "deny", "~x": "ask"}}},
        ]);
        let setup: HostSetup = serde_json::from_value(json!({"users_own": own})).unwrap();
        let expected = [
            rule("*", "*", "ask"),
            rule("edit", "*", "deny"),
            rule("bash", "/home/x *", "deny"),
            rule("bash", "~x", "ask"),
        ];
        assert_eq!(setup.rules("build", Path::new("/home")).users_own, expected);
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn no_configured_rule_passes_for_a_stock_one(
            stock in prop::collection::vec("read|edit|\\*", 0..4),
            configured in prop::collection::vec("read|edit|notioncode_configured", 0..4),
        ) {
            let rules = |names: &[String]| -> Vec<_> {
                names.iter().map(|name| rule(name, "*", "allow")).collect()
            };
            let all = [rules(&stock), vec![rule(CONFIGURED, "*", "deny")], rules(&configured)];
            let setup = HostSetup { rules: Some(all.concat()), ..HostSetup::default() };
            prop_assert_eq!(setup.rules("build", Path::new("/")).stock, rules(&stock));
        }
    }
}
