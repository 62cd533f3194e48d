//! Keeps a project's secrets from the model: who may see a secret file, and what gets masked.

use anyhow::{Result, bail};
use serde_json::{Map, Value, json};

use super::context::JobContext;
use crate::secrets::Mask;
use crate::tasks::blocking;
use crate::thread::job::{PermissionRequest, WorkReport};
use crate::tools::Tool;
use crate::worker::protocol::{Show, ShownFile};

/// Returns once the files may be shown. If one is secret, the job's result is then not masked.
pub async fn judge_showing(context: &mut JobContext, show: Show) -> Result<()> {
    let Show { mut files, patterns, ask, target_count } = show;
    let secrets = context.claim.secrets.clone();
    let secret_files: Vec<ShownFile> = blocking(move || {
        files.retain(|file| secrets.is_secret_file(&file.path));
        files
    })
    .await;
    let unruled = secret_files.iter().filter(|file| !file.is_allowed_by_rule);
    let names: Vec<_> = unruled.map(|file| file.pattern.clone()).collect();
    // A person's answer for all of the files stands for the one that the rules want.
    let needs_approver = ask && names.len() < target_count;
    if !names.is_empty() {
        let metadata = json!({"reason": "It holds secrets, and a yes shows them to the AI."});
        context.ask_person(PermissionRequest::new("read", names, metadata)).await?;
    }
    if needs_approver {
        context.ask(PermissionRequest::new("read", patterns, json!({}))).await?;
    }
    context.may_show_secrets = !secret_files.is_empty();
    Ok(())
}

/// A placeholder that was written or run would take the place of the real value.
pub fn refuse_placeholders(mask: &Mask, tool: &Tool, input: &Map<String, Value>) -> Result<()> {
    let only_looks = tool.hints.read_only;
    let placeholder = || input.values().find_map(|value| mask.placeholder_in(value));
    if !only_looks && let Some(placeholder) = placeholder() {
        bail!(
            "Nothing was done: {placeholder} only stands for a secret value, and must not take \
             its place. Edit the text around it without quoting it, or let a program load the \
             value from its file. To see a secret file, use read, which asks the user."
        );
    }
    Ok(())
}

pub fn mask_report(mask: &Mask, report: &mut WorkReport) {
    for text in report.error.iter_mut().chain(&mut report.notes) {
        mask.apply(text);
    }
    if let Some(result) = &mut report.result {
        result.mask(mask);
    }
}
