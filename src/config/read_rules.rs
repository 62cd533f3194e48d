//! The rules for `read`, for the few files that the server shows by itself, with no worker.

use std::path::{Path, PathBuf};

use regex::Regex;
use serde_json::Value;

use super::rules::Rules;

/// Never laxer than the worker: a path is hidden if any one layer asks or denies.
pub struct ReadRules {
    layers: Vec<ReadLayer>,
}

struct ReadLayer {
    /// The root, as seen from where the patterns start.
    prefix: PathBuf,
    /// Each pattern with whether it allows. The last match wins.
    patterns: Vec<(Regex, bool)>,
}

impl ReadRules {
    pub fn new(layers: &[&Rules]) -> Self {
        let layer =
            |rules: &&Rules| ReadLayer { prefix: PathBuf::new(), patterns: for_reading(rules) };
        Self { layers: layers.iter().map(layer).collect() }
    }

    /// Adds a layer of patterns, each with whether it allows, that expect `prefix` before a path.
    pub fn tighten<'a>(&mut self, prefix: &Path, rules: impl Iterator<Item = (&'a str, bool)>) {
        let patterns = rules.filter_map(|(pattern, allows)| Some((wildcard(pattern)?, allows)));
        self.layers.push(ReadLayer { prefix: prefix.to_owned(), patterns: patterns.collect() });
    }

    /// `path` is relative to the root.
    pub fn allow(&self, path: &str) -> bool {
        self.layers.iter().all(|ReadLayer { prefix, patterns }| {
            let path = prefix.join(path);
            let path = path.to_string_lossy();
            let last = patterns.iter().rfind(|(pattern, _)| pattern.is_match(&path));
            last.is_none_or(|(_, allows)| *allows)
        })
    }
}

/// Whether a rule of this name, which may have wildcards, is about the permission.
pub fn rule_concerns(name: &str, permission: &str) -> bool {
    match name.contains(['*', '?']) {
        true => name == "*" || wildcard(name).is_some_and(|name| name.is_match(permission)),
        false => name == permission,
    }
}

fn for_reading(rules: &Rules) -> Vec<(Regex, bool)> {
    let mut found = Vec::new();
    for (_, rule) in rules.0.iter().filter(|(name, _)| rule_concerns(name, "read")) {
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
