//! What a tool gives back, in upstream's shape.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::secrets::Mask;

#[derive(Debug, Serialize, Deserialize)]
pub struct ToolResult {
    pub title: String,
    pub output: String,
    pub metadata: Value,
    #[serde(default, skip_serializing)]
    pub attachments: Vec<Attachment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process_id: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Attachment {
    pub mime: String,
    /// A base64 data URL.
    pub url: String,
}

impl ToolResult {
    pub fn new(title: String, output: String, metadata: Value) -> Self {
        Self { title, output, metadata, attachments: Vec::new(), process_id: None }
    }

    pub fn mask(&mut self, mask: &Mask) {
        mask.apply(&mut self.title);
        mask.apply(&mut self.output);
        mask.apply_within(&mut self.metadata);
    }
}
