//! Carries the harmless part of the user's settings for git and package managers into the sandbox.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use git2::{Config, ConfigEntry, ConfigLevel};

use super::caches::Caches;
use super::grants::existing;
use super::variables::has_credentials;
use crate::fs::{Repository, regular};
use crate::linux::plan::Seed;

/// None of these runs a program or holds a secret.
const GIT_KEYS: &str = "user.name user.email author.name author.email committer.name \
    committer.email init.defaultbranch core.autocrlf core.eol core.safecrlf core.quotepath \
    core.whitespace pull.rebase pull.ff push.default push.autosetupremote merge.ff \
    merge.conflictstyle rebase.autostash rebase.autosquash fetch.prune diff.algorithm diff.renames \
    safe.directory";

const NPM_KEYS: &str = "registry proxy https-proxy noproxy strict-ssl fund audit update-notifier \
    save-exact save-prefix legacy-peer-deps ignore-scripts engine-strict min-release-age \
    prefer-offline nodedir omit-lockfile-registry-resolved";

const PIP_KEYS: &str = "index-url extra-index-url trusted-host proxy timeout require-virtualenv";

/// Tools look for these in every folder above the one they run in, and some fail on one that they
/// cannot read.
const INHERITED: &str = ".gitignore .gitattributes .ignore .editorconfig .python-version \
    .ruby-version .node-version .nvmrc .tool-versions rust-toolchain rust-toolchain.toml";
const UV_SETTINGS: &str = ".config/uv/uv.toml";
const CARGO_SETTINGS: [&str; 2] = ["config.toml", "config"];

pub struct UserSettings {
    pub seeds: Vec<Seed>,
    /// Files that commands may read where they are.
    pub files: Vec<PathBuf>,
}

pub fn collect(
    user_home: &Path,
    root: &Path,
    repository: Option<&Repository>,
    variables: &BTreeMap<String, String>,
    caches: &Caches,
) -> UserSettings {
    let mut files = Vec::new();
    for folder in root.ancestors().skip(1) {
        files.extend(INHERITED.split_whitespace().filter_map(|name| regular(folder.join(name))));
        files.extend(existing(cargo_settings(&folder.join(".cargo")).map(|(path, _)| path)));
    }
    if let Some(cover) = &caches.cargo_cover {
        files.retain(|path| !path.starts_with(&cover.shared));
    }
    let (mut git, excludes) = git_settings(repository).unwrap_or_default();
    if let Some(path) = existing([excludes.unwrap_or_else(|| user_home.join(".config/git/ignore"))])
        .find(|path| path.is_file())
    {
        // Ripgrep reads this line too, and before 14.0 takes quotes for a part of the name.
        let name = path.to_string_lossy();
        let needs_quotes = name.contains(['"', '\\', '#', ';', '\n']) || name.ends_with(' ');
        let value = if needs_quotes { quote_for_git(&name) } else { name.into_owned() };
        git += &format!("[core]\n\texcludesfile = {value}\n");
        files.push(path);
    }
    let pip = [".config/pip/pip.conf", ".pip/pip.conf"]
        .into_iter()
        .map(|name| user_home.join(name))
        .find(|path| path.is_file());
    let uv = fs::read_to_string(user_home.join(UV_SETTINGS)).ok();
    let in_home = [
        (UV_SETTINGS, uv.filter(|text| !may_hold_secret(text)).unwrap_or_default()),
        (".gitconfig", git),
        (".npmrc", keep_keys(&user_home.join(".npmrc"), NPM_KEYS)),
        (".config/pip/pip.conf", pip.map(|path| keep_keys(&path, PIP_KEYS)).unwrap_or_default()),
    ];
    let in_home = in_home.into_iter().filter(|(_, text)| !text.is_empty());
    let mut seeds: Vec<_> =
        in_home.map(|(path, text)| Seed { path: path.into(), text, replace: false }).collect();

    // Cargo finds the user's settings by itself from a root beneath them, and would apply their
    // lists twice.
    let cargo = variables.get("CARGO_HOME").and_then(|folder| cargo_settings(Path::new(folder)));
    let cargo = cargo.filter(|(path, _)| !existing([path]).any(|path| files.contains(&path)));
    let maven = fs::read_to_string(user_home.join(".m2/settings.xml")).ok();
    let in_caches = [
        ("cargo/config.toml", cargo.map(|(_, text)| text), ""),
        ("maven/settings.xml", maven.filter(|text| is_portable_for_maven(text)), "<settings/>"),
    ];
    for (name, text, empty) in in_caches {
        let path = caches.folder.join(name);
        if text.is_some() || path.exists() {
            seeds.push(Seed { path, text: text.unwrap_or_else(|| empty.into()), replace: true });
        }
    }
    UserSettings { seeds, files }
}

