//! `notioncode unshare`

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::cli::terminal::{one_line, say};
use crate::control::{Client, ControlRequest, Unshared};
use crate::fs::resolve;
use crate::share::{KeptWorktree, ShareRecords, Worktree};
use crate::store::Store;

/// Stop sharing a project, and end its chats
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode unshare\n  notioncode unshare app")]
pub struct Unshare {
    /// The project's folder, or the name that it is shared under [default: the current directory]
    project: Option<PathBuf>,
    /// Every shared project
    #[arg(long, conflicts_with = "project")]
    all: bool,
}

impl Unshare {
    pub async fn run(self) -> Result<()> {
        let state = crate::cli::settings()?.paths.state;
        let shared = ShareRecords(Store::open(&state)?).names()?;
        if shared.is_empty() {
            return Ok(say("No project is shared.")?);
        }
        let roots = if self.all {
            shared.iter().map(|(_, root)| root).collect()
        } else {
            vec![choose(&shared, self.project.as_deref())?]
        };
        for root in roots {
            withdraw(&state, root, false).await?;
        }
        Ok(())
    }
}

fn choose<'a>(shared: &'a [(String, PathBuf)], given: Option<&Path>) -> Result<&'a PathBuf> {
    let folder = resolve(&std::path::absolute(given.unwrap_or(Path::new(".")))?);
    let name = given.map(|given| given.to_string_lossy().to_lowercase());
    let by_folder = shared.iter().find(|(_, root)| *root == folder);
    let by_name = shared.iter().find(|(shared, _)| Some(shared.to_lowercase()) == name);
    // The roots are in no order, so the nearest is looked for.
    let around = shared.iter().filter(|(_, root)| given.is_none() && folder.starts_with(root));
    let Some((_, root)) = by_folder.or(by_name).or(around.max_by_key(|(_, root)| root)) else {
        let names: Vec<_> = shared.iter().map(|(name, _)| name.as_str()).collect();
        bail!("that project is not shared; name one of these: {}", names.join(", "));
    };
    Ok(root)
}

pub fn is_shared(store: &Store, root: &Path) -> Result<bool> {
    Ok(ShareRecords(store.clone()).names()?.iter().any(|(_, shared)| shared == root))
}

/// With `only_if_left`, a project that is kept or has another terminal stays shared. With no daemon
/// to judge that, the next one does.
pub async fn withdraw(state: &Path, root: &Path, only_if_left: bool) -> Result<()> {
    let store = Store::open(state)?;
    let mut worktrees = Vec::new();
    if Client::daemon(state)?.is_none() && !only_if_left {
        let ended = ShareRecords(store.clone()).remove(root)?;
        worktrees.extend(ended.into_iter().filter_map(|it| it.remove_or_keep(&store)));
    }
    // One that was starting meanwhile may have read the record.
    while crate::control::daemon_holds_place(state) {
        if let Some(client) = Client::daemon(state)? {
            let request = ControlRequest::Unshare { root: root.to_owned(), only_if_left };
            worktrees.extend(client.call::<Unshared>(&request).await?.worktrees);
            break;
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    if !is_shared(&store, root)? {
        say(format!("{} is no longer shared.", one_line(root.display())))?;
    }
    worktrees.iter().try_for_each(|kept| explain(root, kept))
}

fn explain(project: &Path, kept: &KeptWorktree) -> Result<()> {
    let Worktree { root, branch, top, .. } = &kept.worktree;
    let quoted = |path: &Path| anyhow::Ok(one_line(shlex::try_quote(&path.to_string_lossy())?));
    let git = format!("git -C {}", quoted(project)?);
    say(format!(
        "\nA chat's work is kept in {}, on the branch {branch}.",
        one_line(root.display())
    ))?;
    say(format!("It stays because {}. To discard all of it:", one_line(&kept.reason)))?;
    say(format!("  {git} worktree remove --force --force {}", quoted(top)?))?;
    Ok(say(format!("  {git} branch -D {branch}"))?)
}
