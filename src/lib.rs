//! OpenCode's real tools as an MCP toolbox. `docs/architecture.md` has the code map.

pub mod auth;
pub mod chat;
pub mod cli;
pub mod config;
pub mod control;
pub mod execution;
pub mod mcp;
pub mod notion;
pub mod runtime;
pub mod store;
pub mod worker;
pub mod workspace;
