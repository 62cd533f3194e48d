//! What a person is asked about, and how far their answer reaches.

use std::fmt;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Concern {
    pub path: PathBuf,
    pub group: Group,
    /// A clause about the path, such as "git runs it as a hook".
    pub why: &'static str,
    /// The changed settings, the new content, a link's target or the other paths, where known.
    /// It may hold a secret, so it is for the person alone.
    pub detail: Option<String>,
}

/// What one "once" covers until the command ends. Its `Display` says so to the person.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    /// A file, or a protected folder with all that is in it.
    Path(PathBuf),
    /// Only what is shown: these settings or to-do lines, or this move of several files.
    Exactly(PathBuf, String),
    Removals,
    /// Never a hook, and no settings in a git directory but a new worktree's own.
    Checkouts,
}

impl fmt::Display for Group {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => write!(formatter, "this command's changes to {}", path.display()),
            Self::Exactly(..) => write!(formatter, "this change only"),
            Self::Removals => write!(formatter, "every protected file that this command removes"),
            Self::Checkouts => {
                let pointers = "the pointers of its worktrees and submodules";
                write!(
                    formatter,
                    "every protected file that this command checks out, and {pointers}"
                )
            }
        }
    }
}
