//! Who may call `/mcp` and `/control`.

mod bearer;

pub use bearer::Bearer;
