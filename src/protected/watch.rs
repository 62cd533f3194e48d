//! Judges the calls of one command, and remembers what a person has allowed it.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::aliases::Aliases;
use super::concern::{Concern, Group};
use super::git_config::parse;
use super::git_directory::{exists_now, follow_pointer, has_name, read_small};
use super::inspect::{Act, Finding, inspect};
use super::project::{Kind, Protected};
use crate::fs::work_tree_top;
use crate::linux::FileCall;

/// While a process runs on, the user may add a link or change a setting.
const ALIAS_LIFE: Duration = Duration::from_secs(2);
const MAX_SHOWN_CHARACTERS: usize = 8000;
const MAX_SHOWN_PATHS: usize = 20;

/// Whether a person has allowed changes to exactly this path, for good.
pub type IsGranted = Box<dyn Fn(&Path) -> bool + Send>;

pub struct Watch {
    protected: Protected,
    /// With the time at which they are to be found afresh.
    aliases: Option<(Aliases, Instant)>,
    allowed: HashSet<Group>,
    is_granted: IsGranted,
    /// Git holds one of these while it checks files out.
    index_locks: HashSet<PathBuf>,
    /// The `gitdir` files that the command has written, each of which announces a worktree.
    announcements: HashSet<PathBuf>,
    /// The pointers that it was let write unasked.
    pointers: BTreeSet<PathBuf>,
}

impl Watch {
    /// Touches no disk.
    pub fn new(protected: Protected) -> Self {
        Self {
            protected,
            aliases: None,
            allowed: HashSet::new(),
            is_granted: Box::new(|_| false),
            index_locks: HashSet::new(),
            announcements: HashSet::new(),
            pointers: BTreeSet::new(),
        }
    }

    /// Unlike an answer, a grant covers no other path of its group.
    pub fn with_grants(self, is_granted: IsGranted) -> Self {
        Self { is_granted, ..self }
    }

    /// `None` if the call needs no person, or one has allowed it.
    pub fn judge(&mut self, call: &FileCall) -> Option<Concern> {
        let (path, source) = call.target_and_source();
        if !self.protected.holds(path) && !source.is_some_and(|it| self.protected.holds(it)) {
            return None;
        }
        let mut findings = self.inspect(call);
        if let FileCall::Write { path } = call {
            self.note_write(path);
            if self.is_expected_pointer(path) {
                findings.retain(|finding| finding.kind != Kind::Pointer || finding.path != *path);
                self.pointers.insert(path.clone());
            }
        }
        if findings.is_empty() {
            return None;
        }
        // The call may add a link or a setting that leads somewhere new.
        self.aliases = None;
        findings.retain(|finding| !self.is_allowed(finding));
        let mut concern = self.concern(findings.first()?);
        if findings.len() > 1 {
            let list = list(&findings);
            if findings.iter().any(|finding| self.group(finding) != concern.group) {
                concern.group = Group::Exactly(path.to_owned(), list.clone());
            }
            concern.detail = Some(list);
        }
        (!self.allowed.contains(&concern.group)).then_some(concern)
    }

    /// Records a person's answer. The held call then passes when it is judged again.
    pub fn allow(&mut self, group: Group) {
        self.allowed.insert(group);
    }

    /// For when the command has ended. Git writes the pointers of a new worktree or submodule in
    /// place, so their content cannot be judged beforehand. These now lead out of the project.
    pub fn stray_pointers(&self) -> Vec<Concern> {
        let stray = |path: &PathBuf| {
            let target = follow_pointer(path).filter(|target| !self.protected.holds(target))?;
            Some(Concern {
                path: path.clone(),
                group: Group::Path(path.clone()),
                why: "it sends git to settings and hooks outside the project",
                detail: Some(target.display().to_string()),
            })
        };
        self.pointers.iter().filter_map(stray).collect()
    }

    fn inspect(&mut self, call: &FileCall) -> Vec<Finding> {
        let now = Instant::now();
        self.aliases.take_if(|(_, expiry)| *expiry < now);
        let Protected { root, user, .. } = &self.protected;
        let (aliases, _) =
            self.aliases.get_or_insert_with(|| (Aliases::new(root, user), now + ALIAS_LIFE));
        call.paths().for_each(|path| aliases.survey_above(path));
        inspect(&self.protected, aliases, call)
    }

