//! What all the commands of one server share on their way to the network.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};

use super::egress::{Desk, Egress, EgressState, Grantor};
use super::own_sockets::OwnSockets;
use super::proxy::Proxy;
use super::registries::Surveys;
use super::screen::Screen;
use crate::tasks::lock;

#[derive(Debug, Default)]
pub struct Hub {
    /// Started when it is first needed.
    proxy: Mutex<Option<Arc<Proxy>>>,
    own_sockets: Arc<OwnSockets>,
    surveys: Arc<Surveys>,
}

/// Where a sandbox stands, and who speaks for it.
pub struct Site<'a> {
    pub root: &'a Path,
    pub writable: Vec<PathBuf>,
    /// Whether only allowed hosts may be reached.
    pub is_restricted: bool,
    /// The ports on which this server takes requests.
    pub server_ports: &'a [u16],
    pub grantor: Arc<dyn Grantor>,
}

impl Hub {
    pub fn screen(&self, site: Site, desk: Option<Box<dyn Desk>>) -> Result<Screen> {
        let proxy = site.is_restricted.then(|| self.proxy()).transpose()?;
        let proxy_port = proxy.as_ref().map(|proxy| proxy.address.port());
        let egress = Egress {
            root: site.root.into(),
            writable: site.writable,
            grantor: site.grantor,
            desk,
            own_sockets: self.own_sockets.clone(),
            surveys: self.surveys.clone(),
            our_ports: site.server_ports.iter().copied().chain(proxy_port).collect(),
            state: EgressState::default(),
        };
        Ok(Screen { egress: Arc::new(egress), proxy })
    }

    pub fn proxy_address(&self) -> Result<SocketAddr> {
        Ok(self.proxy()?.address)
    }

    fn proxy(&self) -> Result<Arc<Proxy>> {
        let mut proxy = lock(&self.proxy);
        if let Some(running) = &*proxy {
            return Ok(running.clone());
        }
        let started = Proxy::start().context("cannot start the proxy on 127.0.0.1")?;
        Ok(proxy.insert(started).clone())
    }
}
