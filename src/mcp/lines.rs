//! Cuts standard input into lines of bounded size.

use std::io;

use bytes::{Buf, BytesMut};
use serde_json::Value;
use tokio_util::codec::Decoder;

/// Clients put the id near one end of a request, so both ends of an oversized one are kept.
const END_BYTES: usize = 256;

#[derive(Debug, PartialEq)]
pub enum Line {
    Whole(BytesMut),
    Oversized { id: Value },
}

pub struct Lines {
    pub limit: usize,
    searched: usize,
    /// The start of the line that is being thrown away.
    discarded_start: Option<Vec<u8>>,
}

impl Lines {
    pub fn new(limit: usize) -> Self {
        Self { limit, searched: 0, discarded_start: None }
    }
}

impl Decoder for Lines {
    type Item = Line;
    type Error = io::Error;

    fn decode(&mut self, source: &mut BytesMut) -> io::Result<Option<Line>> {
        let end =
            memchr::memchr(b'\n', &source[self.searched..]).map(|offset| self.searched + offset);
        if end.unwrap_or(source.len()) > self.limit && self.discarded_start.is_none() {
            self.discarded_start = Some(source[..END_BYTES].to_vec());
        }
        let Some(end) = end else {
            if self.discarded_start.is_some() {
                source.advance(source.len().saturating_sub(END_BYTES));
            }
            self.searched = source.len();
            return Ok(None);
        };
        self.searched = 0;
        let line = source.split_to(end + 1);
        if line.len() > 1 << 20 {
            // Or the buffer would stay this large for good.
            *source = BytesMut::from(&source[..]);
        }
        Ok(Some(match self.discarded_start.take() {
            Some(start) => Line::Oversized {
                id: find_id(&start, &line[line.len().saturating_sub(END_BYTES)..]),
            },
            None => Line::Whole(line),
        }))
    }

    fn decode_eof(&mut self, source: &mut BytesMut) -> io::Result<Option<Line>> {
        if !source.is_empty() && !source.ends_with(b"\n") {
            source.extend_from_slice(b"\n");
        }
        self.decode(source)
    }
}

/// The id of a request that cannot be parsed.
pub fn id_of(line: &[u8]) -> Value {
    let start = &line[..line.len().min(END_BYTES)];
    let end = &line[line.len().saturating_sub(END_BYTES)..];
    find_id(start, end)
}

/// The id before the request's first nested object, or else the last one after its last.
fn find_id(start: &[u8], end: &[u8]) -> Value {
    let start = String::from_utf8_lossy(start);
    let end = String::from_utf8_lossy(end);
    [start.split('{').nth(1), end.rsplit('}').nth(1)]
        .into_iter()
        .filter_map(|fields| {
            let value = fields?.split_once("\"id\"")?.1.trim_start().strip_prefix(':')?;
            serde_json::Deserializer::from_str(value).into_iter().next()?.ok()
        })
        .next()
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const AWKWARD: &[u8] = b"{}\"id:\\ 1\r\0\xff\xc3";

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn any_bytes_give_one_item_for_each_line(
            sent in prop::collection::vec(
                prop::collection::vec(prop::sample::select(AWKWARD), 1..900),
                1..6,
            ),
            step in 1..700_usize,
        ) {
            let mut lines = Lines::new(300);
            let mut buffer = BytesMut::new();
            let mut received = Vec::new();
            for piece in sent.join(&b'\n').chunks(step) {
                buffer.extend_from_slice(piece);
                received.extend(std::iter::from_fn(|| lines.decode(&mut buffer).unwrap()));
                prop_assert!(buffer.len() <= 300);
            }
            received.extend(std::iter::from_fn(|| lines.decode_eof(&mut buffer).unwrap()));
            prop_assert_eq!(received.len(), sent.len());
            for (line, sent) in received.iter().zip(&sent) {
                let whole = Line::Whole([sent, &b"\n"[..]].concat()[..].into());
                prop_assert_eq!(*line == whole, sent.len() <= 300);
                prop_assert_eq!(matches!(line, Line::Oversized { .. }), sent.len() > 300);
            }
        }

        #[test]
        fn each_line_is_whole_or_refused_by_its_id(
            requests in prop::collection::vec((0..2000_usize, any::<bool>()), 0..6),
            step in 1..700_usize,
        ) {
            let line = |(id, &(size, id_first)): (usize, &(usize, bool))| {
                let params = format!(r#""params":{{"id":-1,"text":"{}"}}"#, "x".repeat(size));
                if id_first {
                    format!("{{\"id\":{id},{params}}}\n")
                } else {
                    format!("{{{params},\"id\": {id}}}\n")
                }
            };
            let sent: Vec<_> = requests.iter().enumerate().map(line).collect();
            let mut lines = Lines::new(1000);
            let mut buffer = BytesMut::new();
            let mut received = Vec::new();
            for piece in sent.concat().as_bytes().chunks(step) {
                buffer.extend_from_slice(piece);
                received.extend(std::iter::from_fn(|| lines.decode(&mut buffer).unwrap()));
                prop_assert!(buffer.len() <= 1000);
            }
            let expected = sent.iter().enumerate().map(|(id, line)| match line.len() {
                ..=1001 => Line::Whole(line.as_bytes().into()),
                _ => Line::Oversized { id: id.into() },
            });
            prop_assert_eq!(received, expected.collect::<Vec<_>>());
        }
    }
}
