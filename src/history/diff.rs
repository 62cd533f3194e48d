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

/// How long the search for the smallest diffs of one change may take. What is left gets a coarser, still true, diff.
const SEARCH_TIME: Duration = Duration::from_millis(200);

/// Past this many lines between the first and the last difference, indexing them would cost too much memory.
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
    pub moved_from: Option<PathBuf>,
    pub kind: ChangeKind,
}

/// JSON has no form for a name that is not UTF-8, and a restore may meet one.
fn lossy_path<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

/// The steps as a user counts them: no folders, and a move as one step from its source's old version.
fn visible(steps: &[Step]) -> Vec<(ChangeKind, Step)> {
    let sources: HashSet<_> = steps.iter().filter_map(|step| step.moved_from.as_ref()).collect();
    let before: HashMap<_, _> = steps.iter().map(|step| (&step.place.path, step.before)).collect();
    let shown =
        steps.iter().filter(|step| !step.is_folder() && !sources.contains(&step.place.path));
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

pub(super) fn changed_files(steps: &[Step]) -> Vec<ChangedFile> {
    let describe = |(kind, step): (_, Step)| ChangedFile {
        path: step.place.path,
        moved_from: step.moved_from,
        kind,
    };
    visible(steps).into_iter().map(describe).collect()
}

/// `content` gives the bytes of a version that the steps name.
pub(super) fn diff_steps<'a>(
    steps: &[Step],
    content: impl Fn(Version) -> anyhow::Result<Cow<'a, [u8]>>,
) -> anyhow::Result<Vec<FileDiff>> {
    let deadline = Instant::now() + SEARCH_TIME;
    let diff = |(kind, step): (ChangeKind, Step)| {
        let load = |version: Option<Version>| version.map_or(Ok(Cow::default()), &content);
        let (old, new) = (load(step.before)?, load(step.after)?);
        let (path, moved_from) = (step.place.path, step.moved_from);
        let (from, to) = (moved_from.as_ref().unwrap_or(&path).display(), path.display());
        let patch = format!("Index: {to}\n{}\n--- {from}\n+++ {to}\n", "=".repeat(67));
        let mut diff = FileDiff { path, moved_from, kind, patch, additions: 0, deletions: 0 };
        diff.compare(&decode(&old), &decode(&new), deadline);
        Ok(diff)
    };
    visible(steps).into_iter().map(diff).collect()
}

impl FileDiff {
    fn compare(&mut self, old: &[u8], new: &[u8], deadline: Instant) {
        if old == new {
            return;
        }
        let (skipped, old, new) = trim_common_ends(old, new);
        let (old_count, new_count) = (lines(old).count(), lines(new).count());
        let operations = if old_count + new_count > MAX_SEARCHED_LINES {
            vec![DiffOp::Replace {
                old_index: 0,
                old_len: old_count,
                new_index: 0,
                new_len: new_count,
            }]
        } else {
            let (old, new): (Vec<_>, Vec<_>) = (lines(old).collect(), lines(new).collect());
            similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline))
        };
        let (mut old_lines, mut new_lines) = (lines(old), lines(new));
        let mut consumed = 0;
        for hunk in similar::group_diff_ops(in_sequence(operations), CONTEXT_LINES) {
            let (old_start, new_start) = (hunk[0].old_range().start, hunk[0].new_range().start);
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

/// Numbers the operations by their lengths alone: `similar` can leave the unused side of one that it moved stale.
fn in_sequence(operations: Vec<DiffOp>) -> Vec<DiffOp> {
    let mut next = (0, 0);
    let renumber = |operation: DiffOp| {
        let (old_index, new_index) = next;
        let (old_len, new_len) = (operation.old_range().len(), operation.new_range().len());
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

pub(super) fn common_prefix(one: &[u8], other: &[u8]) -> usize {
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

/// Drops the whole lines that both texts start and end with, but for the context. Also counts those at the start.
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

/// UTF-16 with a byte order mark becomes UTF-8. All else is compared as it is, so that no difference is hidden.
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
