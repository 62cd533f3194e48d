//! Whose credential it is, and the workspaces that they belong to.

/// Who a credential belongs to.
#[derive(Debug)]
pub struct Profile {
    pub user_name: String,
    /// Best first. Empty for an access token, which is bound to one workspace.
    pub workspaces: Vec<NotionWorkspace>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NotionWorkspace {
    pub id: String,
    pub name: String,
    pub plan: String,
    pub ai_disabled: bool,
    pub(super) view_id: String,
}

impl NotionWorkspace {
    /// Whether `typed` is this workspace's id, with or without its dashes, or its name.
    pub fn is_named(&self, typed: &str) -> bool {
        let plain = |text: &str| text.trim().replace('-', "").to_lowercase();
        plain(typed) == plain(&self.id) || plain(typed) == plain(&self.name)
    }
}
