//! Shows steps to a person: a list of files, their diffs, and a few remarks on the rest.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use super::contents::Contents;
use super::current::{current_metadata, read_current};
use super::diff::{ChangeKind, ChangedFile, FileDiff, SEARCH_TIME, is_binary, visible};
use super::git_path::GitPath;
use super::git_remark::{brief_list, git_remark};
use super::step::{Step, Version, same_content};

/// A larger file gets one line.
const MAX_SHOWN_FILE_BYTES: u64 = 8 << 20;

/// Once the patches add up to this, each further file gets one line.
const MAX_PATCH_BYTES: usize = 64 << 20;

const ONLY_BOOKKEEPING: &str = "git's own files changed, but no branch or tag";

pub(super) struct Overview<'a> {
    steps: &'a [Step],
    root: &'a Path,
    contents: &'a Contents<'a>,
    lists_git_files: bool,
    has_old_files_on_disk: bool,
}

/// One side of a diff.
enum Side<'a> {
    Bytes(Cow<'a, [u8]>),
    Large(u64),
    NotKept,
}

impl<'a> Overview<'a> {
    pub fn of(steps: &'a [Step], root: &'a Path, contents: &'a Contents<'a>) -> Self {
        Self { steps, root, contents, lists_git_files: false, has_old_files_on_disk: false }
    }

    /// What a file tool writes in a git directory is a setting or a hook, and must be seen.
    pub fn listing_git_files(self, lists_git_files: bool) -> Self {
        Self { lists_git_files, ..self }
    }

    /// For steps that are yet to be written, whose old versions need not have been saved.
    pub fn with_old_files_on_disk(self) -> Self {
        Self { has_old_files_on_disk: true, ..self }
    }

    pub fn files(&self) -> Vec<ChangedFile> {
        let describe = |(kind, step): (ChangeKind, Step)| ChangedFile {
            path: step.place.path,
            moved_from: step.moved_from,
            kind,
        };
        self.listed().into_iter().map(describe).collect()
    }

    /// A line for each git directory. Folders and bookkeeping get one only if no file has changed.
    pub fn remarks(&self) -> Vec<String> {
        let changed = self.steps.iter().filter(|step| step.has_effect());
        let mut by_directory: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for step in changed.clone().filter(|_| !self.lists_git_files) {
            if let Some(path) = GitPath::of(&step.place)
                && (path.is_inner() || step.is_folder())
            {
                by_directory.entry(path.directory).or_default().push((path.inner, step));
            }
        }
        let read = |step: &Step, version: Version| match self.side(step, Some(version)) {
            Side::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            _ => String::new(),
        };
        let mut remarks = Vec::new();
        for (directory, steps) in by_directory {
            let minor = || self.listed().is_empty().then(|| ONLY_BOOKKEEPING.to_owned());
            let remark = git_remark(&steps, &read).or_else(minor);
            remarks.extend(remark.map(|text| format!("{}: {text}", self.name(directory))));
        }
        let has_folders_only = self.steps.iter().all(|step| !step.changes_file());
        let folders: Vec<_> = changed.filter(|_| has_folders_only && remarks.is_empty()).collect();
        if !folders.is_empty() {
            let names = folders.iter().map(|step| self.name(&step.place.path)).collect();
            remarks.push(format!("only folders changed: {}", brief_list(names)));
        }
        remarks
    }

    pub fn diffs(&self) -> Vec<FileDiff> {
        let mut diffs = Vec::new();
        let mut patch_bytes = 0;
        for (kind, step) in self.listed() {
            let mut diff = self.diff(kind, &step);
            patch_bytes += diff.patch.len();
            if patch_bytes > MAX_PATCH_BYTES {
                diff.patch = format!("Not shown, for length: {}\n", diff.path.display());
            }
            diffs.push(diff);
        }
        diffs
    }

    fn listed(&self) -> Vec<(ChangeKind, Step)> {
        let is_listed = |step: &Step| {
            self.lists_git_files || !GitPath::of(&step.place).is_some_and(|path| path.is_inner())
        };
        let steps = self.steps.iter().filter(|step| step.changes_file() && is_listed(step));
        visible(&steps.cloned().collect::<Vec<_>>())
    }

    fn diff(&self, kind: ChangeKind, step: &Step) -> FileDiff {
        let mut diff = FileDiff::empty(kind, step);
        let name = match &step.moved_from {
            Some(source) => format!("{} -> {}", source.display(), step.place.path.display()),
            None => step.place.path.display().to_string(),
        };
        let modes = step.before.zip(step.after).filter(|(old, new)| old.mode != new.mode);
        let mode_line = modes.map_or_else(String::new, |(old, new)| {
            format!("Mode of {name}: {:o} -> {:o}\n", old.mode, new.mode)
        });
        if same_content(step.before, step.after) {
            if modes.is_some() {
                diff.patch = mode_line;
            }
            return diff;
        }
        let old = self.side(step, step.before);
        let new = self.side(step, step.after);
        let sizes = format!("{} -> {}", old.describe(step.before), new.describe(step.after));
        match (old, new) {
            (Side::Bytes(old), Side::Bytes(new)) if is_binary(&old) || is_binary(&new) => {
                diff.patch = format!("Binary file {name}: {sizes}\n");
            }
            (Side::Bytes(old), Side::Bytes(new)) => {
                diff.compare(&old, &new, Instant::now() + SEARCH_TIME);
            }
            (Side::Large(_), _) | (_, Side::Large(_)) => {
                diff.patch = format!("Large file {name}: {sizes}\n");
            }
            _ => diff.patch = format!("File {name}: {sizes}\n"),
        }
        diff.patch.insert_str(0, &mode_line);
        diff
    }

    fn side(&self, step: &Step, version: Option<Version>) -> Side<'a> {
        let Some(version) = version else { return Side::Bytes(Cow::default()) };
        let is_on_disk = self.has_old_files_on_disk
            && step.before == Some(version)
            && !self.contents.has(&version.id);
        let side = if is_on_disk { read_from_disk(step, version) } else { self.read(version) };
        side.unwrap_or(Side::NotKept)
    }

    fn read(&self, version: Version) -> anyhow::Result<Side<'a>> {
        match self.contents.size(&version.id)? {
            size if size > MAX_SHOWN_FILE_BYTES => Ok(Side::Large(size)),
            _ => Ok(Side::Bytes(self.contents.read(&version.id)?)),
        }
    }

    fn name(&self, path: &Path) -> String {
        let name = path.strip_prefix(self.root).unwrap_or(path);
        if name.as_os_str().is_empty() { ".".to_owned() } else { name.display().to_string() }
    }
}

impl Side<'_> {
    fn describe(&self, version: Option<Version>) -> String {
        match self {
            _ if version.is_none() => "none".to_owned(),
            Self::Bytes(bytes) => format!("{} bytes", bytes.len()),
            Self::Large(size) => format!("{size} bytes"),
            Self::NotKept => "a version that is not kept".to_owned(),
        }
    }
}

fn read_from_disk(step: &Step, version: Version) -> anyhow::Result<Side<'static>> {
    match current_metadata(&step.place)?.map(|metadata| metadata.len()) {
        None => Ok(Side::NotKept),
        Some(size) if size > MAX_SHOWN_FILE_BYTES => Ok(Side::Large(size)),
        Some(size) => Ok(Side::Bytes(read_current(&step.place, version.mode, size)?.into())),
    }
}
