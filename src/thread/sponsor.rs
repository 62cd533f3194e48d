//! Speaks for a claim when its commands, or a thread's worker, reach for the network.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use anyhow::Result;

use super::claim::Claim;
use super::job::Job;
use super::services::Services;
use crate::linux::Network;
use crate::linux::gate::can_take_sockets;
use crate::network::{Desk, Destination, Grantor, Screen, Site};
use crate::sandbox::{Confinement, Home, user_variables};
use crate::tasks::lock;

pub const NETWORK: &str = "network";

#[derive(Debug)]
pub struct Sponsor {
    services: Arc<Services>,
    claim: Mutex<Weak<Claim>>,
    /// What each `webfetch` has been allowed, for as long as its job runs.
    passes: Mutex<Vec<(Weak<Job>, Destination)>>,
}

/// Whether the gate and the proxy keep this sandbox to the allowed hosts.
pub fn is_restricted(confinement: &Confinement, has_gate: bool) -> bool {
    confinement.settings.network == Network::Ask && has_gate && can_take_sockets()
}

impl Sponsor {
    pub fn new(services: &Arc<Services>, claim: &Arc<Claim>) -> Arc<Self> {
        let claim = Mutex::new(Arc::downgrade(claim));
        Arc::new(Self { services: services.clone(), claim, passes: Mutex::default() })
    }

    /// A worker may outlast the claim that it was started under.
    pub fn follow(&self, claim: &Arc<Claim>) {
        *lock(&self.claim) = Arc::downgrade(claim);
    }

    pub fn give_pass(&self, job: &Arc<Job>, destination: &Destination) {
        let mut passes = lock(&self.passes);
        passes.retain(|(job, _)| is_running(job));
        passes.push((Arc::downgrade(job), destination.merged()));
    }

    pub fn screen(
        self: &Arc<Self>,
        confinement: &Confinement,
        home: &Home,
        has_gate: bool,
        desk: Option<Box<dyn Desk>>,
    ) -> Result<Screen> {
        let site = Site {
            root: &confinement.root,
            writable: confinement.writable_with(home),
            is_restricted: is_restricted(confinement, has_gate),
            server_ports: self.services.ports.get().map_or(&[], Vec::as_slice),
            grantor: self.clone(),
        };
        self.services.network.screen(site, desk)
    }

    fn claim(&self) -> Option<Arc<Claim>> {
        lock(&self.claim).upgrade()
    }
}

impl Grantor for Sponsor {
    fn is_granted(&self, destination: &Destination) -> bool {
        let has_pass = lock(&self.passes)
            .iter()
            .any(|(job, allowed)| allowed == destination && is_running(job));
        let pattern = destination.to_string();
        has_pass || self.claim().is_some_and(|it| it.is_granted(&self.services, NETWORK, &pattern))
    }

    fn variables(&self) -> BTreeMap<String, String> {
        let of_claim = |claim: Arc<Claim>| claim.terms.env.clone().unwrap_or_else(user_variables);
        self.claim().map(of_claim).unwrap_or_default()
    }
}

fn is_running(job: &Weak<Job>) -> bool {
    job.upgrade().is_some_and(|job| !job.status().is_final())
}
