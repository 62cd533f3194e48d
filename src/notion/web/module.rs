//! Registers our MCP server as a connection, which Notion stores as a workflow module.

use secrecy::ExposeSecret;
use serde_json::{Value, json};
use url::Url;

use super::api::{JSON, Space};
use crate::chat::{Failure, McpConnection, McpServer, Removal};
use crate::notion::{Lenient, connection};

const TABLE: &str = "workflow_module";
/// How many times a user can delete our connection in Notion and have it made again.
const GENERATIONS: usize = 64;

/// Makes, refreshes or reuses the one connection for this URL. Each step is safe to repeat after a
/// failure.
pub async fn ensure(
    space: Space<'_>,
    server: &McpServer,
    known: Option<&str>,
) -> Result<McpConnection, Failure> {
    let name = connection::name(&server.public_url);
    let (id, mut module) = find(space, &server.public_url).await?;
    // Notion never gives the bearer back, so only a digest can tell that it has changed.
    let fingerprint = hex::encode(connection::digest(&[
        &id,
        server.bearer.expose_secret(),
        &server.tools_digest,
    ]));
    if known != Some(&fingerprint) || !is_connected(space, &module).await? {
        connect(space, server, &name, &id, &module).await?;
        module = space.record(TABLE, &id).await?;
    }
    link(space, &id).await?;
    let data = &module["data"];
    if data["runReadToolsAutomatically"] != true || data["runWriteToolsAutomatically"] != true {
        let automatic =
            json!({"runReadToolsAutomatically": true, "runWriteToolsAutomatically": true});
        space.save(TABLE, &id, "update", &["data"], automatic).await?;
    }
    Ok(McpConnection::Ready { name, fingerprint })
}

/// Removes the connection that we made for this URL, and no other.
pub async fn remove(space: Space<'_>, url: &Url) -> Result<Removal, Failure> {
    let (id, module) = find(space, url).await?;
    if module["id"].is_null() {
        return Ok(Removal::Absent);
    }
    // The link goes first: a live module that has none is found again, and a dead one is not.
    let mut links = links(space).await?;
    links.retain(|link| link["pointer"]["id"] != *id);
    save_links(space, links).await?;
    space.save(TABLE, &id, "update", &[], json!({"alive": false})).await?;
    Ok(Removal::Removed)
}

/// Our module's id, and its record if it exists.
///
/// A new id is derived from the user and the URL, so that starts which race, even on two machines,
/// make one module.
async fn find(space: Space<'_>, url: &Url) -> Result<(String, Value), Failure> {
    let name = connection::name(url);
    let url = url.as_str();
    let is_ours = |module: &Value| {
        module["alive"] == true
            && module["data"]["name"] == name
            && module["data"]["serverUrl"] == url
    };
    let links = links(space).await?;
    let linked: Vec<_> = links.iter().filter_map(|link| link["pointer"]["id"].as_str()).collect();
    if let Some(module) = space.records(TABLE, &linked).await?.into_iter().find(is_ours) {
        return Ok((module["id"].text().into(), module));
    }
    for generation in 0..GENERATIONS {
        let digest = connection::digest(&[
            &space.membership.user.id,
            space.id(),
            url,
            &generation.to_string(),
        ]);
        let id = uuid::Builder::from_random_bytes(std::array::from_fn(|index| digest[index]))
            .into_uuid()
            .to_string();
        let module = space.records(TABLE, &[&id]).await?.pop().unwrap_or_default();
        if module["id"].is_null() || is_ours(&module) {
            return Ok((id, module));
        }
    }
    Err(Failure::Settings(format!(
        "The Notion connection for {url} was deleted too often. Use another public URL."
    )))
}

async fn is_connected(space: Space<'_>, module: &Value) -> Result<bool, Failure> {
    let Some(id) = module["data"]["connectionPointer"]["id"].as_str() else { return Ok(false) };
    let records = space.records("external_connection", &[id]).await?;
    Ok(records.iter().all(|record| record["data"]["authenticated"] != false))
}

