//! `notioncode allow`

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::terminal::{one_line, say, say_json};
use crate::config::{Grant, GrantFile, HostPattern, Settings, StoredGrant, is_own_secret};
use crate::control::{Client, ControlRequest, ServerStatus};
use crate::fs::resolve;

/// A suspended server must not hold this up.
const PATIENCE: Duration = Duration::from_secs(2);

/// Grant something to this project from its next call, take a grant back, or list them
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode allow read ../shared-library\n  notioncode allow \
        host '*.example.com'\n  notioncode allow env DATABASE_URL\n  notioncode allow command \
        'npm test *'")]
pub struct Allow {
    /// What to grant. Without it, the grants are listed
    kind: Option<Kind>,
    /// A path, a host, a variable's name, or a command that may end in *
    value: Option<String>,
    /// For every project
    #[arg(long, conflicts_with = "root")]
    everywhere: bool,
    /// Take the grant back
    #[arg(long, requires = "kind")]
    remove: bool,
    /// The project's folder [default: the nearest project at or above the current directory]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// List the grants as JSON
    #[arg(long, conflicts_with = "kind")]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Read,
    Write,
    Host,
    Env,
    Command,
    Edits,
}

impl Allow {
    pub async fn run(self) -> Result<()> {
        let settings = super::settings()?;
        let file = GrantFile::in_state(&settings.paths.state);
        let project = match &self.root {
            _ if self.everywhere => None,
            // A grant can be taken back after its project has gone.
            Some(root) if self.remove => Some(resolve(&std::path::absolute(root)?)),
            Some(root) => Some(settings.check_root(root)?),
            None => Some(nearest_project(&settings, &file).await?),
        };
        let Some(kind) = self.kind else { return list(&file, project.as_deref(), self.json) };
        let grant = kind.with(self.value.as_deref().map(str::trim), &settings)?;
        let place = place(project.as_deref());
        let mut stored = StoredGrant { project, grant: grant.clone(), content: None };
        if self.remove {
            ensure!(
                file.remove(&stored)?,
                "{grant} is not granted {place}; `notioncode allow` lists what is"
            );
            return Ok(say(one_line(format!("Took back {grant} {place}.")))?);
        }
        if let Some(root) = &stored.project {
            settings.check_root(root).context("run this in a project, or give --root")?;
        }
        match &grant {
            Grant::Env(name) => stored.content = Some(value_of(name)?),
            Grant::Read(path) | Grant::Write(path) => check_path(path, &stored, &settings)?,
            _ => {}
        }
        file.add(vec![stored])?;
        Ok(say(one_line(format!("Allowed {grant} {place}, from the next call.")))?)
    }
}

impl Kind {
    fn with(self, value: Option<&str>, settings: &Settings) -> Result<Grant> {
        let path = |text: &str| {
            let path = match Path::new(text).strip_prefix("~") {
                Ok(rest) => settings.paths.home.join(rest),
                Err(_) => std::path::absolute(text)?,
            };
            anyhow::Ok(resolve(&path))
        };
        Ok(match (self, value.filter(|value| !value.is_empty())) {
            (Self::Edits, None) => Grant::Edits,
            (Self::Edits, Some(_)) => bail!("`edits` takes no value; for one path, use `write`"),
            (_, None) => bail!("say what to allow; `notioncode allow --help` has examples"),
            (Self::Read, Some(text)) => Grant::Read(path(text)?),
            (Self::Write, Some(text)) => Grant::Write(path(text)?),
            (Self::Host, Some(text)) => Grant::Host(text.parse::<HostPattern>()?.to_string()),
            (Self::Env, Some(name)) => Grant::Env(name.to_owned()),
            (Self::Command, Some(pattern)) => Grant::Command(pattern.to_owned()),
        })
    }
}

fn value_of(name: &str) -> Result<String> {
    ensure!(
        name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'),
        "give only the variable's name; its value is taken from this shell"
    );
    ensure!(!is_own_secret(name), "{name} never reaches a command");
    std::env::var(name).ok().with_context(|| {
        format!("{name} is not set in this shell, or is not UTF-8; export it, and run this again")
    })
}

fn check_path(path: &Path, stored: &StoredGrant, settings: &Settings) -> Result<()> {
    let private = [&settings.paths.state, &settings.paths.config, &settings.notion.account_file];
    ensure!(
        !private.into_iter().any(|ours| path.starts_with(resolve(ours))),
        "{} is one of notioncode's own files, which no grant covers",
        path.display()
    );
    let is_inside = stored.project.as_ref().is_some_and(|root| path.starts_with(root));
    ensure!(is_inside || path.exists(), "{} does not exist; make it first", path.display());
    ensure!(
        !is_inside || !path.is_dir(),
        "{} is in the project, where a grant names one secret or protected file",
        path.display()
    );
    Ok(())
}

/// The nearest folder that is served, has grants or is a repository; or else the current one.
async fn nearest_project(settings: &Settings, file: &GrantFile) -> Result<PathBuf> {
    let here = std::env::current_dir()
        .context("the current directory is gone; name the project with `--root`")?;
    let mut known: Vec<_> = file.read()?.into_iter().filter_map(|stored| stored.project).collect();
    let request = ControlRequest::Status { memory: false };
    for client in Client::all(&settings.paths.state)? {
        let answer = tokio::time::timeout(PATIENCE, client.call::<ServerStatus>(&request)).await;
        if let Ok(Ok(status)) = answer {
            known.extend(status.report.projects.into_iter().map(|project| project.root));
        }
    }
    let is_known = |folder: &&Path| known.iter().any(|root| root == folder);
    let is_repository =
        |folder: &&Path| folder.join(".git").exists() && settings.check_root(folder).is_ok();
    let nearest = here.ancestors().find(|folder| is_known(folder) || is_repository(folder));
    Ok(nearest.unwrap_or(&here).to_owned())
}

/// Without a project, the grants of all. It never shows a variable's value.
fn list(file: &GrantFile, project: Option<&Path>, as_json: bool) -> Result<()> {
    let mut grants = file.read()?;
    grants.retain(|stored| project.is_none_or(|root| stored.holds_in(root)));
    if as_json {
        let shown = grants.into_iter().map(|stored| StoredGrant { content: None, ..stored });
        return Ok(say_json(&json!({"grants": shown.collect::<Vec<_>>()}))?);
    }
    if grants.is_empty() {
        let place = project.map_or("anywhere".to_owned(), |root| place(Some(root)));
        say(one_line(format!("Nothing is granted {place}.")))?;
    }
    for StoredGrant { grant, project, .. } in grants {
        say(one_line(format!("{grant}  ({})", place(project.as_deref()))))?;
    }
    Ok(())
}

fn place(project: Option<&Path>) -> String {
    project.map_or("everywhere".to_owned(), |root| format!("in {}", root.display()))
}
