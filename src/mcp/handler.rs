//! Answers MCP's methods.

use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};

use super::asking::Asking;
use super::chat_client::{ChatClient, page_bytes_for_model};
use super::dispatch::dispatch;
use super::reader::Reader;
use super::recipient::Recipient;
use super::withdrawal::OnlyWatches;
use super::{Toolbox, reply};
use crate::config::VERSION;

/// The list changes only with the settings.
const LIST_LIFE_MS: u64 = 60_000;

impl ServerHandler for Toolbox {
    fn get_info(&self) -> ServerConfig {
        let place = match self.fixed.as_ref().and_then(|scope| self.engine.thread(scope).ok()) {
            Some(thread) => {
                format!("The project is {}; relative paths start there.", thread.root().display())
            }
            None => {
                "Give every call the env_id, thread_id and turn_id from the user's latest message, \
                 or else from opencode_project_open."
                    .to_owned()
            }
        };
        let mut info = ServerConfig::new(ServerCapabilities::builder().enable_tools().build());
        info.server_info = Implementation::new("notioncode", VERSION);
        info.instructions = Some(format!(
            "These tools work on the user's code. {place} Start with opencode_project_open, which \
             gives the project's brief. Each call is slow, so join steps: opencode_batch_read for \
             reads and searches, opencode_batch to edit, test and commit. A call that is still \
             running, or needs permission, returns a job: follow the line that it gives, and \
             never repeat the call."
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
        let is_reader = Reader::of(&context).is_some();
        let usable = catalog
            .offered(&self.engine)
            .filter(|(tool, _)| !is_reader || tool.kind.is_for_readers());
        let list =
            ListToolsResult::with_all_items(usable.map(|(_, shown)| shown.clone()).collect());
        Ok(ListToolsResult {
            ttl_ms: Some(LIST_LIFE_MS),
            cache_scope: Some(CacheScope::Private),
            ..list
        })
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        mut context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if request.name == "opencode_job_result" {
            context.extensions.insert(OnlyWatches);
        }
        let _listed = self.session_calls.enter(&mut context);
        let asking = Asking::new(&self.forms, self.outlet.as_ref(), &request, &context);
        let arguments = request.arguments.unwrap_or_default();
        let mut recipient =
            Recipient::new(&self.engine.services.settings, ChatClient::of(&context));
        recipient.page_bytes = recipient.page_bytes.min(page_bytes_for_model(&context));
        let outcome =
            dispatch(self, &request.name, arguments, &context, &asking, &mut recipient).await;
        if let Some(form) = asking.into_result() {
            return Ok(form.into());
        }
        Ok(outcome.unwrap_or_else(|refusal| reply::refusal(&refusal, &recipient)).into())
    }
}
