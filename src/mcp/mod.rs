//! Serves the tools as MCP, with no session state. `rmcp`'s types stop here.

mod arguments;
mod asking;
mod batch;
mod batch_reply;
mod call;
mod chat_client;
mod dispatch;
mod errors;
mod form_stream;
mod forms;
mod handler;
mod http;
mod instructions;
mod lines;
mod oauth;
mod opening;
mod reader;
mod recipient;
mod reply;
mod resource;
mod session;
mod stdio;
mod toolbox;
mod tools;
mod waiting;
mod withdrawal;

pub use http::router;
pub use stdio::serve_stdio;
pub use toolbox::Toolbox;
