//! Which files Notion takes, checked before anything is uploaded.

use reqwest::multipart::Part;

use crate::chat::{AttachedFile, Failure};

const MAX_FILES: usize = 100;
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
    ) -> Result<Vec<Self>, Failure> {
        attachments
            .into_iter()
            .enumerate()
            .map(|(index, attachment)| Self::check(index, attachment))
            .collect()
    }

    fn check(index: usize, attachment: &'a AttachedFile) -> Result<Self, Failure> {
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
            Some(_) if index >= MAX_FILES => format!("a message takes at most {MAX_FILES} files"),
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

    pub fn failed(&self, reason: impl Into<String>) -> Failure {
        Failure::Attachment { name: self.attachment.name.clone(), reason: reason.into() }
    }
}
