//! The rules for `read`, for the few files that the server shows by itself, with no worker.

use regex::Regex;
use serde_json::Value;

use super::rules::Rules;

/// Never laxer than the worker: a path is hidden if any one layer asks or denies.
pub struct ReadRules {
    /// Each pattern with whether it allows. In a layer, the last match wins.
    layers: Vec<Vec<(Regex, bool)>>,
}

impl ReadRules {
    pub fn new(layers: &[&Rules]) -> Self {
        Self { layers: layers.iter().map(|rules| for_reading(rules)).collect() }
    }

    /// `path` is relative to the root.
    pub fn allow(&self, path: &str) -> bool {
        self.layers.iter().all(|layer| {
            let last = layer.iter().rfind(|(pattern, _)| pattern.is_match(path));
            last.is_none_or(|(_, allows)| *allows)
        })
    }
}

fn for_reading(rules: &Rules) -> Vec<(Regex, bool)> {
    let concerns_read = |name: &str| match name.contains(['*', '?']) {
        true => wildcard(name).is_some_and(|name| name.is_match("read")),
        false => name == "read",
    };
    let mut found = Vec::new();
    for (_, rule) in rules.0.iter().filter(|(name, _)| concerns_read(name)) {
        let patterns = match rule {
            Value::Object(patterns) => patterns.iter().map(|(key, it)| (&**key, it)).collect(),
            action => vec![("*", action)],
        };
        let compiled =
            |(pattern, action): (_, &Value)| Some((wildcard(pattern)?, action == "allow"));
        found.extend(patterns.into_iter().filter_map(compiled));
    }
    found
}

fn wildcard(pattern: &str) -> Option<Regex> {
    let escaped = regex::escape(&pattern.replace('\\', "/"));
    Regex::new(&format!("(?s)^{}$", escaped.replace(r"\*", ".*").replace(r"\?", "."))).ok()
}
