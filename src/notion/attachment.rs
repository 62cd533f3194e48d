//! Which files Notion takes, checked before anything is uploaded.

use reqwest::multipart::Part;

use crate::chat::{AttachedFile, Failure};

const OVERFLOW_NAME: &str = "message.txt";
const OVERFLOW_NOTE: &str = "\n\n[The middle of this message is left out here. Read all of it in \
    the attached message.txt before you act.]\n\n";
/// Notion refuses a file whose extension does not fit its type.
const TYPES: [(&str, &str); 9] = [
    ("image/png", "png"),
    ("image/jpeg", "jpg"),
    ("image/gif", "gif"),
    ("image/webp", "webp"),
    ("image/heic", "heic"),
    ("application/pdf", "pdf"),
    ("text/csv", "csv"),
    ("text/markdown", "md"),
    ("text/plain", "txt"),
];

pub struct Upload<'a> {
    pub attachment: &'a AttachedFile,
    pub media_type: &'static str,
    /// Our own name for the stored file, since the user's may lack the extension.
    pub stored_name: String,
}

impl<'a> Upload<'a> {
    pub fn check_all(
        attachments: impl IntoIterator<Item = &'a AttachedFile>,
        max_files: usize,
    ) -> Result<Vec<Self>, Failure> {
        attachments
            .into_iter()
            .enumerate()
            .map(|(index, attachment)| Self::check(index, attachment, max_files))
            .collect()
    }

    fn check(
        index: usize,
        attachment: &'a AttachedFile,
        max_files: usize,
    ) -> Result<Self, Failure> {
        let essence = attachment.media_type.split(';').next().unwrap_or_default().trim();
        let reason = match TYPES
            .iter()
            .find(|(media_type, _)| media_type.eq_ignore_ascii_case(essence))
        {
            None => format!(
                "Notion takes PNG, JPEG, GIF, WebP, HEIC, PDF and text files, and this is \
                 `{essence}`"
            ),
            Some(_) if attachment.bytes.is_empty() => "it is empty".into(),
            Some(_) if index >= max_files => format!("a message takes at most {max_files} files"),
            Some((media_type, extension)) => {
                return Ok(Self {
                    attachment,
                    media_type,
                    stored_name: format!("{}.{extension}", super::new_id()),
                });
            }
        };
        Err(Failure::Attachment { name: attachment.name.clone(), reason })
    }

    pub fn part(&self) -> Part {
        let bytes = &self.attachment.bytes;
        let part = Part::stream_with_length(bytes.clone(), bytes.len() as u64)
            .file_name(self.stored_name.clone());
        part.mime_str(self.media_type).expect("every entry of TYPES is a media type")
    }

    /// Blames the file if Notion has refused a request about it, so that a turn can go without it.
    pub fn blame(&self, failure: Failure) -> Failure {
        match failure {
            Failure::Rejected { status: 400 | 413 | 415 | 422, detail } => {
                self.failed(format!("Notion refused it ({detail})"))
            }
            other => other,
        }
    }

    pub fn failed(&self, reason: impl Into<String>) -> Failure {
        Failure::Attachment { name: self.attachment.name.clone(), reason: reason.into() }
    }
}

/// A message of over `max_units` UTF-16 units travels whole as a file. Its text keeps the start,
/// which has the turn's ids, and the end, which has the user's words.
pub fn fit(text: &str, max_units: usize) -> (String, Option<AttachedFile>) {
    if text.encode_utf16().nth(max_units).is_none() {
        return (text.into(), None);
    }
    // No character has more UTF-16 units than bytes.
    let half = (max_units - OVERFLOW_NOTE.len()) / 2;
    let start = &text[..text.floor_char_boundary(half)];
    let end = &text[text.ceil_char_boundary(text.len() - half)..];
    let file = AttachedFile {
        name: OVERFLOW_NAME.into(),
        media_type: "text/plain".into(),
        bytes: text.to_owned().into(),
    };
    (format!("{start}{OVERFLOW_NOTE}{end}"), Some(file))
}
