//! Uploads files to a thread, and makes the steps that attach them.

use std::time::Duration;

use reqwest::multipart::Form;
use serde_json::{Value, json};
use url::Url;

use super::api::Space;
use super::turn::WebTurn;
use crate::chat::Failure;
use crate::notion::attachment::Upload;
use crate::notion::http::Poll;
use crate::notion::{Lenient, new_id};

/// A task that never ends would hang the turn.
const PROCESSING_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn attach(
    space: Space<'_>,
    turn: &WebTurn,
    uploads: Vec<Upload<'_>>,
) -> Result<Vec<Value>, Failure> {
    let thread = space.pointer("thread", &turn.conversation.thread_id);
    let mut steps = Vec::new();
    for upload in uploads {
        let blame = |failure| upload.blame(failure);
        let url = store(space, &thread, &upload).await.map_err(blame)?;
        let metadata = process(space, &thread, &upload, &url).await.map_err(blame)?;
        let mut step = json!({
            "id": new_id(), "type": "attachment", "fileUrl": url,
            "fileName": upload.attachment.name, "contentType": upload.media_type,
            "metadata": metadata,
        });
        if upload.media_type == "application/pdf" {
            step["base64EncodedFileUrl"] = json!("");
        }
        steps.push(step);
    }
    Ok(steps)
}

async fn store(space: Space<'_>, thread: &Value, upload: &Upload<'_>) -> Result<String, Failure> {
    let body = json!({
        "name": upload.stored_name, "contentType": upload.media_type,
        "contentLength": upload.attachment.bytes.len(), "createThread": true,
        "assistantChatTranscriptSessionPointer": thread,
    });
    let target = space.write("getUploadFileUrlForAssistantChatTranscriptUpload", &body).await?;
    let http = &space.api.http;
    let url =
        Url::parse(target["signedUploadPostUrl"].text()).ok().filter(|url| http.may_upload_to(url));
    let url = url.ok_or_else(|| upload.failed("Notion gave no HTTPS address for it"))?;
    // Built on the bare client: the storage host must not get the cookie.
    let mut request = http.client.post(url);
    for header in target["postHeaders"].items() {
        request = request.header(header["name"].text(), header["value"].text());
    }
    let fields = target["fields"].as_object().into_iter().flatten();
    let form = fields
        .fold(Form::new(), |form, (name, value)| form.text(name.clone(), value.text().to_owned()));
    let stored = http.open(request.multipart(form.part("file", upload.part()))).await;
    stored.map_err(|_| upload.failed("the upload to Notion's file storage failed"))?;
    Ok(target["url"].text().into())
}

/// Has Notion inspect the file, and gives the metadata of its step.
async fn process(
    space: Space<'_>,
    thread: &Value,
    upload: &Upload<'_>,
    url: &str,
) -> Result<Value, Failure> {
    let body = json!({
        "url": url, "spaceId": space.id(), "aiSessionPointer": thread, "source": "user_upload",
        "clientVersion": space.api.client_version,
    });
    let task = space.write("processAgentAttachment", &body).await?;
    let poll = Poll::start();
    let output = loop {
        let output = space.record("task_output", task["outputKey"].text()).await?;
        if matches!(output["status"].text(), "complete" | "failed") {
            break output;
        } else if poll.is_past(PROCESSING_TIMEOUT) {
            return Err(upload.failed("Notion did not finish reading it in two minutes"));
        }
        poll.pause().await;
    };
    let result = &output["value"]["result"];
    let http = &space.api.http;
    let data = &result["data"];
    if result["type"] != "success" {
        let said = http.detail(&format!("{} {}", data["code"].text(), data["message"].text()));
        return Err(upload.failed(format!("Notion could not read it ({said})")));
    }
    let mut metadata = data["stepMetadata"].as_object().cloned().unwrap_or_default();
    metadata.insert("attachmentSource".into(), json!("user_upload"));
    let risk = data["attachmentRisk"].as_str().unwrap_or("skipped");
    metadata.entry("guardrail").or_insert(json!({"attachmentRisk": risk}));
    Ok(metadata.into())
}
