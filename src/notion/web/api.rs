//! Calls and records of the web API.

use reqwest::header::{ACCEPT, COOKIE};
use reqwest::{RequestBuilder, Response};
use secrecy::SecretString;
use serde_json::{Value, json};

use super::membership::Membership;
use crate::chat::Failure;
use crate::config::NotionSettings;
use crate::notion::http::Http;
use crate::notion::new_id;
use crate::notion::retry::Retry;

const BASE: &str = "https://app.notion.com/api/v3";
/// The revision of the API whose shapes we speak. The `User-Agent` says who we are.
const CLIENT_VERSION: &str = "23.13.20261017.0942";
const RECORDS_PER_CALL: usize = 100;
pub const JSON: &str = "application/json";

pub struct WebApi {
    pub http: Http,
    pub client_version: String,
}

impl WebApi {
    pub fn new(settings: &NotionSettings, cookie: SecretString) -> Result<Self, Failure> {
        let client_version =
            settings.client_version.as_deref().unwrap_or(CLIENT_VERSION).to_owned();
        Ok(Self { http: Http::new(settings, BASE, cookie)?, client_version })
    }

    pub async fn load_user_content(&self) -> Result<Value, Failure> {
        self.http.read(Retry::Briefly, || self.request("loadUserContent", &json!({}), JSON)).await
    }

    fn request(&self, call: &str, body: &Value, accept: &'static str) -> RequestBuilder {
        self.http
            .client
            .post(self.http.url(&[call]))
            .header(COOKIE, self.http.secret_header("token_v2="))
            .header(ACCEPT, accept)
            .header("notion-client-version", &self.client_version)
            .header("notion-audit-log-platform", "web")
            .json(body)
    }
}

/// The API as one user in one workspace.
#[derive(Clone, Copy)]
pub struct Space<'a> {
    pub api: &'a WebApi,
    pub membership: &'a Membership,
}

impl Space<'_> {
    pub fn id(&self) -> &str {
        &self.membership.workspace.id
    }

    pub async fn read(&self, call: &str, body: &Value) -> Result<Value, Failure> {
        self.api.http.read(Retry::Briefly, || self.request(call, body, JSON)).await
    }

    pub async fn write(&self, call: &str, body: &Value) -> Result<Value, Failure> {
        self.api.http.write(self.request(call, body, JSON)).await
    }

    pub async fn infer(&self, body: &Value) -> Result<Response, Failure> {
        self.api
            .http
            .open(self.request("runInferenceTranscript", body, "application/x-ndjson"))
            .await
    }

    pub fn pointer(&self, table: &str, id: &str) -> Value {
        json!({"table": table, "id": id, "spaceId": self.id()})
    }

    /// The records in the order asked for, with `null` for an absent one.
    pub async fn records(
        &self,
        table: &str,
        ids: &[impl AsRef<str>],
    ) -> Result<Vec<Value>, Failure> {
        let mut records = Vec::new();
        for ids in ids.chunks(RECORDS_PER_CALL) {
            let request = |id: &str| json!({"pointer": self.pointer(table, id), "version": -1});
            let mut body =
                json!({"requests": ids.iter().map(|id| request(id.as_ref())).collect::<Vec<_>>()});
            if table == "space_view" {
                body["spacePointer"] = json!({"table": "space", "id": self.id()});
            }
            let reply = self.read("syncRecordValuesMain", &body).await?;
            records.extend(
                ids.iter().map(|id| unwrap(&reply["recordMap"][table][id.as_ref()]).clone()),
            );
        }
        Ok(records)
    }

    /// One record, or `null` if it is absent. An unreadable record proves nothing, so it is an
    /// error.
    pub async fn record(&self, table: &str, id: &str) -> Result<Value, Failure> {
        let record = self.records(table, &[id]).await?.pop().unwrap_or_default();
        if record["role"] == "none" {
            Err(Failure::Unreadable { record: table.replace('_', " ") })
        } else {
            Ok(record)
        }
    }

    /// Runs `command`, which is `set` or `update`, at `path` of one record.
    pub async fn save(
        &self,
        table: &str,
        id: &str,
        command: &str,
        path: &[&str],
        args: Value,
    ) -> Result<(), Failure> {
        let operation = json!({
            "pointer": self.pointer(table, id), "path": path, "command": command, "args": args,
        });
        let transaction = json!({"id": new_id(), "spaceId": self.id(), "operations": [operation]});
        let body = json!({"requestId": new_id(), "transactions": [transaction]});
        self.write("saveTransactionsFanout", &body).await?;
        Ok(())
    }

    pub fn request(&self, call: &str, body: &Value, accept: &'static str) -> RequestBuilder {
        self.api
            .request(call, body, accept)
            .header("x-notion-active-user-header", &self.membership.user.id)
            .header("x-notion-space-id", self.id())
    }
}

/// A record comes inside one or two `value` wrappers. A task's output has a `status`, and a `value`
/// of its own.
pub fn unwrap(mut entry: &Value) -> &Value {
    for _ in 0..2 {
        if entry["value"].is_object() && entry["status"].is_null() {
            entry = &entry["value"];
        }
    }
    let is_bare_wrapper =
        entry["id"].is_null() && entry["status"].is_null() && entry["role"] != "none";
    if is_bare_wrapper { &Value::Null } else { entry }
}
