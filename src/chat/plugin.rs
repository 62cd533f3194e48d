//! Puts the plugin into the user's OpenCode configuration and takes it out, leaving all else as it
//! was.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstRootNode};
use serde_json::{Value, json};

use crate::config::read_text;
use crate::store::write_private;

static SOURCES: Dir = include_dir!("$CARGO_MANIFEST_DIR/adapter/plugin");
/// Where the sources go, beside the entry.
const SOURCES_FOLDER: &str = "notioncode-plugin";
/// The line of the plugin that `install` rewrites, since a desktop launcher's `PATH` may lack our
/// binary.
const BINARY_LINE: &str = "const BINARY = \"notioncode\"";
/// Beside the configuration and not in `plugins/`, because only a listed plugin has a place for
/// options.
const ENTRY: &str = "./notioncode.ts";
/// Strongest first. The host does not join their `plugin` lists: the strongest that has one wins.
const CONFIG_FILES: [&str; 3] = ["opencode.jsonc", "opencode.json", "config.json"];
const BYTE_ORDER_MARK: &str = "\u{feff}";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PluginState {
    Missing,
    /// Another version wrote it, or it names another binary.
    Stale,
    Current,
}

/// OpenCode's config folder for this user.
pub fn folder() -> Result<PathBuf> {
    Ok(directories::BaseDirs::new()
        .context("cannot find the home directory; set HOME")?
        .config_dir()
        .join("opencode"))
}

pub fn state(folder: &Path, binary: &Path) -> Result<PluginState> {
    if ConfigFile::in_force(folder)?.our_entries().is_empty() || !folder.join(ENTRY).exists() {
        return Ok(PluginState::Missing);
    }
    for (path, text) in files(binary)? {
        if read_text(&folder.join(path))? != Some(text) {
            return Ok(PluginState::Stale);
        }
    }
    Ok(PluginState::Current)
}

/// Each file of the plugin, by its path in the config folder. The entry comes last.
fn files(binary: &Path) -> Result<Vec<(PathBuf, String)>> {
    let binary =
        binary.to_str().context("the path of notioncode is not UTF-8; move it to one that is")?;
    let binary_line = format!("const BINARY = {}", json!(binary));
    let sources = SOURCES.files().map(|file| {
        let text = String::from_utf8_lossy(file.contents()).replacen(BINARY_LINE, &binary_line, 1);
        (Path::new(SOURCES_FOLDER).join(file.path()), text)
    });
    let entry = format!("export {{ default }} from \"./{SOURCES_FOLDER}/main.ts\"\n");
    Ok(sources.chain([(ENTRY.into(), entry)]).collect())
}

/// Installs or upgrades the plugin in OpenCode's config `folder`, and gives the file that lists it.
pub fn install(folder: &Path, binary: &Path) -> Result<PathBuf> {
    let files = files(binary)?;
    let config = ConfigFile::in_force(folder)?;
    let list = config
        .root
        .object_value_or_create()
        .and_then(|settings| settings.array_value_or_create("plugin"));
    let list = list.with_context(|| {
        format!("{} must be an object whose `plugin` is a list; correct it", config.path.display())
    })?;
    fs_err::create_dir_all(folder.join(SOURCES_FOLDER))?;
    for (path, text) in files {
        replace(&folder.join(path), &text)?;
    }
    if config.our_entries().is_empty() {
        list.append(CstInputValue::String(ENTRY.into()));
        config.save()?;
    }
    Ok(config.path)
}

/// Gives whether there was anything to remove.
pub fn uninstall(folder: &Path) -> Result<bool> {
    let mut removed = false;
    for config in ConfigFile::all(folder)? {
        let entries = config.our_entries();
        if !entries.is_empty() {
            for entry in entries {
                entry.remove();
            }
            let property = config.root.object_value().and_then(|settings| settings.get("plugin"));
            let is_bare = |list: CstArray| {
                list.elements().is_empty() && !list.children().iter().any(CstNode::is_comment)
            };
            if let Some(property) = property
                && config.list().is_some_and(is_bare)
            {
                property.remove();
            }
            config.save()?;
            removed = true;
        }
    }
    let entry = fs_err::remove_file(folder.join(ENTRY));
    let sources = fs_err::remove_dir_all(folder.join(SOURCES_FOLDER));
    for outcome in [entry, sources] {
        match outcome {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error.into()),
            Ok(()) => removed = true,
        }
    }
    Ok(removed)
}

/// The options in the user's own entry, `["./notioncode.ts", {...}]`.
///
/// Those that the host hands the plugin cannot be trusted, since a project's configuration can
/// replace them.
pub(super) fn options(folder: &Path) -> Result<Value> {
    let entry = ConfigFile::in_force(folder)?.our_entries().last().and_then(value_of);
    Ok(entry.and_then(|entry| entry.get(1).cloned()).unwrap_or(json!({})))
}

struct ConfigFile {
    path: PathBuf,
    root: CstRootNode,
    has_byte_order_mark: bool,
}

impl ConfigFile {
    fn all(folder: &Path) -> Result<Vec<Self>> {
        let paths = CONFIG_FILES.iter().map(|name| folder.join(name)).filter(|path| path.exists());
        paths.map(|path| Self::parse(&fs_err::read_to_string(&path)?, path)).collect()
    }

