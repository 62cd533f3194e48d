//! OpenCode's real tools as an MCP toolbox. `docs/architecture.md` has the code map.

pub mod runtime;
pub mod store;
pub mod worker;
pub mod workspace;
