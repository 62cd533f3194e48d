//! Unified diffs of the bytes on disk, in the form that OpenCode's UI shows.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use memchr::{memchr, memchr_iter, memrchr_iter};
use serde::{Serialize, Serializer};
use similar::{Algorithm, DiffOp, DiffTag};

use super::step::{Step, Version};

const CONTEXT_LINES: usize = 4;

/// Common ends are compared this many bytes at a time.
const BLOCK_BYTES: usize = 64;

/// How much of a file's start decides whether it is binary.
const SNIFFED_BYTES: usize = 8000;

/// How long the search for the smallest diff may take. What is left gets a coarser one.
pub(super) const SEARCH_TIME: Duration = Duration::from_millis(200);

/// Past this many lines from the first difference to the last, an index would take too much memory.
const MAX_SEARCHED_LINES: usize = 400_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Add,
    Update,
    Delete,
    Move,
}

#[derive(Clone, Debug, Serialize)]
pub struct FileDiff {
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    #[serde(serialize_with = "lossy_source")]
    pub moved_from: Option<PathBuf>,
    pub kind: ChangeKind,
    pub patch: String,
    pub additions: usize,
    pub deletions: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ChangedFile {
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    #[serde(serialize_with = "lossy_source")]
    pub moved_from: Option<PathBuf>,
    pub kind: ChangeKind,
}

/// JSON has no form for a name that is not UTF-8, and a restore may meet one.
fn lossy_path<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

fn lossy_source<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(Path::to_string_lossy).serialize(serializer)
}

/// The steps as a user counts them: no folders, and a move as one step from its source's version.
pub(super) fn visible(steps: &[Step]) -> Vec<(ChangeKind, Step)> {
    let sources: HashSet<_> = steps.iter().filter_map(|step| step.moved_from.as_ref()).collect();
    let deletions = steps.iter().filter(|step| step.after.is_none() && !step.is_folder());
    let before: HashMap<_, _> = deletions.map(|step| (&step.place.path, step.before)).collect();
    let is_source = |step: &Step| step.after.is_none() && sources.contains(&step.place.path);
    let shown = steps.iter().filter(|step| !step.is_folder() && !is_source(step));
    let classify = |step: &Step| match (&step.moved_from, step.before, step.after) {
        (Some(source), ..) => (
            ChangeKind::Move,
            Step { before: before.get(source).copied().flatten(), ..step.clone() },
        ),
        (None, None, _) => (ChangeKind::Add, step.clone()),
        (None, _, None) => (ChangeKind::Delete, step.clone()),
        _ => (ChangeKind::Update, step.clone()),
    };
    shown.map(classify).collect()
}

/// `content` gives the bytes of a version that the steps name.
pub(super) fn diff_steps<'a>(
    steps: &[Step],
    content: impl Fn(Version) -> &'a [u8],
) -> Vec<FileDiff> {
    let deadline = Instant::now() + SEARCH_TIME;
    let load = |version: Option<Version>| version.map(&content).unwrap_or_default();
    let diff = |(kind, step): (ChangeKind, Step)| {
        let mut diff = FileDiff::empty(kind, &step);
        diff.compare(load(step.before), load(step.after), deadline);
        diff
    };
    visible(steps).into_iter().map(diff).collect()
}

/// By git's rule, but text in UTF-16 is text.
pub(super) fn is_binary(bytes: &[u8]) -> bool {
    let has_zero = |bytes: &[u8]| memchr(0, &bytes[..bytes.len().min(SNIFFED_BYTES)]).is_some();
    has_zero(bytes) && has_zero(&decode(bytes))
}

impl FileDiff {
    /// Only the heading.
    pub(super) fn empty(kind: ChangeKind, step: &Step) -> Self {
        let path = step.place.path.clone();
        let moved_from = step.moved_from.clone();
        let from = moved_from.as_ref().unwrap_or(&path).display();
        let to = path.display();
        let patch = format!("Index: {to}\n{}\n--- {from}\n+++ {to}\n", "=".repeat(67));
        Self { path, moved_from, kind, patch, additions: 0, deletions: 0 }
    }