    /// The file whose `plugin` list the host uses, or in which a new list would be used.
    fn in_force(folder: &Path) -> Result<Self> {
        let mut files = Self::all(folder)?;
        if files.is_empty() {
            return Self::parse("", folder.join("opencode.json"));
        }
        let listing = files.iter().position(|file| file.list().is_some());
        Ok(files.swap_remove(listing.unwrap_or(0)))
    }

    fn parse(text: &str, path: PathBuf) -> Result<Self> {
        let root =
            CstRootNode::parse(text.trim_start_matches(BYTE_ORDER_MARK), &ParseOptions::default())
                .with_context(|| {
                    format!(
                        "{} is not valid JSON, so it was left alone; correct it first",
                        path.display()
                    )
                })?;
        Ok(Self { path, root, has_byte_order_mark: text.starts_with(BYTE_ORDER_MARK) })
    }

    fn list(&self) -> Option<CstArray> {
        self.root.object_value()?.array_value("plugin")
    }

    fn our_entries(&self) -> Vec<CstNode> {
        let is_ours = |node: &CstNode| {
            value_of(node).is_some_and(|entry| entry == ENTRY || entry[0] == ENTRY)
        };
        self.list()
            .map(|list| list.elements())
            .unwrap_or_default()
            .into_iter()
            .filter(is_ours)
            .collect()
    }

    fn save(&self) -> Result<()> {
        let mark = if self.has_byte_order_mark { BYTE_ORDER_MARK } else { "" };
        replace(&self.path, &format!("{mark}{}", self.root))
    }
}

fn value_of(node: &CstNode) -> Option<Value> {
    jsonc_parser::parse_to_serde_value(&node.to_string(), &ParseOptions::default()).ok()
}

/// Writes in one step, keeping the file's mode, and any link that leads to it from a dotfiles
/// folder.
fn replace(path: &Path, text: &str) -> Result<()> {
    let path = if path.exists() { fs_err::canonicalize(path)? } else { path.to_owned() };
    let before = path.metadata();
    write_private(&path, text)?;
    if let Ok(before) = before {
        fs_err::set_permissions(&path, before.permissions())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const BINARY: &str = "/opt/my \"tools\"/notioncode";

    #[test]
    fn installing_twice_and_uninstalling_gives_back_the_same_bytes() {
        for before in [
            "{\n  // Mine\n  \"model\": \"a/b\" /* too */\n}\n",
            "\u{feff}{\r\n\t\"plugin\": [\r\n\t\t\"other\", // keep\r\n\t],\r\n}\r\n",
            "{\"plugin\": [[\"other\", {\"a\": 1}]]}",
        ] {
            let folder = tempfile::tempdir().unwrap();
            let folder = folder.path();
            let real = folder.join("dotfile");
            fs_err::write(&real, before).unwrap();
            std::os::unix::fs::symlink(&real, folder.join("opencode.json")).unwrap();
            for _ in 0..2 {
                install(folder, Path::new(BINARY)).unwrap();
            }
            assert_eq!(fs_err::read_to_string(&real).unwrap().matches(ENTRY).count(), 1);
            assert!(
                fs_err::read_to_string(folder.join(SOURCES_FOLDER).join("daemon.ts"))
                    .unwrap()
                    .contains(&json!(BINARY).to_string())
            );
            assert_eq!([uninstall(folder).unwrap(), uninstall(folder).unwrap()], [true, false]);
            assert_eq!(fs_err::read_to_string(&real).unwrap(), before);
        }
    }

    #[test]
    fn the_list_in_force_is_extended_and_options_survive_an_upgrade() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path().join("new");
        let listing = install(&folder, Path::new(BINARY)).unwrap();
        assert_eq!(options(&folder).unwrap(), json!({}));
        let states = [(&*folder, BINARY), (&folder, "/moved"), (&folder.join("none"), BINARY)];
        let states = states.map(|(folder, binary)| state(folder, Path::new(binary)).unwrap());
        assert_eq!(states, [PluginState::Current, PluginState::Stale, PluginState::Missing]);
        fs_err::write(&listing, json!({"plugin": [[ENTRY, {"approval": "ask"}]]}).to_string())
            .unwrap();
        fs_err::write(folder.join("opencode.jsonc"), "{}").unwrap();
        assert_eq!(install(&folder, Path::new(BINARY)).unwrap(), listing);
        assert_eq!(options(&folder).unwrap(), json!({"approval": "ask"}));
    }

    #[test]
    fn a_file_that_is_not_understood_is_left_alone() {
        for before in ["{\"model\": ", "[]", "{\"plugin\": \"other\"}"] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("opencode.json");
            fs_err::write(&path, before).unwrap();
            assert!(
                install(folder.path(), Path::new(BINARY))
                    .unwrap_err()
                    .to_string()
                    .contains("correct it")
            );
            assert_eq!(
                (
                    fs_err::read_to_string(&path).unwrap().as_str(),
                    folder.path().join(ENTRY).exists()
                ),
                (before, false)
            );
        }
    }
}
