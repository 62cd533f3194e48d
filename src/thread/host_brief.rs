//! What a chat turn's rules mean for the brief, which is made with no worker.

use std::path::Path;

use crate::brief::Leeway;
use crate::config::{ReadRules, rule_concerns};
use crate::worker::protocol::{HostRule, HostRules};

/// The plugin's own pattern for raising a prompt. No path or command is meant.
const INSISTING: &str = "notioncode asks";

pub fn hide_unreadable(host: &HostRules, root: &Path, reading: &mut ReadRules) {
    let prefix = root.strip_prefix(&host.worktree).unwrap_or(Path::new(""));
    for rules in rulesets(host, "read") {
        reading.tighten(prefix, rules.iter().map(|rule| (&*rule.pattern, rule.action == "allow")));
        // As in the worker, a path from the root also meets a rule that names it.
        let lets_pass = |rule: &HostRule| rule.action == "allow" || rule.pattern == "*";
        reading.tighten(Path::new(""), rules.iter().map(|rule| (&*rule.pattern, lets_pass(rule))));
    }
}

pub fn leeway(host: &HostRules, permission: &str) -> Leeway {
    let of_rule = |rule: &&HostRule| match (&*rule.action, &*rule.pattern) {
        ("allow", _) => Leeway::Free,
        ("deny", "*") => Leeway::Denied,
        ("deny", _) => Leeway::PartlyDenied,
        _ => Leeway::Asked,
    };
    let of_ruleset = |rules: Vec<&HostRule>| {
        let last_blanket = rules.iter().rposition(|rule| rule.pattern == "*").unwrap_or(0);
        rules[last_blanket..].iter().map(of_rule).max()
    };
    rulesets(host, permission).into_iter().filter_map(of_ruleset).max().unwrap_or_default()
}

/// With the project's rules, and without them. The stricter holds.
fn rulesets<'a>(host: &'a HostRules, permission: &str) -> [Vec<&'a HostRule>; 2] {
    let counts =
        |rule: &&HostRule| rule.pattern != INSISTING && rule_concerns(&rule.permission, permission);
    [
        host.in_force.iter().filter(counts).collect(),
        host.stock.iter().chain(&host.users_own).filter(counts).collect(),
    ]
}
