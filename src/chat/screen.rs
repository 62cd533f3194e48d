//! What the host is shown of a turn, and the channel that takes it there.

use bytes::Bytes;
use serde_json::Value;
use tokio::sync::mpsc;

use super::Usage;
use super::parts::Parts;

pub struct ChatView {
    pub parts: Parts,
    pub usage: Usage,
    lines: mpsc::Sender<Bytes>,
}

impl ChatView {
    pub fn new(lines: mpsc::Sender<Bytes>) -> Self {
        Self { parts: Parts::default(), usage: Usage::default(), lines }
    }

    pub async fn flush(&mut self) {
        let parts = self.parts.take();
        write(&self.lines, parts).await;
    }

    pub async fn finish(self, failure: Option<&str>) {
        let parts = self.parts.finish(self.usage, failure);
        write(&self.lines, parts).await;
    }
}

async fn write(lines: &mpsc::Sender<Bytes>, parts: Vec<Value>) {
    if !parts.is_empty() {
        let text: String = parts.iter().map(|part| format!("{part}\n")).collect();
        // A host that has left is noticed through the turn's token.
        let _ = lines.send(text.into()).await;
    }
}
