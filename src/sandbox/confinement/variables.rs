//! The environment of a worker: an allowlist of the owner's, then our own private folders.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::caches::Caches;
use super::session::{is_of_session, renew_agent};
use super::toolchains::{CERTIFICATE_VARIABLES, HOMES};
use crate::linux::plan::Occupant;
use crate::sandbox::home::Home;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Compared without regard to case, as npm and the proxy variables are.
const ALLOWED: &str = "PATH LANG LANGUAGE TZ USER LOGNAME SHELL LOCALE_ARCHIVE HTTP_PROXY \
    HTTPS_PROXY ALL_PROXY NO_PROXY GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME \
    GIT_COMMITTER_EMAIL EMAIL CC CXX AR CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH LIBRARY_PATH \
    LD_LIBRARY_PATH PKG_CONFIG_PATH CMAKE_PREFIX_PATH RUSTUP_TOOLCHAIN RUSTUP_DIST_SERVER \
    RUSTUP_AUTO_INSTALL RUSTFLAGS RUST_BACKTRACE CARGO_BUILD_JOBS CARGO_NET_OFFLINE \
    CARGO_NET_GIT_FETCH_WITH_CLI CARGO_HTTP_PROXY CARGO_REGISTRIES_CRATES_IO_PROTOCOL \
    NPM_CONFIG_REGISTRY NPM_CONFIG_PROXY NPM_CONFIG_HTTPS_PROXY NPM_CONFIG_NOPROXY YARN_REGISTRY \
    YARN_NPM_REGISTRY_SERVER BUN_CONFIG_REGISTRY COREPACK_NPM_REGISTRY PIP_INDEX_URL \
    PIP_EXTRA_INDEX_URL PIP_FIND_LINKS PIP_NO_INDEX PIP_TRUSTED_HOST PIP_DEFAULT_TIMEOUT \
    PIP_DISABLE_PIP_VERSION_CHECK UV_INDEX_URL UV_DEFAULT_INDEX UV_NATIVE_TLS PYENV_VERSION \
    VIRTUAL_ENV CONDA_PREFIX PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE RBENV_VERSION GOPROXY \
    GOPRIVATE GONOSUMDB GOSUMDB GOFLAGS GOTOOLCHAIN PNPM_HOME";

/// No setting passes these on.
const OUR_SECRETS: [&str; 5] = [
    "OPENCODE_SERVER_PASSWORD",
    "OPENCODE_API_TOKEN",
    "OPENCODE_MCP_TOKEN",
    "NOTION_TOKEN_V2",
    "NOTION_ACCOUNT_FILE",
];

const IN_HOME: [(&str, &str); 4] = [
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
];

const FOR_BUN: [(&str, &str); 8] = [
    // A worker makes hundreds of calls, not millions. Compiling sooner and less takes a fifth off
    // the small ones. The worker removes these once its engine has read them, so that no language
    // server or formatter sees them.
    ("BUN_JSC_thresholdForJITAfterWarmUp", "100"),
    ("BUN_JSC_thresholdForOptimizeAfterWarmUp", "300"),
    ("BUN_JSC_maximumInliningDepth", "2"),
    ("BUN_JSC_useFTLJIT", "0"),
    ("BUN_JSC_useOMGJIT", "0"),
    ("BUN_JSC_numberOfGCMarkers", "1"),
    ("OPENCODE_DISABLE_LSP_DOWNLOAD", "1"),
    // The cache would lie in the home, where a command could leave code for the next worker.
    ("BUN_RUNTIME_TRANSPILER_CACHE_PATH", "0"),
];