    pub(super) fn compare(&mut self, old: &[u8], new: &[u8], deadline: Instant) {
        let old = decode(old);
        let new = decode(new);
        if old == new {
            return;
        }
        let (skipped, old, new) = trim_common_ends(&old, &new);
        let old_count = lines(old).count();
        let new_count = lines(new).count();
        let operations = if old_count + new_count > MAX_SEARCHED_LINES {
            vec![DiffOp::Replace {
                old_index: 0,
                old_len: old_count,
                new_index: 0,
                new_len: new_count,
            }]
        } else {
            let old: Vec<_> = lines(old).collect();
            let new: Vec<_> = lines(new).collect();
            similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline))
        };
        let mut old_lines = lines(old);
        let mut new_lines = lines(new);
        let mut consumed = 0;
        for hunk in similar::group_diff_ops(in_sequence(operations), CONTEXT_LINES) {
            let old_start = hunk[0].old_range().start;
            let new_start = hunk[0].new_range().start;
            let old_length: usize = hunk.iter().map(|operation| operation.old_range().len()).sum();
            let new_length: usize = hunk.iter().map(|operation| operation.new_range().len()).sum();
            old_lines.by_ref().zip(&mut new_lines).take(old_start - consumed).for_each(drop);
            consumed = old_start + old_length;
            let range =
                |start, length| format!("{},{length}", skipped + start + usize::from(length > 0));
            self.patch += &format!(
                "@@ -{} +{} @@\n",
                range(old_start, old_length),
                range(new_start, new_length)
            );
            for operation in hunk {
                let old = old_lines.by_ref().take(operation.old_range().len());
                let new = new_lines.by_ref().take(operation.new_range().len());
                if operation.tag() == DiffTag::Equal {
                    self.push_lines(' ', old);
                    new.for_each(drop);
                } else {
                    self.deletions += self.push_lines('-', old);
                    self.additions += self.push_lines('+', new);
                }
            }
        }
    }

    fn push_lines<'a>(&mut self, sign: char, lines: impl Iterator<Item = &'a [u8]>) -> usize {
        let mut count = 0;
        for line in lines {
            self.patch.push(sign);
            self.patch += &String::from_utf8_lossy(line);
            if !line.ends_with(b"\n") {
                self.patch += "\n\\ No newline at end of file\n";
            }
            count += 1;
        }
        count
    }
}

/// Numbers the operations by their lengths alone: `similar` can leave the unused side of one that
/// it moved stale.
fn in_sequence(operations: Vec<DiffOp>) -> Vec<DiffOp> {
    let mut next = (0, 0);
    let renumber = |operation: DiffOp| {
        let (old_index, new_index) = next;
        let old_len = operation.old_range().len();
        let new_len = operation.new_range().len();
        next = (old_index + old_len, new_index + new_len);
        match operation.tag() {
            DiffTag::Equal => DiffOp::Equal { old_index, new_index, len: old_len },
            _ => DiffOp::Replace { old_index, old_len, new_index, new_len },
        }
    };
    operations.into_iter().map(renumber).collect()
}

fn lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let line;
        (line, text) = text.split_at(memchr(b'\n', text).map_or(text.len(), |end| end + 1));
        (!line.is_empty()).then_some(line)
    })
}

fn common_prefix(one: &[u8], other: &[u8]) -> usize {
    let blocks = equal_bytes(one.chunks(BLOCK_BYTES), other.chunks(BLOCK_BYTES));
    blocks + equal_bytes(one[blocks..].chunks(1), other[blocks..].chunks(1))
}

fn common_suffix(one: &[u8], other: &[u8]) -> usize {
    let blocks = equal_bytes(one.rchunks(BLOCK_BYTES), other.rchunks(BLOCK_BYTES));
    blocks
        + equal_bytes(
            one[..one.len() - blocks].rchunks(1),
            other[..other.len() - blocks].rchunks(1),
        )
}

fn equal_bytes<'a>(
    one: impl Iterator<Item = &'a [u8]>,
    other: impl Iterator<Item = &'a [u8]>,
) -> usize {
    one.zip(other).take_while(|(one, other)| one == other).map(|(chunk, _)| chunk.len()).sum()
}

/// Drops the whole lines that both texts start and end with, but for the context. Also counts
/// those at the start.
fn trim_common_ends<'a>(old: &'a [u8], new: &'a [u8]) -> (usize, &'a [u8], &'a [u8]) {
    let prefix = common_prefix(old, new);
    let start = memrchr_iter(b'\n', &old[..prefix]).nth(CONTEXT_LINES).map_or(0, |end| end + 1);
    let suffix = common_suffix(&old[prefix..], &new[prefix..]);
    let cut = memchr_iter(b'\n', &old[old.len() - suffix..])
        .nth(CONTEXT_LINES)
        .map_or(0, |end| suffix - end - 1);
    (
        memchr_iter(b'\n', &old[..start]).count(),
        &old[start..old.len() - cut],
        &new[start..new.len() - cut],
    )
}

/// UTF-16 with a byte order mark becomes UTF-8. All else is compared as it is, so that no
/// difference is hidden.
fn decode(bytes: &[u8]) -> Cow<'_, [u8]> {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return bytes.into(),
    };
    let (pairs, []) = bytes[2..].as_chunks() else { return bytes.into() };
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    text.map_or(bytes.into(), |text| text.into_bytes().into())
}
