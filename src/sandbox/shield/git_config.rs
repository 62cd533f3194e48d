//! Sorts a repository's settings into those that can make git run something and those that cannot.

use std::io::Write;
use std::path::Path;

use crate::sandbox::confinement::quote_for_git;

/// What `git init`, `git clone`, `git remote add` and branch tracking write. `*` stands for a
/// subsection.
const HARMLESS: &str = "core.repositoryformatversion core.filemode core.bare core.logallrefupdates \
    core.ignorecase core.symlinks core.precomposeunicode core.autocrlf core.eol \
    extensions.objectformat extensions.refstorage user.name user.email init.defaultbranch \
    commit.gpgsign pull.rebase pull.ff push.default push.autosetupremote remote.*.url \
    remote.*.fetch remote.*.tagopt branch.*.remote branch.*.merge branch.*.rebase \
    branch.*.vscode-merge-base submodule.*.url submodule.*.active";

#[derive(Default)]
pub struct Settings {
    /// As the text of a config file.
    pub harmless: String,
    pub risky: Vec<(String, String)>,
}

impl Settings {
    /// `None` when the file cannot be understood.
    pub fn parse(bytes: &[u8], git_directory: &Path, root: &Path) -> Option<Self> {
        // libgit2 would follow an include to any file, a FIFO among them. Under another name it is
        // just a risky key.
        let mut text = bytes.to_vec();
        for start in memchr::memmem::find_iter(&bytes.to_ascii_lowercase(), b"[include") {
            text[start + 1] = b'x';
        }
        let mut file = tempfile::NamedTempFile::new().ok()?;
        file.write_all(&text).ok()?;
        let mut settings = Self::default();
        let config = git2::Config::open(file.path()).ok()?;
        let mut sort = |entry: &git2::ConfigEntry| {
            let value = if entry.has_value() {
                String::from_utf8_lossy(entry.value_bytes())
            } else {
                "true".into()
            };
            settings.add(&String::from_utf8_lossy(entry.name_bytes()), &value, git_directory, root);
        };
        config.entries(None).ok()?.for_each(&mut sort).ok()?;
        Some(settings)
    }

    fn add(&mut self, key: &str, value: &str, git_directory: &Path, root: &Path) {
        let (heading, name) = key.rsplit_once('.').unwrap_or_default();
        let (pattern, heading) = match heading.split_once('.') {
            Some((section, subsection)) => {
                (format!("{section}.*.{name}"), format!("{section} {}", quote_for_git(subsection)))
            }
            None => (key.to_owned(), heading.to_owned()),
        };
        let is_harmless = if key == "core.worktree" {
            git_directory
                .join(value)
                .canonicalize()
                .is_ok_and(|worktree| worktree.starts_with(root))
        } else {
            // `helper::address` names a program to run.
            HARMLESS.split_whitespace().any(|listed| listed == pattern) && !value.contains("::")
        };
        if is_harmless {
            self.harmless += &format!("[{heading}]\n\t{name} = {}\n", quote_for_git(value));
        } else {
            self.risky.push((key.to_owned(), value.to_owned()));
        }
    }
}
