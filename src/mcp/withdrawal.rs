//! When a call that its client has given up ends its job too.

use axum::http::request::Parts;
use rmcp::RoleServer;
use rmcp::model::ProtocolVersion;
use rmcp::service::RequestContext;

/// Marks a call that neither started its job nor let it go on.
#[derive(Clone, Copy, Debug)]
pub struct OnlyWatches;

/// Over HTTP the token fires when the connection drops. Revision 2026-07-28 makes that the way to
/// cancel, and earlier ones say that it must not.
pub fn cancels_its_job(context: &RequestContext<RoleServer>) -> bool {
    if !context.ct.is_cancelled() || context.extensions.get::<OnlyWatches>().is_some() {
        return false;
    }
    let is_http = context.extensions.get::<Parts>().is_some();
    let revision = context.protocol_version();
    !is_http || revision.is_some_and(|revision| revision >= ProtocolVersion::V_2026_07_28)
}