/// Nobody is at the keyboard. Without a terminal, Python would hold its output back until it ends.
const UNATTENDED: [(&str, &str); 5] = [
    ("TERM", "dumb"),
    ("PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("PYTHONUNBUFFERED", "1"),
];

/// This process's environment, without our own secrets. An owner sends it with a claim.
pub fn user_variables() -> BTreeMap<String, String> {
    let all = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    all.filter(|(name, _)| !OUR_SECRETS.contains(&name.as_str())).collect()
}

/// Those that hold no credentials, and the `extra` ones that the user has allowed.
fn ordinary_variables(
    mut variables: BTreeMap<String, String>,
    extra: &[String],
) -> BTreeMap<String, String> {
    variables.retain(|name, value| {
        let passes = extra.contains(name) || (is_allowed(name) && !has_credentials(value));
        passes && !OUR_SECRETS.contains(&name.as_str()) && !value.contains('\0')
    });
    variables
}

/// Those that may be kept on the disk for a later server.
pub fn storable_variables(
    variables: BTreeMap<String, String>,
    extra: &[String],
) -> BTreeMap<String, String> {
    let mut session = variables.clone();
    // In `ssh://me@host` there is only a name.
    let has_password =
        |value: &str| url::Url::parse(value).is_ok_and(|url| url.password().is_some());
    session.retain(|name, value| is_of_session(name) && !has_password(value));
    ordinary_variables(variables, extra).into_iter().chain(session).collect()
}

/// All of the user's, for a command that a person has allowed outside the sandbox. No program is
/// looked for in `writable`, where the AI could have left its own `git`.
pub fn unsandboxed_variables(
    mut variables: BTreeMap<String, String>,
    writable: &[PathBuf],
) -> BTreeMap<String, String> {
    if let Some(path) = variables.get_mut("PATH") {
        let is_writable = |entry: &Path| writable.iter().any(|folder| entry.starts_with(folder));
        let is_safe = |entry: &&str| {
            !is_writable(Path::new(entry)) && !is_writable(&crate::fs::resolve(Path::new(entry)))
        };
        *path = path.split(':').filter(is_safe).collect::<Vec<_>>().join(":");
    }
    renew_agent(&mut variables);
    let names: Vec<_> = variables.keys().cloned().collect();
    let mut variables = complete(variables, &names, Path::new("/nonexistent"));
    let home = || user_home().to_string_lossy().into_owned();
    variables.entry("HOME".to_owned()).or_insert_with(home);
    variables.extend(UNATTENDED.map(|(name, value)| (name.to_owned(), value.to_owned())));
    variables
}

/// Filters by the allowlist, and spells out the toolchain homes that a private `HOME` would lose.
pub fn complete(
    mut variables: BTreeMap<String, String>,
    extra: &[String],
    user_home: &Path,
) -> BTreeMap<String, String> {
    variables = ordinary_variables(variables, extra);
    for home in HOMES {
        if let Some(folder) =
            home.default.map(|default| user_home.join(default)).filter(|folder| folder.is_dir())
        {
            variables
                .entry(home.variable.to_owned())
                .or_insert_with(|| folder.to_string_lossy().into_owned());
        }
    }
    // A relative entry would let a file in the project stand in for a program that runs unasked,
    // such as `rg`.
    let entries = variables.get("PATH").into_iter().flat_map(|path| path.split(':'));
    let path = entries.filter(|entry| entry.starts_with('/')).collect::<Vec<_>>().join(":");
    variables
        .insert("PATH".to_owned(), if path.is_empty() { DEFAULT_PATH.to_owned() } else { path });
    variables
}

pub fn user_home() -> PathBuf {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    home.unwrap_or_else(|| "/nonexistent".into())
}

pub fn for_occupant(
    mut variables: BTreeMap<String, String>,
    occupant: &Occupant,
    home: &Home,
    caches: &Caches,
) -> BTreeMap<String, String> {
    let folders = [("HOME", home.home.clone()), ("TMPDIR", home.tmp.clone())]
        .into_iter()
        .chain(IN_HOME.map(|(name, folder)| (name, home.home.join(folder))))
        // Where zsh puts a here-document.
        .chain([("TMPPREFIX", home.tmp.join("zsh"))]);
    variables.extend(
        folders.map(|(name, folder)| (name.to_owned(), folder.to_string_lossy().into_owned())),
    );
    let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
    variables.extend(UNATTENDED.map(owned));
    // Without it, programs such as pnpm keep their locks in `/tmp`.
    let temp = home.tmp.to_string_lossy().into_owned();
    variables.entry("XDG_RUNTIME_DIR".to_owned()).or_insert(temp);
    caches.set_variables(&mut variables);
    add_java_options(&mut variables, home);
    if let Occupant::Program { .. } = occupant {
        variables.extend(FOR_BUN.map(owned));
        // It looks for programs in its cache, which must not be one that other threads can write.
        let cache = home.home.join(".worker-cache");
        variables.insert("XDG_CACHE_HOME".to_owned(), cache.to_string_lossy().into_owned());
    } else if let Some(path) = variables.get_mut("PATH") {
        *path = caches.search_path(path, home);
    }
    if nix::unistd::geteuid().is_root() {
        // As root, tar restores owners, and fails without the capability.
        variables.entry("TAR_OPTIONS".to_owned()).or_insert_with(|| "--no-same-owner".to_owned());
    }
    variables
}

/// Java heeds neither `HOME` nor `TMPDIR`.
fn add_java_options(variables: &mut BTreeMap<String, String>, home: &Home) {
    let options = variables.entry("JAVA_TOOL_OPTIONS".to_owned()).or_default();
    for (property, folder) in [("user.home", &home.home), ("java.io.tmpdir", &home.tmp)] {
        let folder = folder.to_string_lossy();
        let quote = if folder.contains('"') { '\'' } else { '"' };
        let gap = if options.is_empty() { "" } else { " " };
        *options += &format!("{gap}-D{property}={quote}{folder}{quote}");
    }
}

fn is_allowed(name: &str) -> bool {
    const LOCALE: &str = "ALL CTYPE COLLATE MESSAGES MONETARY NUMERIC TIME";
    let listed = |names: &str, name: &str| {
        names.split_whitespace().any(|listed| listed.eq_ignore_ascii_case(name))
    };
    listed(ALLOWED, name)
        || listed(CERTIFICATE_VARIABLES, name)
        || name.strip_prefix("LC_").is_some_and(|category| listed(LOCALE, category))
        || HOMES.iter().any(|home| home.variable == name)
}

/// Whether `text` holds a URL with a user or a query, or a bare `user:password@host`.
pub fn has_credentials(text: &str) -> bool {
    text.split([' ', '\t', '\n', ',']).any(|word| match word.split_once("://") {
        Some((_, rest)) => rest.contains(['@', '?']),
        None => word
            .split_once('@')
            .is_some_and(|(user, _)| user.contains(':') && !user.starts_with('/')),
    })
}
