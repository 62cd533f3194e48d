//! Reads `config.toml` into its tables, and changes one setting in it.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use crate::fs::resolve;
use crate::store::{private_dir, write_private};

/// These follow the file while a server runs, and may differ by project. The rest are the server's.
const PER_PROJECT: &str = "policy approver permissions sandbox network max_landlock_abi \
    allow_read allow_write allow_env allow_hosts lsp formatter wait_max_seconds \
    max_command_memory_mib max_command_processes";

/// Settings by their key.
pub type Table = BTreeMap<String, Value>;

pub struct ConfigFile {
    pub general: Table,
    /// The `[projects."/path"]` tables, by root.
    pub projects: BTreeMap<PathBuf, Table>,
}

impl ConfigFile {
    pub fn read(file: &Path, home: &Path) -> Result<Self> {
        let text = read_text(file)?.unwrap_or_default();
        // The parser's own report quotes the line, which may hold a token.
        let table: serde_json::Map<String, Value> =
            toml::from_str(&text).map_err(|error: toml::de::Error| {
                let line = error.span().map_or(0, |span| {
                    text.as_bytes()[..span.start].split(|&byte| byte == b'\n').count()
                });
                anyhow!(
                    "{} line {line} is not valid TOML: {}; text values need quotes",
                    file.display(),
                    error.message()
                )
            })?;
        let mut general = by_key(table, file)?;
        let projects = general.remove("projects").map(|tables| by_root(tables, file, home));
        Ok(Self { general, projects: projects.transpose()?.unwrap_or_default() })
    }
}

fn by_root(tables: Value, file: &Path, home: &Path) -> Result<BTreeMap<PathBuf, Table>> {
    let name = file.display();
    let tables: BTreeMap<PathBuf, _> = serde_json::from_value(tables)
        .ok()
        .with_context(|| format!(r#"{name} must head each project [projects."/path"]"#))?;
    let mut projects = BTreeMap::new();
    for (path, table) in tables {
        let table = by_key(table, file)?;
        let project = path.display();
        if let Some(key) = table.keys().find(|key| !is_per_project(key)) {
            bail!(
                "{name} sets `{key}` for the project {project}, but a project can set only {}",
                PER_PROJECT.replace(' ', ", ")
            );
        }
        let root = match path.strip_prefix("~") {
            Ok(rest) => home.join(rest),
            Err(_) => file.with_file_name("").join(&path),
        };
        let earlier = projects.insert(resolve(&root), table);
        ensure!(earlier.is_none(), "{name} has two tables for {project}; merge them");
    }
    Ok(projects)
}

/// A text file as editors save it, with or without a BOM. `None` if there is none.
pub fn read_text(path: &Path) -> Result<Option<String>> {
    match fs_err::read(path) {
        Ok(bytes) => Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Sets one general setting, under the name that the file has for it, and keeps all else.
pub fn set_in_file(file: &Path, name: &str, value: &str) -> Result<()> {
    let before = read_text(file)?.unwrap_or_default();
    // The parser's own report quotes the line, which may hold a token.
    let mut document: toml_edit::DocumentMut =
        before.parse().ok().with_context(|| format!("{} is not valid TOML", file.display()))?;
    let mut new = toml_edit::Value::from(value);
    let existing = document.iter_mut().find(|(written, _)| key(written) == key(name));
    match existing.and_then(|(_, item)| item.as_value_mut()) {
        Some(old) => {
            *new.decor_mut() = old.decor().clone();
            *old = new;
        }
        None => document[&key(name)] = new.into(),
    }
    let after = document.to_string().replace("\r\n", "\n");
    let after = if before.contains("\r\n") { after.replace('\n', "\r\n") } else { after };
    if let Some(folder) = file.parent().filter(|folder| !folder.exists()) {
        private_dir(folder)?;
    }
    write_private(resolve(file), after)
}

/// `OPENCODE_MCP_MAX_JOBS` is `max_jobs` in the file, where the variable's own name works too.
pub fn key(name: &str) -> String {
    let name = name.trim().to_ascii_lowercase().replace('-', "_");
    match name.as_str() {
        "opencode_notion_mcp_url" => "public_url".to_owned(),
        other => other.strip_prefix("opencode_mcp_").unwrap_or(other).to_owned(),
    }
}

pub fn is_per_project(name: &str) -> bool {
    let key = key(name);
    PER_PROJECT.split_whitespace().any(|listed| listed == key)
}

fn by_key(table: serde_json::Map<String, Value>, file: &Path) -> Result<Table> {
    let mut keyed = Table::new();
    for (name, value) in table {
        let earlier = keyed.insert(key(&name), value);
        ensure!(earlier.is_none(), "{} sets {name} twice; remove one", file.display());
    }
    Ok(keyed)
}
