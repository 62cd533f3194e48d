//! A source checkout of OpenCode that the operator prepared. It is checked and never cloned or
//! installed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fs_err as fs;
use git2::{Repository, StatusOptions};

use super::embedded;

/// The package whose dependencies and `@/` paths the adapter has to see.
const PACKAGE: &str = "packages/opencode";

pub fn is_checkout(dir: &Path) -> bool {
    dir.join(".git").exists() || dir.join(PACKAGE).exists()
}

/// The untracked folder that holds the adapter.
pub fn store(checkout: &Path) -> PathBuf {
    checkout.join(PACKAGE).join(".notioncode")
}

pub fn check(checkout: &Path, commit: &str) -> Result<()> {
    let place = checkout.display();
    let unusable =
        || format!("{place} is not a git checkout of OpenCode; check OPENCODE_MCP_RUNTIME_DIR");
    let repository = Repository::open(checkout).with_context(unusable)?;
    let head = repository
        .head()
        .and_then(|head| head.peel_to_commit())
        .with_context(unusable)?
        .id()
        .to_string();
    ensure!(
        head == commit,
        "the checkout {place} is at commit {head}, not OpenCode's pinned one; run `git checkout \
         {commit}` there, or unset OPENCODE_MCP_RUNTIME_DIR"
    );
    let changes = repository
        .statuses(Some(StatusOptions::new().include_untracked(false).include_ignored(false)))?;
    if let Some(change) = changes.iter().next() {
        let file = String::from_utf8_lossy(change.path_bytes());
        bail!(
            "the checkout {place} has modified tracked files, such as `{file}`; run `git stash` \
             there"
        );
    }
    Ok(())
}

pub fn place_adapter(folder: &Path) -> Result<()> {
    embedded::extract(&embedded::WORKER, folder)?;
    embedded::extract(&embedded::LINK, folder)?;
    Ok(fs::rename(folder.join("checkout.js"), folder.join("upstream.js"))?)
}

#[cfg(test)]
mod tests {
    use git2::Signature;
    use tempfile::TempDir;

    use super::*;

    fn stage(repository: &Repository, file: &str, contents: &str) -> git2::Oid {
        fs::write(repository.workdir().unwrap().join(file), contents).unwrap();
        let mut index = repository.index().unwrap();
        index.add_path(Path::new(file)).unwrap();
        index.write().unwrap();
        index.write_tree().unwrap()
    }

    fn checkout() -> (TempDir, Repository, String) {
        let folder = tempfile::tempdir().unwrap();
        let repository = Repository::init(folder.path()).unwrap();
        let author = Signature::now("Test", "test@example.com").unwrap();
        let tree = stage(&repository, "tool.ts", "one");
        let commit = repository.commit(
            Some("HEAD"),
            &author,
            &author,
            "Start",
            &repository.find_tree(tree).unwrap(),
            &[],
        );
        (folder, repository, commit.unwrap().to_string())
    }

    fn assert_refused(folder: &TempDir, commit: &str, expected: &str) {
        let error = check(folder.path(), commit).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }

    #[test]
    fn the_pinned_commit_passes_with_the_adapter_in_it() {
        let (folder, _, commit) = checkout();
        place_adapter(&store(folder.path())).unwrap();
        assert!(is_checkout(folder.path()) && store(folder.path()).join("upstream.js").is_file());
        check(folder.path(), &commit).unwrap();
    }

    #[test]
    fn another_commit_is_refused() {
        let pinned = "1".repeat(40);
        assert_refused(&checkout().0, &pinned, &format!("git checkout {pinned}"));
    }

    #[test]
    fn a_modified_deleted_or_staged_file_is_refused() {
        let (folder, repository, commit) = checkout();
        fs::write(folder.path().join("tool.ts"), "two").unwrap();
        assert_refused(&folder, &commit, "`tool.ts`");
        fs::remove_file(folder.path().join("tool.ts")).unwrap();
        assert_refused(&folder, &commit, "`tool.ts`");
        stage(&repository, "tool.ts", "one");
        stage(&repository, "added.ts", "new");
        assert_refused(&folder, &commit, "`added.ts`");
    }

    #[test]
    fn sources_without_history_are_refused() {
        let folder = tempfile::tempdir().unwrap();
        assert!(!is_checkout(folder.path()));
        fs::create_dir_all(folder.path().join(PACKAGE)).unwrap();
        assert!(is_checkout(folder.path()));
        assert_refused(&folder, "any", "not a git checkout");
    }
}
