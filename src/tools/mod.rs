//! The one table of tools, their input and results, and the reply budget.

pub mod budget;
pub mod input;
mod nearest;
mod page;
mod result;
mod shares;
mod table;

pub use budget::{clip, fit};
pub use page::Page;
pub use result::{Attachment, ToolResult};
pub use shares::fair_shares;
pub use table::{Control, Definition, Hints, Kind, MOST_BATCH_CALLS, TOOLS, Tool};
