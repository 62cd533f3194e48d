//! What the requests of every transport share.

use std::sync::Arc;

use tokio::sync::OnceCell;

use super::forms::{Forms, Outlet, Returned};
use super::reader::ReaderJobs;
use super::tools::Catalog;
use super::withdrawal::SessionCalls;
use crate::engine::Engine;
use crate::scope::Scope;
use crate::share::Shares;

#[derive(Clone, Debug)]
pub struct Toolbox {
    pub(super) engine: Arc<Engine>,
    pub(super) shares: Arc<Shares>,
    /// In standalone mode, the scope of every call.
    pub(super) fixed: Option<Scope>,
    catalog: Arc<OnceCell<Catalog>>,
    pub(super) reader_jobs: Arc<ReaderJobs>,
    pub(super) session_calls: Arc<SessionCalls>,
    pub(super) forms: Arc<Forms>,
    /// Set when it is served on standard output.
    pub(super) outlet: Option<Outlet>,
}

impl Toolbox {
    pub fn new(engine: Arc<Engine>, shares: Arc<Shares>, fixed: Option<Scope>) -> Self {
        Self {
            engine,
            shares,
            fixed,
            catalog: Arc::default(),
            reader_jobs: Arc::default(),
            session_calls: Arc::default(),
            forms: Arc::default(),
            outlet: None,
        }
    }

    pub(super) async fn take_back(&self, form: Returned) {
        self.forms.take_back(&self.engine, &form.id, &form.result).await;
    }

    /// Waits for the runtime if it is still being installed.
    pub(super) async fn catalog(&self) -> anyhow::Result<&Catalog> {
        let services = &self.engine.services;
        let build = async || {
            let runtime = services.runtime().await?;
            Ok(Catalog::new(services, &runtime.catalog))
        };
        self.catalog.get_or_try_init(build).await
    }
}