    fn note_write(&mut self, path: &Path) {
        let notes = match path.file_name() {
            Some(name) if name == "index.lock" => &mut self.index_locks,
            Some(name) if name == "gitdir" => &mut self.announcements,
            _ => return,
        };
        if path.parent().is_some_and(|it| self.protected.is_git_directory(it, &exists_now)) {
            notes.insert(path.to_owned());
        }
    }

    fn is_expected_pointer(&self, path: &Path) -> bool {
        match path.file_name() {
            Some(name) if name == "commondir" => {
                self.announcements.contains(&path.with_file_name("gitdir")) && !exists_now(path)
            }
            Some(name) if name == ".git" && path.parent() != Some(&self.protected.root) => {
                let announces = |file: &PathBuf| follow_pointer(file).as_deref() == Some(path);
                self.announcements.iter().any(announces) || path.parent().is_some_and(is_submodule)
            }
            _ => false,
        }
    }

    fn is_allowed(&self, finding: &Finding) -> bool {
        self.allowed.contains(&self.group(finding))
            || self.allowed.contains(&own_group(finding))
            || (self.is_granted)(&finding.path)
    }

    fn group(&self, finding: &Finding) -> Group {
        let is_checking_out = || self.index_locks.iter().any(|lock| exists_now(lock));
        let is_nested = finding.path.parent() != Some(&self.protected.root);
        match (&finding.kind, &finding.act) {
            (_, Act::Edit(lines)) => Group::Exactly(finding.path.clone(), lines.clone()),
            (Kind::Listed { .. }, _) if is_checking_out() => Group::Checkouts,
            (Kind::Pointer, Act::Write) if is_nested && has_name(&finding.path, ".git") => {
                Group::Checkouts
            }
            (_, Act::Remove) => Group::Removals,
            _ => own_group(finding),
        }
    }

    fn concern(&self, finding: &Finding) -> Concern {
        let why = match finding.kind {
            Kind::Listed { why, .. } => why,
            Kind::Hook { .. } => "git runs it as a hook",
            Kind::Settings => "git runs the programs that its settings name",
            Kind::Pointer => "it tells git where to find settings and hooks",
            Kind::Todo => "git runs its exec lines when the rebase goes on",
        };
        let detail = match &finding.act {
            Act::Write => None,
            Act::Replace(source) => read_small(source).map(|bytes| excerpt(&bytes)),
            Act::Edit(words) | Act::Other(words) => Some(words.clone()),
            Act::Remove => Some("It is removed or moved away.".into()),
        };
        Concern { path: finding.path.clone(), group: self.group(finding), why, detail }
    }
}

fn own_group(finding: &Finding) -> Group {
    Group::Path(match &finding.kind {
        Kind::Listed { top, .. } | Kind::Hook { folder: top } => top.clone(),
        Kind::Settings | Kind::Pointer | Kind::Todo => finding.path.clone(),
    })
}

fn is_submodule(folder: &Path) -> bool {
    let Some(top) = folder.parent().and_then(work_tree_top) else { return false };
    let settings = read_small(&top.join(".gitmodules")).and_then(|bytes| parse(&bytes));
    let paths = settings.into_iter().flatten().filter(|setting| setting.key.ends_with(".path"));
    paths.filter_map(|setting| setting.value).any(|path| top.join(path) == folder)
}

fn excerpt(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    match text.char_indices().nth(MAX_SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{}\n[{} more bytes]", &text[..end], text.len() - end),
        None => text.into_owned(),
    }
}

fn list(findings: &[Finding]) -> String {
    let mut lines = Vec::new();
    for finding in findings.iter().take(MAX_SHOWN_PATHS) {
        let verb = if matches!(finding.act, Act::Remove) { "goes" } else { "comes" };
        lines.push(format!("{} {verb}", finding.path.display()));
        if let Act::Edit(changes) = &finding.act {
            lines.push(changes.clone());
        }
    }
    if findings.len() > MAX_SHOWN_PATHS {
        lines.push(format!("and {} more", findings.len() - MAX_SHOWN_PATHS));
    }
    lines.join("\n")
}
