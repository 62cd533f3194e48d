//! Whether a project has loosened an agent's rules, for an agent whose calls we never see.

use crate::worker::protocol::{HostRule, HostRules};

/// Never says no wrongly. It takes any two patterns of one permission to overlap.
pub fn may_be_loosened(rules: &HostRules) -> bool {
    let own: Vec<_> = rules.stock.iter().chain(&rules.users_own).collect();
    let in_force: Vec<_> = rules.in_force.iter().filter(|rule| !is_plumbing(rule)).collect();
    own.iter().enumerate().any(|(at, rule)| !holds(rule, &own[at + 1..], &in_force))
}

/// Whether it is in force, with no exceptions but the user's `later` ones.
fn holds(rule: &HostRule, later: &[&HostRule], in_force: &[&HostRule]) -> bool {
    let covers = |other: &HostRule| {
        other.permission == rule.permission
            && (other.pattern == "*" || other.pattern == rule.pattern)
    };
    if strictness(rule) == 0 || later.iter().any(|other| covers(other)) {
        return true;
    }
    let is_laxer = |other: &HostRule| strictness(other) < strictness(rule);
    let Some(at) = in_force.iter().rposition(|other| covers(other) && !is_laxer(other)) else {
        return false;
    };
    in_force[at + 1..].iter().all(|other| {
        !is_laxer(other)
            || !may_overlap(&other.permission, &rule.permission)
            || later.contains(other)
    })
}

fn strictness(rule: &HostRule) -> u8 {
    match rule.action.as_str() {
        "allow" => 0,
        "ask" => 1,
        _ => 2,
    }
}

fn may_overlap(one: &str, other: &str) -> bool {
    let stem = |name: &str| name.split(['*', '?']).next().unwrap_or_default().to_owned();
    let may_name =
        |wild: &str, name: &str| wild.contains(['*', '?']) && stem(name).starts_with(&stem(wild));
    one == other || may_name(one, other) || may_name(other, one)
}

/// What the plugin adds for its prompts, and the host for its saved output.
fn is_plumbing(HostRule { permission, pattern, .. }: &HostRule) -> bool {
    ["notion_ask", "*: *"].contains(&permission.as_str())
        || pattern == "notioncode asks"
        || (permission == "external_directory" && pattern.ends_with("/opencode/tool-output/*"))
}
