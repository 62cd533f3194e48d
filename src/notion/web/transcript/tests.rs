//! The streams in `tests/notion/fixtures` are composed from documented shapes. They are not
//! recordings.

use std::path::Path;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::notion::http::{LINE_TOO_LONG, MAX_LINE_BYTES, lines};

fn split_lines(chunks: Vec<Bytes>) -> Vec<Result<Bytes, Failure>> {
    lines(stream::iter(chunks).map(Ok::<_, ()>)).collect().now_or_never().unwrap()
}

fn transcript() -> Transcript {
    Transcript::new(&WebTurn::first("space", Selection::default(), false))
}

fn expected_counters(expected: &Value) -> Option<Counters> {
    let count = |name: &str| expected[name].as_u64();
    expected.is_object().then(|| Counters {
        input: count("inputTokens").unwrap(),
        output: count("outputTokens").unwrap(),
        cache_read: count("cachedTokensRead"),
        cache_write: count("cachedTokensCreated"),
    })
}

fn check(path: &Path, chunk_sizes: &[usize]) {
    let expected: Value =
        serde_json::from_slice(&fs_err::read(path.with_extension("expected.json")).unwrap())
            .unwrap();
    let mut body = Bytes::from(fs_err::read(path).unwrap());
    let mut chunks = Vec::new();
    while !body.is_empty() {
        chunks.push(body.split_to(chunk_sizes[chunks.len() % chunk_sizes.len()].min(body.len())));
    }
    let mut transcript = transcript();
    transcript.thread_id = expected["request"]["threadId"].text().into();
    transcript.trace_id = expected["request"]["traceId"].text().into();
    let mut blocks = BTreeMap::<_, String>::new();
    let mut snapshots = Vec::new();
    let mut text = String::new();
    let mut model = None;
    for line in split_lines(chunks) {
        transcript.read_line(&line.unwrap()).unwrap();
        for update in transcript.take_updates() {
            match update {
                Update::Text(edit) => edit.apply(blocks.entry(edit.block).or_default()),
                Update::Model { ran, .. } => model = Some(ran),
                other => panic!("{other:?}"),
            }
        }
        let joined = blocks
            .values()
            .filter(|block| !block.is_empty())
            .cloned()
            .collect::<Vec<_>>()
            .join("\n\n");
        if joined != text {
            text = joined;
            snapshots.push(text.clone());
        }
    }
    let error = &expected["error"];
    let outcome = match expected["outcome"].text() {
        "completed" => Conclusion::Completed,
        "incomplete" => Conclusion::Incomplete,
        "needs_confirmation" => Conclusion::NeedsConfirmation,
        "quota" => {
            Conclusion::Quota { used: error["current"].as_u64().zip(error["total"].as_u64()) }
        }
        _ => Conclusion::Error {
            kind: error["subType"].text().into(),
            message: error["message"].text().into(),
        },
    };
    assert_eq!(transcript.outcome(), outcome, "{path:?}");
    assert_eq!(
        json!([text, snapshots, model, transcript.inferences().count()]),
        json!([
            expected["text"],
            expected["snapshots"],
            expected["model"],
            expected["inference_count"]
        ]),
        "{path:?}"
    );
    let usage = Usage {
        last: expected_counters(&expected["last_usage"]),
        total: expected_counters(&expected["turn_totals"]),
    };
    let mut usage = vec![Update::Usage(usage)];
    usage.extend(expected["last_usage"]["maxInputTokens"].as_u64().map(Update::ContextLimit));
    assert_eq!(transcript.usage_updates(), usage, "{path:?}");
    assert!(
        expected["never_visible"]
            .items()
            .iter()
            .all(|hidden| { snapshots.iter().all(|snapshot| !snapshot.contains(hidden.text())) })
    );
}

fn check_all(chunk_sizes: &[usize]) {
    let folder =
        fs_err::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/notion/fixtures")).unwrap();
    let streams: Vec<_> = folder
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().unwrap() == "ndjson")
        .collect();
    assert_eq!(streams.len(), 12);
    streams.iter().for_each(|path| check(path, chunk_sizes));
}

