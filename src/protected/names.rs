//! The names that are protected in any folder of a project, in any letter case.

use std::path::Path;
use std::sync::LazyLock;

/// Each name covers all that is beneath it. One `*` in a part stands for any text.
const NAMES: &[(&str, &str)] = &[
    (
        "an AI client runs or obeys it",
        ".opencode opencode.json opencode.jsonc .mcp.json .codex .cursor .gemini .windsurf .kiro \
         .roo .continue .amazonq .aider.conf.yml .claude.json .claude/settings*.json \
         .claude/hooks .claude/commands .claude/agents .claude/skills .claude/plugins \
         .github/hooks .config/opencode",
    ),
    (
        "an editor runs or obeys it",
        ".vscode/tasks.json .vscode/settings.json .vscode/launch.json .vscode/mcp.json \
         *.code-workspace .idea .zed .helix .devcontainer .devcontainer.json .exrc .vimrc .lvimrc \
         .nvimrc .nvim.lua .lazy.lua .dir-locals.el .dir-locals-2.el",
    ),
    (
        "a shell or a common tool runs or obeys it",
        ".envrc .envrc.* .direnv mise.toml mise.*.toml .mise.toml .mise.*.toml .rtx.toml .mise \
         mise/config*.toml mise/conf.d .config/mise .config/mise*.toml .bashrc .bash_profile \
         .bash_login .bash_logout .bash_aliases .profile .zshrc .zshenv .zprofile .zlogin \
         .zlogout .config/fish .ripgreprc .gdbinit .lldbinit",
    ),
    (
        // A stopped rebase whose strategy is `a/b` runs `git-merge-a/b` from the working tree.
        "git or one of its hooks runs or obeys it",
        ".gitconfig .config/git .husky .pre-commit-config.yaml lefthook*.yml lefthook*.yaml \
         .lefthook*.yml .lefthook*.yaml .lefthook git-merge-*/*",
    ),
];

/// Copies for people to read, which nothing loads.
const EXAMPLES: [&str; 3] = [".envrc.example", ".envrc.sample", ".envrc.template"];

/// Packages often ship their authors' settings, and nobody opens a shell or an editor there.
/// These go by name alone, because a command could put a marker file into any folder.
const PACKAGE_FOLDERS: &str = "node_modules bower_components .pnpm-store .yarn .npm site-packages \
    dist-packages __pypackages__ .venv .tox .nox .cache .gradle .m2 .terraform vendor";

struct Name {
    parts: Vec<Pattern>,
    why: &'static str,
}

struct Pattern {
    start: &'static str,
    /// What follows the `*`, if there is one.
    end: Option<&'static str>,
}

/// Those that start with a dot are apart, since few parts of ordinary paths can match them.
static PARSED: LazyLock<(Vec<Name>, Vec<Name>)> = LazyLock::new(|| {
    let pattern = |part: &'static str| match part.split_once('*') {
        Some((start, end)) => Pattern { start, end: Some(end) },
        None => Pattern { start: part, end: None },
    };
    let names = NAMES.iter().flat_map(|&(why, list)| {
        let parse =
            move |name: &'static str| Name { parts: name.split('/').map(pattern).collect(), why };
        list.split_whitespace().map(parse)
    });
    names.partition(|name| name.parts[0].start.starts_with('.'))
});

impl Pattern {
    fn matches(&self, part: &str) -> bool {
        match self.end {
            None => part == self.start,
            Some(end) => part.strip_prefix(self.start).is_some_and(|rest| rest.ends_with(end)),
        }
    }
}

impl Name {
    /// Compares as many parts as both have.
    fn agrees_with(&self, parts: &[&str]) -> bool {
        self.parts.iter().zip(parts).all(|(pattern, part)| pattern.matches(part))
    }
}

/// The form in which paths are compared. Some file systems take `ſ` for `s`.
pub(super) fn fold(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.is_ascii() { text.to_ascii_lowercase() } else { text.to_uppercase().to_lowercase() }
}

/// How many of the folded parts it takes to reach a protected name, and why that is protected.
pub(super) fn find(parts: &[&str]) -> Option<(usize, &'static str)> {
    let (index, name) = (0..parts.len()).find_map(|index| {
        let rest = &parts[index..];
        let fits = |name: &&Name| name.parts.len() <= rest.len() && name.agrees_with(rest);
        let name = candidates(rest[0]).find(fits).filter(|_| !EXAMPLES.contains(&rest[0]))?;
        Some((index, name))
    })?;
    (!is_in_packages(&parts[..index])).then_some((index + name.parts.len(), name.why))
}

/// Whether it is a folder, such as `.vscode`, of which only some entries are protected.
pub(super) fn leads_in(part: &str) -> bool {
    PARSED.0.iter().any(|name| name.parts.len() > 1 && name.agrees_with(&[part]))
}

pub(super) fn is_in_packages(parts: &[&str]) -> bool {
    static FOLDERS: LazyLock<Vec<&str>> =
        LazyLock::new(|| PACKAGE_FOLDERS.split_whitespace().collect());
    parts.iter().any(|part| FOLDERS.contains(part))
}

/// The names with no `*`, as paths from a folder.
pub(super) fn spelled_out() -> impl Iterator<Item = &'static str> {
    NAMES.iter().flat_map(|(_, list)| list.split_whitespace()).filter(|name| !name.contains('*'))
}

fn candidates(part: &str) -> impl Iterator<Item = &'static Name> {
    let (dotted, others) = &*PARSED;
    let dotted = if part.starts_with('.') { dotted.as_slice() } else { &[] };
    dotted.iter().chain(others)
}