/// Whether Maven's settings seem to hold no secret, and to name no folder of the user's.
fn is_portable_for_maven(text: &str) -> bool {
    let words = ["password", "passphrase", "token", "secret", "key", "<server>", "localrepository"];
    let text = text.to_ascii_lowercase();
    !words.iter().any(|word| text.contains(word)) && !text.split(['<', '>']).any(has_credentials)
}

fn quote_for_git(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

/// The settings as a file's text, and the user's file of ignore patterns.
fn git_settings(repository: Option<&Repository>) -> Result<(String, Option<PathBuf>), git2::Error> {
    // Through the repository, so that `includeIf "gitdir:..."` gives the identity for this project.
    let plain = repository.filter(|repository| regular(repository.common.join("config")).is_some());
    let opened = plain.and_then(|repository| git2::Repository::open(&repository.own).ok());
    let config = opened.map_or_else(Config::open_default, |repository| repository.config())?;
    let (mut text, mut excludes) = (String::new(), None);
    for level in [ConfigLevel::XDG, ConfigLevel::Global] {
        let Ok(users) = config.open_level(level) else { continue };
        excludes = users.get_path("core.excludesfile").ok().or(excludes);
        for key in GIT_KEYS.split_whitespace() {
            let Some((section, name)) = key.split_once('.') else { continue };
            users.multivar(key, None)?.for_each(|entry| {
                text += &format!("[{section}]\n\t{name} = {}\n", quoted_value(entry));
            })?;
        }
        // Without them git would silently commit what Git LFS or git-crypt should have replaced.
        // They run confined.
        users.entries(Some(r"^filter\..+\.(clean|smudge|process|required)$"))?.for_each(
            |entry| {
                let name = String::from_utf8_lossy(&entry.name_bytes()["filter.".len()..]);
                if let Some((filter, key)) = name.rsplit_once('.') {
                    text += &format!(
                        "[filter {}]\n\t{key} = {}\n",
                        quote_for_git(filter),
                        quoted_value(entry)
                    );
                }
            },
        )?;
    }
    Ok((text, excludes))
}

fn quoted_value(entry: &ConfigEntry) -> String {
    quote_for_git(&if entry.has_value() {
        String::from_utf8_lossy(entry.value_bytes())
    } else {
        "true".into()
    })
}

/// The headings of an INI file, and its lines that set one of `keys` (or a scope's, as in
/// `@scope:registry`).
fn keep_keys(file: &Path, keys: &str) -> String {
    let is_kept = |line: &&str| match line.split_once('=') {
        Some((key, value)) => {
            let key = key.trim().rsplit(':').next().unwrap_or_default().replace('_', "-");
            keys.split_whitespace().any(|kept| kept == key)
                && !has_credentials(value)
                && !value.contains("${")
        }
        None => line.starts_with('['),
    };
    let text = fs::read_to_string(file).unwrap_or_default();
    text.trim_start_matches('\u{feff}')
        .lines()
        .map(str::trim)
        .filter(is_kept)
        .flat_map(|line| [line, "\n"])
        .collect()
}

/// Cargo's settings file in `folder` and its text, unless it may hold a secret.
fn cargo_settings(folder: &Path) -> Option<(PathBuf, String)> {
    let path =
        CARGO_SETTINGS.into_iter().map(|name| folder.join(name)).find(|path| path.is_file())?;
    let text = fs::read_to_string(&path).ok()?;
    (!may_hold_secret(&text)).then_some((path, text))
}

fn may_hold_secret(settings: &str) -> bool {
    settings.lines().any(|line| {
        let line = line.to_ascii_lowercase().replace("cargo:token", "").replace("ssh://git@", "");
        ["token", "secret", "password", "_key"].iter().any(|word| line.contains(word))
            || has_credentials(&line)
    })
}
