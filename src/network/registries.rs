//! Asks the user's own package managers which registries they use.
//!
//! They run outside the sandbox, so nothing that a command can write may steer them.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use regex::Regex;

use super::destination::Destination;
use crate::tasks::lock;

const MOST_SURVEYS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(10);

/// Pip knows from which host its default index serves files.
const PIP_SCRIPT: &str = "\
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
options = create_command('download').parse_args([])[0]
for url in [options.index_url, *options.extra_index_urls]:
    print('index =', url)
    if url.startswith(PyPI.url): print('index = https://' + PyPI.file_storage_domain)
print('proxy =', options.proxy)";

/// A command line, and what marks the lines of its output that name registries.
const QUESTIONS: [(&[&str], &str); 6] = [
    (&["npm", "config", "list", "--long"], r"^(@\S+:)?registry = "),
    (&["pnpm", "config", "get", "registry"], "^http"),
    (&["yarn", "config", "get", "registry"], "^http"),
    (&["python3", "-c", PIP_SCRIPT], "^index = "),
    (&["uv", "pip", "install", "--help"], "default package index"),
    (&["go", "env", "GOPROXY"], "http"),
];

/// None of them may go to the network to answer.
const QUIET: [(&str, &str); 6] = [
    ("npm_config_update_notifier", "false"),
    ("npm_config_logs_max", "0"),
    ("COREPACK_ENABLE_NETWORK", "0"),
    ("GOTOOLCHAIN", "local"),
    ("PYTHONDONTWRITEBYTECODE", "1"),
    ("COLUMNS", "1000"),
];

const REGISTRY_VARIABLES: &str = "NPM_CONFIG_REGISTRY YARN_REGISTRY YARN_NPM_REGISTRY_SERVER \
    BUN_CONFIG_REGISTRY COREPACK_NPM_REGISTRY PIP_INDEX_URL PIP_EXTRA_INDEX_URL UV_INDEX_URL \
    UV_DEFAULT_INDEX GOPROXY RUSTUP_DIST_SERVER";

type Variables = BTreeMap<String, String>;
type Survey = Arc<OnceLock<Arc<Registries>>>;

#[derive(Default)]
pub struct Registries {
    pub hosts: HashSet<Destination>,
    /// The proxy that npm or pip is set to use. It may hold a password.
    pub proxy: Option<String>,
}

/// One survey for each set of variables, oldest first.
#[derive(Default)]
pub struct Surveys(Mutex<VecDeque<(Variables, Survey)>>);

impl Surveys {
    /// The first call with these variables waits for the tools.
    pub fn result(&self, variables: Variables, writable: &[PathBuf]) -> Arc<Registries> {
        let variables = untainted(variables, writable);
        let survey = self.find(&variables);
        survey.get_or_init(|| Arc::new(take_survey(&variables, writable))).clone()
    }

    fn find(&self, variables: &Variables) -> Survey {
        let mut surveys = lock(&self.0);
        if let Some((_, survey)) = surveys.iter().find(|(known, _)| known == variables) {
            return survey.clone();
        }
        if surveys.len() == MOST_SURVEYS {
            surveys.pop_front();
        }
        let survey = Survey::default();
        surveys.push_back((variables.clone(), survey.clone()));
        survey
    }
}

/// The variables may hold a proxy's password.
impl std::fmt::Debug for Surveys {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("surveys")
    }
}

/// Without the paths that lead to where commands write, such as a project's `.venv/bin`.
fn untainted(mut variables: Variables, writable: &[PathBuf]) -> Variables {
    let is_tainted = |part: &&str| {
        let is_named = writable.iter().any(|folder| part.contains(&*folder.to_string_lossy()));
        is_named || (part.starts_with('/') && is_within(Path::new(part), writable))
    };
    for value in variables.values_mut() {
        *value = value.split(':').filter(|part| !is_tainted(part)).collect::<Vec<_>>().join(":");
    }
    variables.retain(|_, value| !value.is_empty());
    variables
}

fn is_within(path: &Path, folders: &[PathBuf]) -> bool {
    let real = path.canonicalize().unwrap_or_default();
    folders.iter().any(|folder| path.starts_with(folder) || real.starts_with(folder))
}

