//! Finds the servers of a state directory, and calls them.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Address, ControlRequest, PROTOCOL};
use crate::auth::Bearer;
use crate::config::MAX_WAIT_SECONDS;
use crate::engine::Pending;
use crate::store::live_instances;
use crate::thread::Mode;

/// Longer than any call is held. Without it, a suspended server would hang its caller.
const TIMEOUT: Duration = Duration::from_secs(MAX_WAIT_SECONDS + 10);

#[derive(Clone, Debug)]
pub struct Client {
    pub address: Address,
    bearer: Bearer,
    http: reqwest::Client,
}

/// The server answered, and said no.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{error}")]
pub struct Rejected {
    error: String,
}

impl Client {
    /// Only servers that hold their kernel lock count, so the token never goes to a stranger on a
    /// dead one's port.
    pub fn all(state_dir: &Path) -> Result<Vec<Self>> {
        let addresses: Vec<Address> = live_instances(state_dir)?;
        if addresses.is_empty() {
            return Ok(Vec::new());
        }
        let http =
            reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(TIMEOUT).build()?;
        let bearer = Bearer::control(state_dir)?;
        Ok(addresses
            .into_iter()
            .map(|address| Self { address, bearer: bearer.clone(), http: http.clone() })
            .collect())
    }

    pub fn daemon(state_dir: &Path) -> Result<Option<Self>> {
        Ok(Self::all(state_dir)?.into_iter().find(|client| client.address.mode == Mode::Shared))
    }

    pub async fn call<T: DeserializeOwned>(&self, request: &ControlRequest) -> Result<T> {
        let mut body = json!(request);
        body["protocol"] = PROTOCOL.into();
        let sent = self
            .http
            .post(self.address.control_url.clone())
            .bearer_auth(self.bearer.0.expose_secret())
            .json(&body);
        let pid = self.address.pid;
        let response =
            sent.send().await.with_context(|| format!("the server (pid {pid}) does not answer"))?;
        if response.status().is_client_error() {
            return Err(response.json::<Rejected>().await?.into());
        }
        response
            .json()
            .await
            .with_context(|| format!("the server (pid {pid}) gave an answer that cannot be read"))
    }

    pub async fn send(&self, request: &ControlRequest) -> Result<()> {
        self.call::<Value>(request).await?;
        Ok(())
    }

    /// With `watching`, a person will see whatever comes next too.
    pub async fn approvals(&self, watching: bool) -> Result<Vec<Pending>> {
        let mut answer: Value = self.call(&ControlRequest::Approvals { watching }).await?;
        Ok(serde_json::from_value(answer["requests"].take())?)
    }
}
