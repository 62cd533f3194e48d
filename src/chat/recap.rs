//! The messages that Notion has missed, as text of a bounded size.

use super::host_message::{HostMessage, HostPart, ReplyFault};
use super::instructions::subagent_called_for;
use crate::secrets::Mask;

/// For what was said, and as much again for what tools gave, so that neither crowds the other out.
pub const RECAP_KIB: usize = 64;
/// For one text, or one tool's input or output.
const PIECE_BYTES: usize = 32 << 10;
/// With less room than this, a piece is left out and not cut.
const USEFUL_BYTES: usize = 256;

pub struct Recap {
    pub text: String,
    pub is_cut: bool,
}

struct Writer<'a> {
    mask: &'a Mask,
    room_for_words: usize,
    room_for_output: usize,
    is_cut: bool,
}

impl Recap {
    /// The first message has the task or the summary, so it gets room first. Then the newest do.
    pub fn of(messages: &[&HostMessage], mask: &Mask) -> Self {
        let mut messages = messages.to_vec();
        messages.retain(|message| has_content(message));
        let room = RECAP_KIB << 10;
        let mut writer =
            Writer { mask, room_for_words: room, room_for_output: room, is_cut: false };
        let Some((first, rest)) = messages.split_first() else {
            return Self { text: String::new(), is_cut: false };
        };
        let mut entries = Vec::from_iter(writer.entry(first));
        let newest_first: Vec<_> =
            rest.iter().rev().map_while(|message| writer.entry(message)).collect();
        let left_out = messages.len() - entries.len() - newest_first.len();
        if left_out > 0 {
            entries.push(format!("[{left_out} messages are left out here]"));
        }
        entries.extend(newest_first.into_iter().rev());
        Self { text: entries.join("\n\n"), is_cut: writer.is_cut || left_out > 0 }
    }
}

impl Writer<'_> {
    /// `None` once there is no room.
    fn entry(&mut self, message: &HostMessage) -> Option<String> {
        if message.parts.is_none() || self.room_for_words < USEFUL_BYTES {
            return None;
        }
        let tag = match message {
            HostMessage { is_summary: true, .. } => "summary",
            HostMessage { reply_to: Some(_), .. } => "assistant",
            HostMessage { reply_to: None, .. } => "user",
        };
        // Last to first, since the end of a reply matters most.
        let mut lines = vec![format!("</{tag}>")];
        if message.fault == Some(ReplyFault::Stopped) {
            lines.push("[The user stopped this reply]".into());
        }
        for part in message.parts().iter().rev().filter(|part| is_shown(message, part)) {
            if self.room_for_words < USEFUL_BYTES {
                self.is_cut = true;
                lines.push("[The start of this message is left out]".into());
                break;
            }
            lines.extend(self.part(part));
        }
        lines.push(format!("<{tag}>"));
        self.room_for_words = self.room_for_words.saturating_sub(2 * "</assistant>\n".len());
        lines.reverse();
        Some(lines.join("\n"))
    }

    fn part(&mut self, part: &HostPart) -> Option<String> {
        Some(match part {
            HostPart::Text { text, .. } => self.words(text),
            HostPart::File(file) => self.words(&format!("[Attached: {}]", file.name())),
            HostPart::Tool { tool, input, output } => {
                let heading = self.words(&format!("[Ran {tool}]"));
                let output = self.tool_text(output);
                format!("{heading} {}\n{output}", self.tool_text(input))
            }
            HostPart::Other => return None,
        })
    }

    fn words(&mut self, text: &str) -> String {
        let shown = self.shorten(text, PIECE_BYTES.min(self.room_for_words));
        self.room_for_words = self.room_for_words.saturating_sub(shown.len() + 1);
        shown
    }

    /// Once the tools' room is used up, a few words of each take that of what was said.
    fn tool_text(&mut self, text: &str) -> String {
        let shown = self.shorten(text, self.room_for_output.clamp(USEFUL_BYTES / 2, PIECE_BYTES));
        let spilled = shown.len().saturating_sub(self.room_for_output);
        self.room_for_output -= shown.len() - spilled;
        self.room_for_words = self.room_for_words.saturating_sub(spilled + 1);
        shown
    }

    /// Keeps both ends. Secrets go first: a cut through one would leave a piece that no longer
    /// matches.
    fn shorten(&mut self, text: &str, limit: usize) -> String {
        let text = self.mask.text(text.trim_end());
        if text.len() <= limit {
            return text.into_owned();
        }
        self.is_cut = true;
        let half = limit.saturating_sub(USEFUL_BYTES / 4) / 2;
        let start = &text[..text.floor_char_boundary(half)];
        let end = &text[text.ceil_char_boundary(text.len() - half)..];
        format!("{start}[… {} bytes left out …]{end}", text.len() - start.len() - end.len())
    }
}

/// The text of a failed reply is mostly our own account of the failure. Its tools did run.
fn is_shown(message: &HostMessage, part: &HostPart) -> bool {
    match part {
        HostPart::Text { text, ignored, .. } => {
            let is_order = subagent_called_for(text).is_some();
            !ignored && !is_order && message.fault != Some(ReplyFault::Failed)
        }
        HostPart::File(_) | HostPart::Tool { .. } => true,
        HostPart::Other => false,
    }
}

fn has_content(message: &HostMessage) -> bool {
    message.parts.is_none()
        || message.fault == Some(ReplyFault::Stopped)
        || message.parts().iter().any(|part| is_shown(message, part))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(48))]

        /// Each message has a text and a tool's output, of these many characters.
        #[test]
        fn a_recap_is_bounded_keeps_both_ends_and_admits_a_cut(
            sizes in prop::collection::vec((0..16_u32, 0..16_u32), 1..60),
        ) {
            let message = |(number, &(said, given)): (usize, &(u32, u32))| {
                let text = format!("start{number}.{}", "é".repeat(1 << said));
                let output = "語".repeat(1 << given);
                let parts = vec![
                    HostPart::Text { text, ignored: false, synthetic: false },
                    HostPart::Tool { tool: "bash".into(), input: "{}".into(), output },
                ];
                HostMessage { parts: Some(parts), ..HostMessage::default() }
            };
            let messages: Vec<_> = sizes.iter().enumerate().map(message).collect();
            let Recap { text, is_cut } = Recap::of(&Vec::from_iter(&messages), &Mask::default());
            prop_assert!(text.len() <= 2 * (RECAP_KIB << 10) + 2 * USEFUL_BYTES);
            let last = format!("start{}.", sizes.len() - 1);
            prop_assert!(text.contains("start0.") && text.contains(&last));
            prop_assert_eq!(is_cut, text.contains("left out"));
        }
    }
}
