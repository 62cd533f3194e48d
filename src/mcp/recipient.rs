//! What form a call's reply takes, and how much of it the caller can be shown.

use std::path::PathBuf;
use std::sync::Arc;

use super::chat_client::ChatClient;
use crate::config::{Replies, Settings};
use crate::thread::JobView;
use crate::tools::budget::{ENVELOPE_BYTES, fit_result, size};
use crate::tools::{Kind, Page, ToolResult};

#[derive(Clone, Debug)]
pub struct Recipient {
    /// Whether it gets `structuredContent`, and upstream's output word for word.
    pub is_program: bool,
    /// The reply budget, or less if the client would cut a reply of that size.
    pub page_bytes: usize,
    pub page_lines: Option<usize>,
    /// What a job's result has been cut to already.
    reply_bytes: usize,
    /// The project's, once the call's thread is known.
    pub root: Option<PathBuf>,
}

impl Recipient {
    pub fn new(settings: &Settings, client: Option<ChatClient>) -> Self {
        let reply_bytes = settings.limits.reply_bytes;
        Self {
            is_program: match settings.replies {
                Replies::Auto => client.is_none(),
                Replies::Text => false,
                Replies::Structured => true,
            },
            page_bytes: reply_bytes.min(client.map_or(usize::MAX, ChatClient::page_bytes)),
            page_lines: client.and_then(ChatClient::page_lines),
            reply_bytes,
            root: None,
        }
    }

    pub fn page(&self) -> Page {
        Page { bytes: self.page_bytes, lines: self.page_lines }
    }

    /// Leaves room for a text that will be added to the reply.
    pub fn set_aside(&mut self, text: &str) {
        self.page_bytes = self.page_bytes.saturating_sub(size(&text));
        let taken = text.lines().count();
        self.page_lines = self.page_lines.map(|lines| lines.saturating_sub(taken).max(1));
    }

    /// The job with its result as this caller is shown it: lean, and cut by us, who can say how to
    /// go on, before the client cuts it.
    pub fn adapt(&self, mut view: JobView) -> JobView {
        let Some(result) = &view.result else { return view };
        let lean = if self.is_program { None } else { self.lean(view.tool.kind, &result.output) };
        let output = lean.as_ref().unwrap_or(&result.output);
        let room = self.room_for(output, size(&(&view.notes, &view.error)));
        if lean.is_none() && room.is_none() {
            return view;
        }
        let output = lean.unwrap_or_else(|| result.output.clone());
        let mut adapted = ToolResult::new(result.title.clone(), output, result.metadata.clone());
        adapted.process_id = result.process_id.clone();
        if let Some(room) = room {
            fit_result(view.tool, &mut adapted, room);
        }
        view.result = Some(Arc::new(adapted));
        view
    }

    /// The budget to cut a result to. `None` if the job's own cut is enough.
    fn room_for(&self, output: &str, other_bytes: usize) -> Option<usize> {
        let by_bytes = (self.page_bytes < self.reply_bytes)
            .then(|| self.page_bytes.saturating_sub(other_bytes));
        let by_lines = self.page_lines.and_then(|lines| {
            let (head_end, _) = output.match_indices('\n').nth(lines)?;
            let (tail_start, _) = output.rmatch_indices('\n').nth(lines)?;
            Some(ENVELOPE_BYTES + size(&&output[..head_end]).min(size(&&output[tail_start..])))
        });
        let room = by_bytes.into_iter().chain(by_lines).min()?;
        Some(room.max(ENVELOPE_BYTES * 3 / 2))
    }

    /// The output without what the model knows already: the file that it asked for, and the root.
    fn lean(&self, kind: Kind, output: &str) -> Option<String> {
        match kind {
            Kind::Read => without_tags(output, "file", "content")
                .or_else(|| without_tags(output, "directory", "entries")),
            Kind::Search => {
                let root = format!("{}/", self.root.as_ref()?.to_str()?);
                let lines = output.split_inclusive('\n');
                Some(lines.map(|line| line.strip_prefix(&root).unwrap_or(line)).collect())
            }
            _ => None,
        }
    }
}

fn without_tags(output: &str, kind: &str, tag: &str) -> Option<String> {
    let (path, rest) = output.split_once(&format!("</path>\n<type>{kind}</type>\n<{tag}>\n"))?;
    let is_header = path.starts_with("<path>") && !path.contains('\n');
    is_header.then(|| rest.replacen(&format!("\n</{tag}>"), "", 1))
}
