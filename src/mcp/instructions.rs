//! Adds the root's instructions to the first result of a thread that has not asked for its brief.

use std::path::PathBuf;
use std::sync::Arc;

use rmcp::model::{CallToolResult, ContentBlock};

use super::recipient::Recipient;
use crate::brief::BRIEF_BYTES;
use crate::scope::Scope;
use crate::thread::{Job, Thread};

pub struct OwedInstructions {
    file: PathBuf,
    text: String,
}

impl OwedInstructions {
    /// If there are any, their room is taken out of the recipient's page.
    pub async fn find(thread: &Thread, recipient: &mut Recipient) -> Option<Self> {
        let found = thread.owed_instructions().await?;
        let text = format!("\n\n{}", found.within(BRIEF_BYTES.min(recipient.page_bytes / 5)));
        recipient.set_aside(&text);
        Some(Self { file: found.path, text })
    }

    /// Of calls that end at once, only the first carries them. A call that read them needs none.
    pub fn add_to(self, reply: &mut CallToolResult, thread: &Thread, scope: &Scope) {
        let header = format!("<path>{}</path>", self.file.display());
        let has_read_them = |job: &Arc<Job>| {
            let output = job.view().result.map(|result| result.output.clone()).unwrap_or_default();
            output.starts_with(&header)
                && output.contains("\n1: ")
                && output.contains("(End of file")
        };
        if !thread.instructed.mark() || thread.jobs(scope).iter().any(has_read_them) {
            return;
        }
        if let Some(ContentBlock::Text(first)) = reply.content.first_mut() {
            first.text = first.text.trim_end_matches('\n').to_owned() + &self.text;
        }
        if let Some(structured) = &mut reply.structured_content {
            structured["instructions"] = self.text.trim_start().into();
        }
    }
}
