//! Puts a job's permission request in the forms that the host's prompt can show.
//!
//! The host answers a request by itself if its own rules, or an earlier "always", allow it. Such an
//! answer never counts: the plugin tries one form after another, until the user has seen one.

use serde_json::{Value, json};

use crate::thread::{Addressee, PermissionRequest, Question};
use crate::tools::clip;
use crate::worker::protocol::HostRule;

/// The plugin gives agents a rule that asks for this pattern.
const INSISTING: &str = "notioncode asks";
const NAME_BYTES: usize = 200;

/// The input of the plugin's tool, and any text to show above its prompt.
pub fn present(
    question: &Question,
    call: &Value,
    approved: &[HostRule],
) -> (Value, Option<String>) {
    let request = &*question.brief;
    let PermissionRequest { id, permission, patterns, metadata } = request;
    let is_for_person = question.addressee == Addressee::Person;
    // An "always" in the host could not be told from an earlier one, so a person has none there.
    let always = match permission.as_str() {
        _ if is_for_person => json!([]),
        "bash" => metadata.get("always").cloned().unwrap_or(json!([])),
        _ => json!(["*"]),
    };
    let has_stock_form = match permission.as_str() {
        "edit" => metadata.get("diff").is_some(),
        other => other == "read" || !is_for_person,
    };
    let mut forms = Vec::new();
    if has_stock_form {
        let insisting = [patterns.as_slice(), &[INSISTING.to_owned()]].concat();
        for patterns in [patterns, &insisting] {
            forms.push(json!({"permission": permission, "patterns": patterns, "always": always}));
        }
    }
    // The prompt shows only the name of a permission that it does not know. Every agent asks for
    // one with a colon, and no "always" can come to cover it.
    let subject = patterns.join(", ").split_whitespace().collect::<Vec<_>>().join(" ");
    let name = format!("{permission}: {}", clip(&subject, NAME_BYTES));
    forms.push(json!({"permission": name, "patterns": patterns, "always": []}));

    // The stock prompts show these fields of the call that raised them.
    let mut input = json!({"request": {"id": id, "forms": forms, "metadata": metadata}});
    match permission.as_str() {
        "bash" => input["command"] = json!(request.detail()),
        "read" => input["filePath"] = json!(subject),
        "webfetch" => input["url"] = json!(subject),
        "glob" | "grep" => input["pattern"] = call["pattern"].clone(),
        _ => {}
    }
    let is_preempted = approved.iter().any(|rule| rule.permission == *permission);
    let needs_notice = is_for_person && (!has_stock_form || is_preempted);
    (input, needs_notice.then(|| notice(request)))
}

fn notice(request: &PermissionRequest) -> String {
    let detail = request.detail();
    let longest_run = detail.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    let rest = match request.metadata.get("clipped") {
        Some(_) => "\nThat is cut short. `notioncode approve` shows all of it.",
        None => "",
    };
    format!("Only you can allow this:\n{fence}\n{}\n{fence}{rest}", detail.trim_end())
}