fn take_survey(variables: &Variables, writable: &[PathBuf]) -> Registries {
    let home = std::env::home_dir().unwrap_or_default();
    let mut reports = Vec::new();
    let mut proxy = None;
    for ((_, marker), output) in QUESTIONS.iter().zip(ask_all(variables, &home, writable)) {
        let marker = Regex::new(marker).expect("the markers are valid");
        reports.extend(output.lines().filter(|line| marker.is_match(line)).map(str::to_owned));
        let is_proxy =
            |line: &&str| line.starts_with("proxy =") || line.starts_with("https-proxy =");
        proxy = proxy.or(output.lines().filter(is_proxy).flat_map(urls).next().map(str::to_owned));
    }
    let is_registry =
        |name: &str| REGISTRY_VARIABLES.split(' ').any(|it| it.eq_ignore_ascii_case(name));
    reports.extend(variables.iter().filter(|(name, _)| is_registry(name)).map(|it| it.1.clone()));
    let cargo_home = variables.get("CARGO_HOME").map_or_else(|| home.join(".cargo"), PathBuf::from);
    if !is_within(&cargo_home, writable) {
        reports.extend(cargo_registries(&cargo_home));
    }
    if !is_within(&home.join(".m2"), writable) {
        reports.extend(maven_repositories(&home.join(".m2")));
    }
    if !is_within(&home.join(".config/uv"), writable) {
        reports.extend(uv_indexes(&home.join(".config/uv")));
    }
    let hosts = reports.iter().flat_map(|line| urls(line)).filter_map(Destination::of_url);
    Registries { hosts: hosts.map(|host| host.merged()).collect(), proxy }
}

/// The output for each of [`QUESTIONS`], which is empty if the tool is missing or fails.
fn ask_all(variables: &Variables, home: &Path, writable: &[PathBuf]) -> [String; QUESTIONS.len()] {
    let start = |line: &[&str]| {
        let program = which::which_in(line[0], variables.get("PATH"), "/").ok();
        let program = program.filter(|program| !is_within(program, writable))?;
        let output = tempfile::tempfile().ok()?;
        let mut command = Command::new(program);
        command.args(&line[1..]).current_dir("/").env_clear();
        command.envs(variables).env("HOME", home).envs(QUIET);
        command.stdin(Stdio::null()).stdout(output.try_clone().ok()?).stderr(Stdio::null());
        Some((command.spawn().ok()?, output))
    };
    let deadline = Instant::now() + PATIENCE;
    let finish = |(mut child, mut output): (std::process::Child, File)| {
        while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
            thread::sleep(POLL);
        }
        let _ = child.kill();
        let _ = child.wait();
        output.rewind().and_then(|()| io::read_to_string(output)).ok()
    };
    let running = QUESTIONS.map(|(line, _)| start(line));
    running.map(|child| child.and_then(finish).unwrap_or_default())
}

/// Cargo has no command for it. Its settings name sparse indexes, and for each that it has used it
/// keeps a folder named after the host, which says where downloads come from. A git index is left
/// out, because its host serves much else.
fn cargo_registries(cargo_home: &Path) -> Vec<String> {
    let read = |path: PathBuf| fs::read_to_string(path).unwrap_or_default();
    let settings = read(cargo_home.join("config.toml")) + "\n" + &read(cargo_home.join("config"));
    let is_index = |line: &&str| line.contains("sparse+") && !line.trim_start().starts_with('#');
    let mut reports: Vec<_> = settings.lines().filter(is_index).map(str::to_owned).collect();
    for entry in fs::read_dir(cargo_home.join("registry/index")).into_iter().flatten().flatten() {
        let index = serde_json::from_str(&read(entry.path().join("config.json")));
        let Ok(serde_json::Value::Object(index)) = index else { continue };
        reports.extend(index.get("dl").and_then(|url| url.as_str()).map(str::to_owned));
        if let Some((host, _hash)) = entry.file_name().to_string_lossy().rsplit_once('-')
            && !entry.path().join(".git").exists()
        {
            reports.push(format!("https://{host}"));
        }
    }
    reports
}

/// Its help gives only the default index.
fn uv_indexes(folder: &Path) -> Vec<String> {
    let settings = fs::read_to_string(folder.join("uv.toml")).unwrap_or_default();
    let index = Regex::new(r"^\s*((extra-)?index-)?url\s*=").expect("it is valid");
    settings.lines().filter(|line| index.is_match(line)).map(str::to_owned).collect()
}

fn maven_repositories(folder: &Path) -> Vec<String> {
    let settings = fs::read_to_string(folder.join("settings.xml")).unwrap_or_default();
    let url_or_comment = Regex::new(r"(?s)<!--.*?-->|<url>([^<]+)</url>").expect("it is valid");
    let found = url_or_comment.captures_iter(&settings);
    found.filter_map(|found| Some(found.get(1)?.as_str().to_owned())).collect()
}

fn urls(line: &str) -> impl Iterator<Item = &str> {
    static URL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"https?://[^\s"'<>,|()]+"#).expect("it is valid"));
    URL.find_iter(line).map(|url| url.as_str())
}
