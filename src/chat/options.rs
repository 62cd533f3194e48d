//! The plugin's options, and the settings that they give.

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::{Preferences, plugin};
use crate::config::{Flags, Policy, Settings, switch};

/// The options that stand for a setting, and whether each is a path.
const SETTINGS: [(&str, &str, bool); 8] = [
    ("publicUrl", "OPENCODE_NOTION_MCP_URL", false),
    ("accountFile", "NOTION_ACCOUNT_FILE", true),
    ("spaceId", "NOTION_SPACE_ID", false),
    ("model", "NOTION_DEFAULT_MODEL", false),
    ("stateDir", "OPENCODE_MCP_STATE_DIR", true),
    ("runtimeDir", "OPENCODE_MCP_RUNTIME_DIR", true),
    ("bun", "OPENCODE_MCP_BUN", true),
    ("port", "OPENCODE_MCP_PORT", false),
];

pub struct PluginOptions {
    /// The settings as the plugin sees them: an option counts as a flag.
    pub settings: Settings,
    pub auto_setup: bool,
    pub preferences: Preferences,
}

impl PluginOptions {
    /// Reads them from the user's own OpenCode configuration.
    pub fn load() -> Result<Self> {
        let folder = plugin::folder()?;
        let place = format!("in OpenCode's configuration in {}", folder.display());
        let Value::Object(options) = plugin::options(&folder)? else {
            bail!("the options of the notioncode plugin {place} must be an object");
        };
        let mut flags = Flags::new();
        let mut auto_setup = true;
        let mut policy = None;
        let mut preferences = Preferences::default();
        for (name, value) in options.iter().filter(|(_, value)| !value.is_null() && *value != "") {
            let text =
                value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned());
            let wrong = |wanted| format!("the plugin option `{name}` {place} must be {wanted}");
            let is = |known: &str| known.eq_ignore_ascii_case(name);
            if let Some(&(_, variable, is_path)) = SETTINGS.iter().find(|(known, ..)| is(known)) {
                // Relative to the configuration: the current directory is a project.
                let text = if is_path && !text.starts_with('~') {
                    folder.join(text).display().to_string()
                } else {
                    text
                };
                flags.push((variable, Some(text)));
            } else if is("autoSetup") {
                auto_setup = switch(&text).with_context(|| wrong("true or false"))?;
            } else if is("includeUnlistedModels") {
                preferences.include_unlisted =
                    switch(&text).with_context(|| wrong("true or false"))?;
            } else if is("approval") {
                policy = Some(match text.to_lowercase().as_str() {
                    "allow" => "auto".to_owned(),
                    word @ ("auto" | "ask" | "read-only") => word.to_owned(),
                    _ => bail!(wrong(r#""ask" or "allow", or a policy's name"#)),
                });
            } else {
                bail!("the plugin option `{name}` {place} is unknown; docs/notion.md lists them");
            }
        }
        flags.push(Policy::auto_unless(policy));
        let settings = Settings::load(flags)?;
        preferences.login = settings.notion.own_login.clone();
        preferences.space_id = settings.notion.space_id.clone();
        preferences.default_model = settings.notion.default_model.clone();
        Ok(Self { settings, auto_setup, preferences })
    }
}
