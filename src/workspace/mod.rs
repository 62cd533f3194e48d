//! Commits changes to a project and keeps their history.
