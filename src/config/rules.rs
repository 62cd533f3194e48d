//! Checks the settings that are in OpenCode's own formats. Upstream's code in the worker interprets
//! them.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const PERMISSIONS: [&str; 12] = [
    "read",
    "edit",
    "glob",
    "grep",
    "bash",
    "webfetch",
    "todowrite",
    "lsp",
    "irreversible",
    "external_directory",
    "task",
    "question",
];

/// Permission rules. The last match wins, so their order is kept.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Rules(pub(super) Map<String, Value>);

impl Rules {
    /// What the rule that names this very pattern says. A wildcard does not count.
    pub fn exact_action(&self, permission: &str, pattern: &str) -> Option<&str> {
        let action = self.0.get(permission)?.get(pattern)?;
        action.as_str().filter(|_| !pattern.contains(['*', '?']))
    }
}

impl TryFrom<Value> for Rules {
    type Error = anyhow::Error;

    fn try_from(value: Value) -> Result<Self> {
        let entries = match value {
            Value::Object(entries) => entries,
            Value::String(_) => Map::from_iter([("*".to_owned(), value)]),
            _ => {
                bail!(r#"must be an object such as {{"edit":"allow","bash":{{"git *":"allow"}}}}"#)
            }
        };
        let mut rules = Map::new();
        for (name, mut rule) in entries {
            let name = name.trim().to_lowercase();
            // A rule for a misspelt name would match nothing, and a `deny` would be silently lost.
            ensure!(
                name.contains(['*', '?']) || PERMISSIONS.contains(&name.as_str()),
                "names the unknown permission `{name}`; use {} (edit covers write and apply_patch)",
                PERMISSIONS[..9].join(", ")
            );
            match &mut rule {
                Value::Object(patterns) => {
                    for action in patterns.values_mut() {
                        check_action(&name, action)?;
                    }
                }
                action => check_action(&name, action)?,
            }
            ensure!(!rules.contains_key(&name), "names `{name}` twice; merge the two");
            rules.insert(name, rule);
        }
        Ok(Self(rules))
    }
}

/// Order counts, which the map's own comparison ignores.
impl PartialEq for Rules {
    fn eq(&self, other: &Self) -> bool {
        serde_json::to_string(self).ok() == serde_json::to_string(other).ok()
    }
}

fn check_action(name: &str, action: &mut Value) -> Result<()> {
    let word = action.as_str().map(|word| word.trim().to_lowercase());
    let word = word.filter(|word| ["allow", "ask", "deny"].contains(&word.as_str()));
    let word =
        word.with_context(|| format!("must give `{name}` allow, ask or deny, not {action}"))?;
    *action = word.into();
    Ok(())
}

/// A switch, or language servers or formatters by name.
pub fn servers(value: Value) -> Result<Value> {
    let is_texts = |list: &Value| {
        list.as_array().is_some_and(|list| !list.is_empty() && list.iter().all(Value::is_string))
    };
    let is_server = |server: &Value| {
        server.is_object()
            && ["command", "extensions"].iter().all(|field| server.get(field).is_none_or(is_texts))
    };
    ensure!(
        value.is_boolean()
            || value.as_object().is_some_and(|servers| servers.values().all(is_server)),
        "must be true, false, or an object such as {}",
        r#"{"name":{"command":["program"],"extensions":[".py"]}}"#
    );
    Ok(value)
}