async fn connect(
    space: Space<'_>,
    server: &McpServer,
    name: &str,
    id: &str,
    module: &Value,
) -> Result<(), Failure> {
    let url = server.public_url.as_str();
    let exists = module["id"].is_string();
    let context =
        if module["data"]["connectionPointer"].is_object() { "reconnect" } else { "connect" };
    let validated = validate(space, server, context).await?;
    let mut body = credentials(space, server, context);

    let mut definition = json!({
        "name": name, "serverUrl": url, "runReadToolsAutomatically": true,
        "runWriteToolsAutomatically": true,
    });
    body["integrationId"] = json!(id);
    let mut with_definition = body.clone();
    with_definition["moduleDefinition"] = definition.clone();
    match call(space, server, "postWorkflowsMcpServerConnect", &with_definition).await {
        Err(Failure::Rejected { status: 400, .. }) => {}
        Err(failure) => return Err(failure),
        Ok(_) => return Ok(()),
    }
    // In Notion's older flow the client writes the module itself.
    definition["id"] = json!(id);
    definition["preferredTransport"] = json!("streamableHttp");
    definition["tools"] = validated["tools"].clone();
    if exists {
        space.save(TABLE, id, "update", &["data"], definition).await?;
    } else {
        space.save(TABLE, id, "set", &[], new_record(space, id, definition)).await?;
    }
    body["approvalIntent"] = json!("approve_on_connect");
    call(space, server, "postWorkflowsMcpServerConnect", &body).await?;
    Ok(())
}

/// Has Notion call the server now, and gives what it found.
pub async fn validate(
    space: Space<'_>,
    server: &McpServer,
    context: &str,
) -> Result<Value, Failure> {
    let mut body = credentials(space, server, context);
    body["serverUrl"] = json!(server.public_url);
    call(space, server, "validateMcpConnection", &body).await
}

fn credentials(space: Space<'_>, server: &McpServer, context: &str) -> Value {
    let authorization = format!("Bearer {}", server.bearer.expose_secret());
    let headers = json!([{"name": "Authorization", "value": authorization}]);
    json!({"spaceId": space.id(), "initiationContext": context, "authHeaders": headers})
}

async fn call(
    space: Space<'_>,
    server: &McpServer,
    name: &str,
    body: &Value,
) -> Result<Value, Failure> {
    let http = space.api.http.hiding(&server.bearer);
    let reply = http.write(space.request(name, body, JSON)).await?;
    if reply["success"] != false {
        return Ok(reply);
    }
    let said = reply["error"]
        .as_str()
        .or(reply["error"]["message"].as_str())
        .unwrap_or("it gave no reason");
    Err(Failure::PublicUrlUnreachable {
        url: server.public_url.to_string(),
        detail: http.detail(said),
    })
}

fn new_record(space: Space<'_>, id: &str, data: Value) -> Value {
    let user = &space.membership.user.id;
    let now = jiff::Timestamp::now().as_millisecond();
    json!({
        "id": id, "alive": true, "version": 1, "module_type": "mcpServer", "space_id": space.id(),
        "data": data, "parent_id": user, "parent_table": "notion_user", "created_by_id": user,
        "created_by_table": "notion_user", "created_time": now, "last_edited_by_id": user,
        "last_edited_by_table": "notion_user", "last_edited_time": now,
    })
}

/// The list is written whole, so it is read just before, and other entries go back as they came.
async fn link(space: Space<'_>, id: &str) -> Result<(), Failure> {
    let mut links = links(space).await?;
    if links.iter().any(|link| link["pointer"]["id"] == id) {
        return Ok(());
    }
    links.push(json!({"pointer": space.pointer(TABLE, id), "defaultEnabled": true}));
    save_links(space, links).await
}

async fn save_links(space: Space<'_>, links: Vec<Value>) -> Result<(), Failure> {
    let view = &space.membership.workspace.view_id;
    space
        .save("space_view", view, "update", &["settings"], json!({"agent_chat_modules": links}))
        .await
}

async fn links(space: Space<'_>) -> Result<Vec<Value>, Failure> {
    match space.record("space_view", &space.membership.workspace.view_id).await? {
        // Taking this for an empty list would unlink the user's other connections.
        Value::Null => Err(Failure::Unreadable { record: "connections".into() }),
        view => Ok(view["settings"]["agent_chat_modules"].items().to_vec()),
    }
}
