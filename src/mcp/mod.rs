//! Serves the tools as MCP, with no session state. `rmcp`'s types stop here.

mod batch;
mod call;
mod http;
mod oauth;
mod reader;
mod reply;
mod site;
mod stdio;
mod tools;

use std::sync::Arc;

use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, ErrorCode, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use self::reader::{Reader, ReaderJobs};
use self::tools::Catalog;
use crate::config::VERSION;
use crate::engine::Engine;
use crate::scope::Scope;

pub use http::router;
pub use stdio::serve_stdio;

/// The list changes only with a restart.
const LIST_LIFE_MS: u64 = 60_000;

#[derive(Clone, Debug)]
pub struct Toolbox {
    engine: Arc<Engine>,
    /// In standalone mode, the scope of every call.
    fixed: Option<Scope>,
    catalog: Arc<OnceCell<Catalog>>,
    reader_jobs: Arc<ReaderJobs>,
}

impl Toolbox {
    pub fn new(engine: Arc<Engine>, fixed: Option<Scope>) -> Self {
        Self { engine, fixed, catalog: Arc::default(), reader_jobs: Arc::default() }
    }

    /// Waits for the runtime if it is still being installed.
    async fn catalog(&self) -> anyhow::Result<&Catalog> {
        let host = &self.engine.services;
        self.catalog
            .get_or_try_init(async || Ok(Catalog::new(host, &host.runtime().await?.catalog)))
            .await
    }
}

impl ServerHandler for Toolbox {
    fn get_info(&self) -> ServerConfig {
        let place = match self.fixed.as_ref().and_then(|scope| self.engine.thread(scope).ok()) {
            Some(thread) => {
                format!("The project is {}; relative paths start there.", thread.root().display())
            }
            None => {
                "Give every call the env_id, thread_id and turn_id from the user's latest message."
                    .to_owned()
            }
        };
        let mut info = ServerConfig::new(ServerCapabilities::builder().enable_tools().build());
        info.server_info = Implementation::new("notioncode", VERSION);
        info.instructions = Some(format!(
            "These tools work on the user's code. {place} A call that is still running, or needs permission, returns a \
             job: follow the line that it gives, and never repeat the call."
        ));
        info
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let catalog = self
            .catalog()
            .await
            .map_err(|error| ErrorData::internal_error(format!("{error:#}"), None))?;
        let tools = catalog
            .tools
            .iter()
            .filter(|tool| Reader::of(&context).is_none() || Reader::may_use(&tool.name));
        let list = ListToolsResult::with_all_items(tools.cloned().collect());
        Ok(ListToolsResult {
            ttl_ms: Some(LIST_LIFE_MS),
            cache_scope: Some(CacheScope::Private),
            ..list
        })
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let outcome =
            call::call(self, &request.name, request.arguments.unwrap_or_default(), &context).await;
        let budget = self.engine.services.settings.limits.reply_bytes;
        Ok(outcome.unwrap_or_else(|refusal| reply::refusal(&refusal, budget)).into())
    }
}

fn protocol_error(id: Value, code: ErrorCode, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}

fn too_large(id: Value, limit: usize) -> Value {
    let message = format!(
        "The request is too large: the limit is {limit} bytes (OPENCODE_MCP_REQUEST_BYTES). Send less."
    );
    protocol_error(id, ErrorCode::INVALID_REQUEST, &message)
}
