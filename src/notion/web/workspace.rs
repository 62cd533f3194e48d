//! Who the cookie belongs to, and which workspace to use.

use super::api::{WebApi, unwrap};
use super::membership::{Membership, User};
use crate::chat::Failure;
use crate::notion::{Lenient, NotionWorkspace};

pub async fn identify(api: &WebApi, wanted: Option<&str>) -> Result<Membership, Failure> {
    let (user, workspaces) = discover(api).await?;
    let workspace = workspaces
        .into_iter()
        .find(|workspace| wanted.is_none_or(|wanted| workspace.is_named(wanted)));
    let workspace = workspace.ok_or_else(|| {
        Failure::Settings(
            "Your Notion account is not in the configured workspace. Correct \
                 NOTION_SPACE_ID, or run `notioncode login` to pick one."
                .into(),
        )
    })?;
    Ok(Membership { user, workspace })
}

/// The user and their workspaces, those most likely to have Notion AI first.
pub async fn discover(api: &WebApi) -> Result<(User, Vec<NotionWorkspace>), Failure> {
    let reply = api.load_user_content().await?;
    let records = &reply["recordMap"];
    // Other members may be listed too, but only the cookie's owner has a root.
    let (id, root) = records["user_root"]
        .as_object()
        .and_then(|roots| roots.iter().next())
        .ok_or(Failure::CredentialExpired)?;
    let profile = unwrap(&records["notion_user"][id]);
    let user = User {
        id: id.clone(),
        name: profile["name"].text().replace(char::is_control, " "),
        email: profile["email"].text().into(),
        time_zone: unwrap(&records["user_settings"][id])["settings"]["time_zone"]
            .as_str()
            .unwrap_or("UTC")
            .into(),
    };
    let mut workspaces = Vec::new();
    for pointer in unwrap(root)["space_view_pointers"].items() {
        let space = unwrap(&records["space"][pointer["spaceId"].text()]);
        if space["id"].is_string() && space["deleted"] != true && space["alive"] != false {
            workspaces.push(NotionWorkspace {
                id: space["id"].text().into(),
                name: space["name"].text().replace(char::is_control, " "),
                plan: space["plan_type"].text().into(),
                ai_disabled: space["settings"]["disable_ai_feature"] == true,
                view_id: pointer["id"].text().into(),
            });
        }
    }
    if workspaces.is_empty() {
        return Err(Failure::Settings(
            "This Notion account has no workspace. Run `notioncode login` with another.".into(),
        ));
    }
    workspaces.sort_by_key(|workspace| (workspace.ai_disabled, workspace.plan == "free"));
    Ok((user, workspaces))
}
