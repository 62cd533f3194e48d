//! Judges the calls of one command, and remembers what a person has allowed it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::aliases::Aliases;
use super::concern::{Concern, Group};
use super::git_directory::{exists_now, follow_pointer, has_name, read_small};
use super::hard_links::HardLinks;
use super::inspect::{Act, Finding, inspect};
use super::project::{Kind, Protected};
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
    hard_links: HardLinks,
    allowed: HashSet<Group>,
    is_granted: IsGranted,
    /// Git holds one of these while it checks files out.
    index_locks: HashSet<PathBuf>,
    /// The `.git` files that the command has written. A submodule has one before it is fetched.
    pointers: HashSet<PathBuf>,
}

impl Watch {
    /// Touches no disk.
    pub fn new(protected: Protected) -> Self {
        Self {
            hard_links: protected.hard_links(),
            protected,
            aliases: None,
            allowed: HashSet::new(),
            is_granted: Box::new(|_| false),
            index_locks: HashSet::new(),
            pointers: HashSet::new(),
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
        if let FileCall::Write { path } | FileCall::MakeNode { path } = call {
            self.note_write(path);
        }
        for other in self.under_other_names(call) {
            findings.extend(self.inspect(&other));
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

    /// For when calls pause. The answers that cover many files end, since in a shell another
    /// command may come next. A checkout that is under way keeps its own.
    pub fn pause(&mut self) {
        let awaits_checkout = |pointer: &PathBuf| {
            let directory = follow_pointer(pointer).filter(|it| self.protected.holds(it));
            directory.is_some_and(|it| exists_now(&it) && !exists_now(&it.join("index")))
        };
        if !self.is_checking_out() && !self.pointers.iter().any(awaits_checkout) {
            self.allowed.remove(&Group::Checkouts);
            self.pointers.clear();
        }
        self.allowed.remove(&Group::Removals);
    }

    /// What the call does to the other names of a file with hard links.
    fn under_other_names(&mut self, call: &FileCall) -> Vec<FileCall> {
        let (path, renamed): (_, &dyn Fn(PathBuf) -> FileCall) = match call {
            FileCall::Write { path } => (path, &|path| FileCall::Write { path }),
            &FileCall::Chmod { ref path, mode, is_lone_file: false } => {
                (path, &move |path| FileCall::Chmod { path, mode, is_lone_file: false })
            }
            // Out there, it could be written unseen.
            FileCall::Link { from: Some(from), to } | FileCall::Rename { from, to, .. }
                if !self.protected.holds(to) =>
            {
                (from, &|from| FileCall::Link { from: Some(from), to: to.clone() })
            }
            _ => return Vec::new(),
        };
        self.hard_links.other_names(path).into_iter().map(renamed).collect()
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
        let is_in_git = |folder| self.protected.is_git_directory(folder, &exists_now);
        if path.ends_with("index.lock") && path.parent().is_some_and(is_in_git) {
            self.index_locks.insert(path.to_owned());
        } else if path.ends_with(".git") {
            self.pointers.insert(path.to_owned());
        }
    }

    fn is_checking_out(&self) -> bool {
        self.index_locks.iter().any(|lock| exists_now(lock))
    }

    /// Git writes their pointers in place, as it does a new worktree's copy of the settings. So a
    /// real one cannot be told from a forged one beforehand.
    fn is_of_worktree_or_submodule(&self, file: &Path) -> bool {
        if has_name(file, ".git") {
            return file.parent() != Some(&self.protected.root);
        }
        let Some(list) = file.ancestors().nth(2) else { return false };
        has_name(list, "worktrees") && !exists_now(file) && !has_name(file, "config")
    }

    fn is_allowed(&self, finding: &Finding) -> bool {
        self.allowed.contains(&self.group(finding))
            || self.allowed.contains(&own_group(finding))
            || (self.is_granted)(&finding.path)
            || self.is_tidying_worktree(finding)
    }

    /// Git removes files such as `MERGE_HEAD` as it works in a worktree, say one in `$TMPDIR`.
    fn is_tidying_worktree(&self, finding: &Finding) -> bool {
        let Kind::WorktreeData { entry, .. } = &finding.kind else { return false };
        let is_vital = |name: &&str| finding.path == entry.join(name);
        self.index_locks.contains(&entry.join("index.lock"))
            && !["HEAD", "index", "gitdir", "commondir"].iter().any(is_vital)
    }

    fn group(&self, finding: &Finding) -> Group {
        match (&finding.kind, &finding.act) {
            (_, Act::Edit(lines)) => Group::Exactly(finding.path.clone(), lines.clone()),
            (Kind::Listed { .. }, _) if self.is_checking_out() => Group::Checkouts,
            (Kind::Pointer | Kind::Settings, Act::Write)
                if self.is_of_worktree_or_submodule(&finding.path) =>
            {
                Group::Checkouts
            }
            (Kind::WorktreeData { .. }, _) => own_group(finding),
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
            Kind::WorktreeData { .. } => "a worktree outside the project needs it",
        };
        let detail = match &finding.act {
            Act::Write => None,
            Act::Replace(source) => read_small(source).map(|bytes| excerpt(&bytes)),
            Act::Edit(words) | Act::Other(words) => Some(words.clone()),
            Act::Remove if let Kind::WorktreeData { folder, .. } = &finding.kind => Some(format!(
                "It is removed, though the worktree {} still exists. Git cannot see that folder \
                 from the sandbox. The worktree would lose its index and its reflog.",
                folder.display()
            )),
            Act::Remove => Some("It is removed or moved away.".into()),
        };
        Concern { path: finding.path.clone(), group: self.group(finding), why, detail }
    }
}

fn own_group(finding: &Finding) -> Group {
    Group::Path(match &finding.kind {
        Kind::Listed { top, .. } | Kind::Hook { folder: top } => top.clone(),
        Kind::WorktreeData { entry, .. } => entry.clone(),
        Kind::Settings | Kind::Pointer | Kind::Todo => finding.path.clone(),
    })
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
