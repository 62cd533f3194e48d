//! An index that tells ripgrep which files to skip. `docs/search.md` says why it is exact.
//!
//! It only knows what cannot match. Ripgrep still walks the project, reads the ignore files and
//! searches all that the index has not ruled out, so what the index lacks costs only time.

mod file;
mod grams;
mod index;
mod indexer;
mod requirement;
mod sieve;
mod signature;
mod survey;
mod tree;

pub use index::SearchIndex;
pub use requirement::SearchQuery;
