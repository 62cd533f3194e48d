//! What crosses a worker's channel. `adapter/worker/protocol.ts` is the other side.
//!
//! A frame is its length, the length of its JSON, the JSON, then any file contents. Lengths are big-endian `u32`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

use crate::config::Rules;
use crate::history::ChangeLimits;

pub const VERSION: u32 = 1;

/// Above the largest change and the largest attachment, and checked before anything is allocated.
const MAX_FRAME_BYTES: usize = 64 << 20;

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum ToWorker<'a> {
    Start {
        version: u32,
        settings: &'a WorkerSettings<'a>,
    },
    Call {
        job: &'a str,
        tool: &'a str,
        input: &'a Map<String, Value>,
    },
    Cancel {
        job: &'a str,
    },
    Answer {
        job: &'a str,
        value: Value,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkerSettings<'a> {
    pub root: &'a Path,
    pub files: Areas<'a>,
    pub private: &'a [PathBuf],
    pub commands: Vec<String>,
    pub sandboxed: bool,
    pub network: bool,
    pub rules: [&'a Rules; 2],
    pub lsp: &'a Value,
    pub formatter: &'a Value,
    pub ripgrep: &'a Path,
    pub own_ports: &'a [u16],
    pub user_agent: &'a str,
    pub reply_bytes: usize,
    pub attachment_bytes: usize,
    pub change_limits: ChangeLimits,
}

#[derive(Debug, Serialize)]
pub struct Areas<'a> {
    pub read: &'a [PathBuf],
    pub write: &'a [PathBuf],
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum FromWorker {
    Ready { version: u32, bun: String },
    Progress { job: String, output: String },
    Request { job: String, request: Request },
    Done(Done),
    Processes { processes: Vec<Process> },
}

#[derive(Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Request {
    Ask { permission: String, patterns: Vec<String>, metadata: Value },
    Commit(Commit),
    Formatted { paths: Vec<PathBuf> },
    Command,
    Decode { charset: String },
}

#[derive(Debug, Deserialize)]
pub struct Commit {
    pub files: Vec<ChangedFile>,
    pub patterns: Vec<String>,
    /// Whether the rules want someone asked.
    pub ask: bool,
    /// Whether the new content was made without regard to the old.
    pub overwrite: bool,
}

#[derive(Debug, Deserialize)]
pub struct ChangedFile {
    pub path: PathBuf,
    pub base: Option<String>,
    /// How many of the frame's contents are this file's. `None` deletes it.
    pub length: Option<usize>,
    pub mode: Option<u32>,
    pub moved_from: Option<PathBuf>,
}

#[derive(Debug, Default, Deserialize)]
pub struct Done {
    pub job: String,
    pub result: Option<ToolResult>,
    pub error: Option<String>,
    pub notes: Vec<String>,
    pub seen: Option<Seen>,
}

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

#[derive(Debug, Deserialize)]
pub struct Seen {
    pub path: PathBuf,
    pub version: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub process_id: String,
    pub command: String,
    pub running: bool,
}

#[derive(Debug)]
pub struct Frame {
    pub message: FromWorker,
    pub json_bytes: usize,
    pub contents: Bytes,
}

#[derive(Debug)]
pub struct FrameDecoder(LengthDelimitedCodec);

impl Default for FrameDecoder {
    fn default() -> Self {
        Self(LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_codec())
    }
}

impl Decoder for FrameDecoder {
    type Item = Frame;
    type Error = anyhow::Error;

    fn decode(&mut self, source: &mut BytesMut) -> Result<Option<Frame>> {
        let Some(mut frame) = self.0.decode(source)? else { return Ok(None) };
        if frame.len() > 1 << 20 {
            // Or the buffer would stay this large for as long as the worker lives.
            *source = BytesMut::from(&source[..]);
        }
        let json_bytes = frame.try_get_u32().context("a frame has no header")? as usize;
        ensure!(json_bytes <= frame.len(), "a frame is shorter than its header says");
        let message = serde_json::from_slice(&frame.split_to(json_bytes))
            .context("a frame holds no message")?;
        Ok(Some(Frame { message, json_bytes, contents: frame.freeze() }))
    }
}

impl ToWorker<'_> {
    pub fn encode(&self) -> Result<Vec<u8>> {
        let mut frame = vec![0; 8];
        serde_json::to_writer(&mut frame, self)?;
        let json_bytes = u32::try_from(frame.len() - 8)?;
        let mut header = &mut frame[..8];
        header.put_u32(json_bytes + 4);
        header.put_u32(json_bytes);
        Ok(frame)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn progress(output: &str, contents: &[u8]) -> Vec<u8> {
        let json =
            serde_json::json!({"type": "progress", "job": "j", "output": output}).to_string();
        let lengths = [4 + json.len() + contents.len(), json.len()]
            .map(|length| (length as u32).to_be_bytes());
        [&lengths.concat(), json.as_bytes(), contents].concat()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn frames_survive_any_split(sent in prop::collection::vec((".*", any::<Vec<u8>>()), 0..5), step in 1..40_usize) {
            let bytes: Vec<u8> = sent.iter().flat_map(|(output, contents)| progress(output, contents)).collect();
            let (mut decoder, mut buffer, mut received) = (FrameDecoder::default(), BytesMut::new(), Vec::new());
            for piece in bytes.chunks(step) {
                buffer.extend_from_slice(piece);
                while let Some(frame) = decoder.decode(&mut buffer).unwrap() {
                    let FromWorker::Progress { output, .. } = frame.message else { panic!("another message") };
                    received.push((output, frame.contents.to_vec()));
                }
            }
            prop_assert_eq!(received, sent);
        }

        #[test]
        fn garbage_is_no_message_and_no_large_buffer(bytes in any::<Vec<u8>>()) {
            let mut buffer = BytesMut::from(&bytes[..]);
            prop_assert!(!matches!(FrameDecoder::default().decode(&mut buffer), Ok(Some(_))));
            prop_assert!(buffer.capacity() <= 2 * MAX_FRAME_BYTES);
        }
    }
}
