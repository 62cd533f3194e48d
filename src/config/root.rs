//! Which folders may be a project's root.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::Settings;
use crate::fs::resolve;

impl Settings {
    /// The root with symbolic links resolved, unless serving it would expose notioncode itself or
    /// the whole home.
    pub fn check_root(&self, root: &Path) -> Result<PathBuf> {
        let real = root
            .canonicalize()
            .with_context(|| format!("cannot use {} as a project root", root.display()))?;
        ensure!(
            real.is_dir(),
            "the project root {} is not a folder; give the folder that holds it",
            real.display()
        );
        ensure!(
            real.to_str().is_some(),
            "the project root {} has a name that is not UTF-8; rename it",
            real.display()
        );
        let binary = std::env::current_exe().unwrap_or_default();
        let paths = &self.paths;
        for (what, path, remedy, inside_too) in [
            ("your home directory", &paths.home, "", false),
            ("the config directory", &paths.config, ", or move that with XDG_CONFIG_HOME", true),
            (
                "the state directory",
                &paths.state,
                ", or move that with OPENCODE_MCP_STATE_DIR",
                true,
            ),
            (
                "the runtime directory",
                &paths.runtime,
                ", or move that with OPENCODE_MCP_RUNTIME_DIR",
                true,
            ),
            (
                "the Notion account file",
                &self.notion.account_file,
                ", or move that with NOTION_ACCOUNT_FILE",
                false,
            ),
            (
                "the notioncode binary",
                &binary,
                ", or install the binary elsewhere (cargo install --path .)",
                false,
            ),
        ] {
            let path = resolve(path);
            if path.starts_with(&real) || (inside_too && real.starts_with(&path)) {
                bail!(
                    "the project root {} overlaps {what} ({}), which tools must not reach; choose \
                     a project's own folder{remedy}",
                    real.display(),
                    path.display()
                );
            }
        }
        Ok(real)
    }
}