/// Streams one text through the patch dialect, and gives the edits.
fn edits_of(fragments: &[&str]) -> Vec<TextEdit> {
    let mut transcript = transcript();
    let step = json!({"id": "a", "type": INFERENCE, "value": [{"type": "text", "content": ""}]});
    let appends = fragments
        .iter()
        .map(|fragment| json!({"o": "x", "p": "/s/0/value/0/content", "v": fragment}));
    let finish = json!({"o": "a", "p": "/s/0/finishedAt", "v": 1});
    for operation in
        [json!({"o": "a", "p": "/s/-", "v": step})].into_iter().chain(appends).chain([finish])
    {
        transcript
            .read_line(json!({"type": "patch", "v": [operation]}).to_string().as_bytes())
            .unwrap();
    }
    let edits = transcript.take_updates().into_iter();
    edits
        .filter_map(|update| if let Update::Text(edit) = update { Some(edit) } else { None })
        .collect()
}

#[test]
fn every_stream_passes_whole_and_a_byte_at_a_time() {
    check_all(&[usize::MAX]);
    check_all(&[1]);
}

#[test]
fn a_long_reply_is_forwarded_once() {
    let edits = edits_of(&["a word "; 20_000]);
    assert_eq!(edits.iter().map(|edit| edit.append.len()).sum::<usize>(), 7 * 20_000);
}

#[test]
fn an_endless_line_is_refused() {
    assert_eq!(split_lines(vec![vec![b'a'; MAX_LINE_BYTES + 1].into()])[0], Err(LINE_TOO_LONG));
}

#[test]
fn an_operation_that_misses_an_inference_calls_for_reading_back() {
    let mut transcript = transcript();
    let start = json!({
        "type": "patch-start",
        "data": {"s": [{"id": "a", "type": INFERENCE, "value": [], "finishedAt": 1}]},
    });
    transcript.read_line(start.to_string().as_bytes()).unwrap();
    assert_eq!(transcript.outcome(), Conclusion::Completed);
    transcript
        .read_line(br#"{"type":"patch","v":[{"o":"x","p":"/s/0/value/3/content","v":"lost"}]}"#)
        .unwrap();
    assert_eq!(transcript.outcome(), Conclusion::Incomplete);
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    #[test]
    fn every_stream_passes_split_at_arbitrary_bytes(
        chunk_sizes in prop::collection::vec(1..200usize, 1..20),
    ) {
        check_all(&chunk_sizes);
    }

    /// A change extends the last entry, cuts it, or starts another of either kind.
    #[test]
    fn snapshots_show_what_the_latest_alone_would(
        changes in prop::collection::vec(
            (0..8_u8, prop::sample::select(&["<lang", " a=\"b\"/>", "\n", "é", ""][..])),
            0..40
        ),
    ) {
        let mut transcript = transcript();
        let mut shown = String::new();
        let mut entries = vec![("text", String::new())];
        for (change, fragment) in changes {
            match change {
                0 => entries.push(("text", String::new())),
                1 => entries.push(("thinking", String::new())),
                2 => drop(entries.last_mut().unwrap().1.pop()),
                _ => entries.last_mut().unwrap().1.push_str(fragment),
            }
            let value: Vec<_> = entries
                .iter()
                .map(|(kind, content)| json!({"type": kind, "content": content}))
                .collect();
            transcript.put(json!({"id": "a", "type": INFERENCE, "value": value})).unwrap();
            for update in transcript.take_updates() {
                let Update::Text(edit) = update else { panic!("{update:?}") };
                edit.apply(&mut shown);
            }
            let texts = entries
                .iter()
                .filter(|(kind, _)| *kind == "text")
                .map(|(_, content)| content.as_str());
            let whole = PublicText::of(texts, false);
            prop_assert_eq!(&shown, whole.as_str());
        }
    }

    #[test]
    fn fragments_only_extend_the_text_and_end_as_the_whole_would(
        fragments in prop::collection::vec(
            prop::sample::select(
                &["<", "<lang", " a=\"b\"", "/>", ">", "</lang>", "\n", " ", "é", "la", "ng"][..]
            ),
            0..40,
        ),
    ) {
        let mut text = String::new();
        for edit in edits_of(&fragments) {
            prop_assert_eq!(edit.keep, text.len());
            edit.apply(&mut text);
        }
        let whole = PublicText::of([fragments.concat().as_str()], true);
        prop_assert_eq!(text, whole.as_str());
    }
}
