//! What a user must still do to connect Notion, for `login` and `connect notion`.

use anyhow::Result;
use url::Url;

use crate::auth::Bearer;
use crate::chat::{McpConnection, McpServer};
use crate::config::Settings;
use crate::notion;

/// For a login with an access token. `token` is the MCP token, or says where to find it.
pub async fn by_hand(settings: &Settings, url: &Url, token: &str) -> String {
    if !is_connected(settings, url).await.unwrap_or(false) {
        let steps = notion::manual_steps(url, token);
        return format!(
            "Notion's official API cannot add the connection, so add it yourself.\n{steps}"
        );
    }
    let advice = match Bearer::was_bound_revoked(&settings.paths.state) {
        true => "If you added it before your last `logout`, give it the new token.",
        false => "There is nothing to add.",
    };
    let details = notion::connection_details(url, token);
    format!("Notion already has the connection. {advice}\n{details}")
}

async fn is_connected(settings: &Settings, url: &Url) -> Result<bool> {
    let server = McpServer::of(settings, &Bearer::mcp(settings)?, url.clone())?;
    // With an access token this only looks.
    let connection = notion::backend(&settings.notion)?.ensure_connection(&server, None).await?;
    Ok(matches!(connection, McpConnection::Ready { .. }))
}
