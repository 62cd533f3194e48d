//! The one framing of messages between the daemon and its children.
//!
//! A frame is its length, the length of its JSON, the JSON, then any bytes that go with the
//! message. Lengths are big-endian `u32`. `adapter/worker/channel.ts` is the worker's side.

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

/// Above the largest change and the largest attachment, and checked before anything is allocated.
const MAX_FRAME_BYTES: usize = 64 << 20;
const HEADER_BYTES: usize = 8;
/// After a larger frame the buffer is let go, or it would stay that large for good.
const KEPT_BUFFER_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct Frame {
    pub json: Bytes,
    pub contents: Bytes,
}

#[derive(Debug)]
pub struct FrameDecoder(LengthDelimitedCodec);

pub fn encode(message: &impl Serialize, contents: &[u8]) -> Result<Vec<u8>> {
    let mut frame = vec![0; HEADER_BYTES];
    serde_json::to_writer(&mut frame, message)?;
    let json_bytes = u32::try_from(frame.len() - HEADER_BYTES)?;
    frame.extend_from_slice(contents);
    let frame_bytes = u32::try_from(frame.len() - size_of::<u32>())?;
    let mut header = &mut frame[..HEADER_BYTES];
    header.put_u32(frame_bytes);
    header.put_u32(json_bytes);
    Ok(frame)
}

impl Frame {
    pub fn message<Message: DeserializeOwned>(&self) -> Result<Message> {
        serde_json::from_slice(&self.json).context("a frame holds no message")
    }
}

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
        if frame.len() > KEPT_BUFFER_BYTES {
            *source = BytesMut::from(&source[..]);
        }
        let json_bytes = frame.try_get_u32().context("a frame has no header")? as usize;
        ensure!(json_bytes <= frame.len(), "a frame is shorter than its header says");
        let json = frame.split_to(json_bytes).freeze();
        Ok(Some(Frame { json, contents: frame.freeze() }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn frames_survive_any_split(
            sent in prop::collection::vec((".*", any::<Vec<u8>>()), 0..5),
            step in 1..40_usize,
        ) {
            let frames = sent.iter().flat_map(|(text, contents)| encode(text, contents).unwrap());
            let bytes: Vec<u8> = frames.collect();
            let mut decoder = FrameDecoder::default();
            let mut buffer = BytesMut::new();
            let mut received = Vec::new();
            for piece in bytes.chunks(step) {
                buffer.extend_from_slice(piece);
                while let Some(frame) = decoder.decode(&mut buffer).unwrap() {
                    received.push((frame.message::<String>().unwrap(), frame.contents.to_vec()));
                }
            }
            prop_assert_eq!(received, sent);
        }

        #[test]
        fn damaged_frames_give_only_bytes_that_were_sent(
            sent in prop::collection::vec((".{0,9}", any::<[u8; 5]>()), 1..5),
            damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
            step in 1..40_usize,
        ) {
            let frames = sent.iter().flat_map(|(text, contents)| encode(text, contents).unwrap());
            let mut bytes: Vec<u8> = frames.collect();
            for (index, byte) in damage {
                *index.get_mut(&mut bytes) = byte;
            }
            let mut decoder = FrameDecoder::default();
            let mut buffer = BytesMut::new();
            let mut again = Vec::new();
            'stream: for piece in bytes.chunks(step) {
                buffer.extend_from_slice(piece);
                while let Some(outcome) = decoder.decode(&mut buffer).transpose() {
                    let Ok(Frame { json, contents }) = outcome else { break 'stream };
                    again.put_u32((4 + json.len() + contents.len()) as u32);
                    again.put_u32(json.len() as u32);
                    again.extend(json.into_iter().chain(contents));
                }
            }
            prop_assert!(bytes.starts_with(&again));
            prop_assert!(buffer.capacity() <= 2 * MAX_FRAME_BYTES);
        }

        #[test]
        fn garbage_is_no_frame_and_no_large_buffer(bytes in any::<Vec<u8>>()) {
            let mut buffer = BytesMut::from(&bytes[..]);
            prop_assert!(!matches!(FrameDecoder::default().decode(&mut buffer), Ok(Some(_))));
            prop_assert!(buffer.capacity() <= 2 * MAX_FRAME_BYTES);
        }
    }
}
