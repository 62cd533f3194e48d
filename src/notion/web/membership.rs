//! The user and the workspace in whose name calls are made.

use crate::notion::NotionWorkspace;

pub struct User {
    pub id: String,
    pub name: String,
    pub email: String,
    pub time_zone: String,
}

pub struct Membership {
    pub user: User,
    pub workspace: NotionWorkspace,
}
