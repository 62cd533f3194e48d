//! `/console`: the page on which a person watches, answers and undoes. `docs/console.md` describes
//! it.
//!
//! Strangers get only a fixed shell. Its script proves itself at the `door`, asks `live` for what
//! has changed on one of the `pages`, and sends `actions`, which call what the command line calls.

mod actions;
mod door;
mod live;
mod location;
mod pages;
mod routes;
mod shell;

pub use routes::router;
