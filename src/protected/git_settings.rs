//! Tells git's settings that run nothing from all others.

use super::git_config::Setting;

/// A `*` stands for any subsection, or any name.
const HARMLESS: &str = "\
    core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase \
    core.symlinks core.precomposeunicode core.autocrlf core.safecrlf core.eol core.whitespace \
    core.quotepath core.abbrev core.longpaths core.compression core.commitgraph core.trustctime \
    core.preloadindex core.untrackedcache core.splitindex core.multipackindex core.checkstat \
    core.sharedrepository core.sparsecheckout core.sparsecheckoutcone core.excludesfile \
    extensions.objectformat extensions.refstorage extensions.worktreeconfig \
    extensions.relativeworktrees extensions.preciousobjects \
    user.* author.* committer.* advice.* color.* color.*.* column.* feature.* index.* pack.* \
    status.* log.* grep.* blame.* rerere.* i18n.* tag.* push.* checkout.* worktree.* stash.* \
    sparse.* apply.* am.* repack.* init.defaultbranch \
    commit.gpgsign commit.verbose commit.cleanup commit.status commit.template \
    pull.rebase pull.ff pull.autostash \
    fetch.prune fetch.prunetags fetch.parallel fetch.recursesubmodules fetch.writecommitgraph \
    merge.ff merge.log merge.stat merge.conflictstyle merge.renames merge.renamelimit \
    merge.autostash merge.renormalize \
    rebase.autosquash rebase.autostash rebase.updaterefs rebase.stat rebase.abbreviatecommands \
    rebase.missingcommitscheck rebase.forkpoint rebase.rebasemerges \
    diff.algorithm diff.renames diff.renamelimit diff.context diff.colormoved diff.noprefix \
    diff.mnemonicprefix diff.submodule diff.ignoresubmodules diff.indentheuristic \
    gc.auto gc.autodetach gc.autopacklimit gc.writecommitgraph maintenance.auto \
    maintenance.strategy receive.denynonfastforwards receive.denycurrentbranch \
    http.postbuffer http.version protocol.version \
    remote.*.fetch remote.*.push remote.*.tagopt remote.*.mirror remote.*.prune \
    remote.*.prunetags remote.*.promisor remote.*.partialclonefilter remote.*.skipfetchall \
    remote.*.followremotehead remote.*.gh-resolved \
    branch.sort branch.autosetupmerge branch.autosetuprebase branch.*.* \
    submodule.active submodule.recurse submodule.fetchjobs submodule.*.active submodule.*.branch \
    submodule.*.ignore submodule.*.shallow submodule.*.fetchrecursesubmodules \
    lfs.repositoryformatversion lfs.fetchinclude lfs.fetchexclude lfs.locksverify \
    lfs.*.access lfs.*.locksverify";

/// Harmless unless the address names a helper program.
const ADDRESSES: &str = "remote.*.url remote.*.pushurl remote.pushdefault branch.*.remote \
    branch.*.pushremote submodule.*.url extensions.partialclone";
const SCHEMES: [&str; 6] = ["https", "http", "ssh", "git", "git+ssh", "file"];

/// Harmless only with one of these values. This goes before the lists above.
const CHOICES: &[(&str, &[&str])] = &[
    ("branch.*.mergeoptions", &["--no-ff", "--ff-only", "--squash", "--no-commit"]),
    ("submodule.*.update", &["checkout", "rebase", "merge", "none"]),
    ("core.fsmonitor", &["true", "false"]),
    ("core.editor", &["true", ":"]),
    ("core.pager", &["cat", "less", ""]),
    ("filter.lfs.clean", &["git-lfs clean -- %f"]),
    ("filter.lfs.smudge", &["git-lfs smudge -- %f", "git-lfs smudge --skip -- %f"]),
    ("filter.lfs.process", &["git-lfs filter-process", "git-lfs filter-process --skip"]),
    ("filter.lfs.required", &["true", "false"]),
];

pub(super) fn runs_nothing(setting: &Setting) -> bool {
    let value = setting.value.as_deref().unwrap_or("true");
    let is_key = |pattern: &str| matches(pattern, &setting.key);
    if let Some((_, values)) = CHOICES.iter().find(|(pattern, _)| is_key(pattern)) {
        values.contains(&value)
    } else if ADDRESSES.split_whitespace().any(is_key) {
        is_plain_address(value)
    } else {
        HARMLESS.split_whitespace().any(is_key)
    }
}

fn matches(pattern: &str, key: &str) -> bool {
    let fits = |(pattern, part): (Option<&str>, Option<&str>)| {
        pattern == part || pattern == Some("*") && part.is_some()
    };
    split(pattern).into_iter().zip(split(key)).all(fits)
}

/// The section, the subsection and the name.
fn split(key: &str) -> [Option<&str>; 3] {
    let Some((heading, name)) = key.rsplit_once('.') else { return [None, None, Some(key)] };
    match heading.split_once('.') {
        Some((section, subsection)) => [Some(section), Some(subsection), Some(name)],
        None => [Some(heading), None, Some(name)],
    }
}

/// For `helper::address` or `helper://address`, git runs `git-remote-helper`.
fn is_plain_address(address: &str) -> bool {
    let is_in_scheme = |next: char| next.is_ascii_alphanumeric() || "+-.".contains(next);
    let rest = address.trim_start_matches(is_in_scheme);
    let scheme = &address[..address.len() - rest.len()];
    let has_helper =
        rest.starts_with("::") || rest.starts_with("://") && !SCHEMES.contains(&scheme);
    !has_helper && !address.starts_with('-') && !address.contains(char::is_control)
}
