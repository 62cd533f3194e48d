//! A session's messages, as the plugin forwards them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use super::{AttachedFile, Failure};

/// How much of a message is kept to name it by.
const OPENING_CHARACTERS: usize = 60;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostMessage {
    pub id: String,
    /// The user's message that this one answers. The user's own have none.
    pub reply_to: Option<String>,
    /// What `/compact` left in place of the messages before it.
    pub is_summary: bool,
    pub fault: Option<ReplyFault>,
    /// `None` for an old message that did not fit the request.
    pub parts: Option<Vec<HostPart>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReplyFault {
    Stopped,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum HostPart {
    Text {
        text: String,
        #[serde(default)]
        ignored: bool,
        /// The host wrote it, and not the user.
        #[serde(default)]
        synthetic: bool,
    },
    File(HostFile),
    Tool {
        tool: String,
        /// As JSON.
        input: String,
        output: String,
    },
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostFile {
    mime: String,
    filename: Option<String>,
    /// An old message's file comes without it.
    url: Option<String>,
}

impl HostMessage {
    pub fn is_users(&self) -> bool {
        self.reply_to.is_none()
    }

    pub fn parts(&self) -> &[HostPart] {
        self.parts.as_deref().unwrap_or_default()
    }

    /// Those whose contents the host has not already put into text parts.
    pub fn files(&self) -> impl Iterator<Item = &HostFile> {
        self.parts().iter().filter_map(|part| match part {
            HostPart::File(file) if !file.is_inlined() => Some(file),
            _ => None,
        })
    }

    /// The first words, on one line.
    pub fn opening(&self) -> String {
        let texts = self.parts().iter().filter_map(|part| match part {
            HostPart::Text { text, ignored: false, synthetic } => Some((synthetic, text)),
            _ => None,
        });
        let text = texts.min_by_key(|(synthetic, _)| **synthetic).map_or("", |(_, text)| text);
        let start: String = text.trim().chars().take(OPENING_CHARACTERS).collect();
        start.replace(char::is_control, " ")
    }
}

impl HostFile {
    pub fn name(&self) -> &str {
        self.filename.as_deref().unwrap_or("attachment")
    }

    fn is_inlined(&self) -> bool {
        matches!(self.mime.as_str(), "text/plain" | "application/x-directory")
    }

    pub fn decode(&self) -> Result<AttachedFile, Failure> {
        let name = self.name().to_owned();
        let data = self.url.as_deref().and_then(|url| url.strip_prefix("data:"));
        let encoded = data.and_then(|rest| rest.split_once(";base64,"));
        match encoded.and_then(|(_, encoded)| STANDARD.decode(encoded).ok()) {
            Some(bytes) => {
                Ok(AttachedFile { name, media_type: self.mime.clone(), bytes: bytes.into() })
            }
            None => Err(Failure::Attachment {
                name,
                reason: "OpenCode gave a link to it, and not its contents".into(),
            }),
        }
    }
}
