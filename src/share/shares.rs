//! Sharing and unsharing projects, and taking them up again after a restart.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use futures_util::future::join_all;

use super::offer::{ShareOffer, ShareStatus};
use super::presence::Presence;
use super::records::ShareRecords;
use super::table::{ShareEntry, ShareTable};
use super::worktree::KeptWorktree;
use crate::engine::Engine;
use crate::refusal::Refusal;
use crate::scope::Id;
use crate::tasks::{blocking, lock};
use crate::thread::Terms;
use crate::tunnel::Tunnel;

pub struct Shares {
    pub(super) engine: Arc<Engine>,
    pub(super) records: ShareRecords,
    tunnel: Arc<Tunnel>,
    table: Mutex<ShareTable>,
    /// Held while the table, the database and the claims are brought into step.
    pub(super) changing: tokio::sync::Mutex<()>,
}

impl Shares {
    pub fn new(engine: Arc<Engine>, tunnel: Arc<Tunnel>) -> Arc<Self> {
        let records = ShareRecords(engine.services.store.clone());
        let changing = tokio::sync::Mutex::default();
        Arc::new(Self { engine, records, tunnel, table: Mutex::default(), changing })
    }

    /// Each shared project, with its chats.
    pub fn list(&self) -> Vec<ShareStatus> {
        let table = self.table();
        table.shares.values().map(|share| table.status(share)).collect()
    }

    pub fn status(&self, root: &Path) -> Option<ShareStatus> {
        let table = self.table();
        table.shares.get(root).map(|share| table.status(share))
    }

    /// Shares a project, or gives a shared one new terms. One that is kept stays so.
    pub async fn offer(&self, mut offer: ShareOffer) -> Result<ShareStatus, Refusal> {
        let _changing = self.changing.lock().await;
        let services = self.engine.services.clone();
        let asked = offer.root.clone();
        let root = blocking(move || services.settings.check_root(&asked)).await?;
        offer.root = root.clone();
        let earlier = self.status(&root);
        offer.keep |= earlier.as_ref().is_some_and(|earlier| earlier.keep);
        if offer.keep {
            // It outlasts any terminal.
            offer.terms.watched = Some(false);
        }
        let (name, env_id) = match &earlier {
            Some(earlier) => (earlier.name.clone(), earlier.env_id.clone()),
            None => (self.table().free_name(&root), Id::mint("env")),
        };
        let tunnel = offer.tunnel.clone().map(|request| self.tunnel.hold(request));
        let tunnel = tunnel.transpose()?.flatten();
        self.claim(&env_id, &root, offer.terms.clone()).await?;
        let share = ShareEntry { name, env_id, offer, tunnel };
        if let Err(error) = self.store(&share).await {
            if earlier.is_none() {
                self.release(&share.env_id).await;
            }
            return Err(error.into());
        }
        self.renew_worktree_claims(&share.offer).await;
        let status = self.table().status(&share);
        self.table().shares.insert(root, share);
        self.update_oauth();
        Ok(status)
    }

    /// Ends its chats, and returns the worktrees that stay because they hold work. With
    /// `only_if_left`, nothing happens to a project that is kept or has a terminal.
    pub async fn withdraw(
        &self,
        root: &Path,
        only_if_left: bool,
    ) -> Result<Vec<KeptWorktree>, Refusal> {
        let changing = self.changing.lock().await;
        let Some(status) = self.status(root) else { return Ok(Vec::new()) };
        if only_if_left && !self.is_left(root, status.keep) {
            return Ok(Vec::new());
        }
        let records = self.records.clone();
        let stored_root = root.to_owned();
        let worktrees = blocking(move || records.remove(&stored_root)).await?;
        self.table().shares.remove(root);
        self.table().chats.retain(|_, chat| chat.project != root);
        self.update_oauth();
        let env_ids = status.chats.iter().map(|chat| &chat.env_id).chain([&status.env_id]);
        let env_ids: HashSet<_> = env_ids.collect();
        join_all(env_ids.into_iter().map(|env_id| self.release(env_id))).await;
        drop(changing);
        let store = self.records.0.clone();
        let kept = worktrees.into_iter().filter_map(move |it| it.remove_or_keep(&store));
        Ok(blocking(move || kept.collect()).await)
    }

    /// Takes up what the last daemon shared. A project that cannot be claimed now, say on a disk
    /// that is not mounted yet, is tried again at each call.
    pub async fn restore(&self) -> Result<()> {
        let records = self.records.clone();
        let (shares, chats) =
            blocking(move || anyhow::Ok((records.shares()?, records.chats()?))).await?;
        let by_thread = chats.into_iter().map(|chat| (chat.shown.thread_id.clone(), chat));
        self.table().chats.extend(by_thread);
        for mut share in shares {
            let ShareOffer { root, keep, tunnel, terms } = share.offer.clone();
            if !self.is_left(&root, keep) {
                share.tunnel = tunnel.and_then(|request| self.tunnel.hold(request).ok()?);
                if let Err(error) = self.claim(&share.env_id, &root, terms).await {
                    tracing::warn!(?root, "cannot claim a shared project: {error}");
                }
            }
            self.table().shares.insert(root, share);
        }
        self.update_oauth();
        Ok(())
    }

    pub(super) async fn withdraw_those_left(&self) {
        let has_left = |share: &&ShareEntry| self.is_left(&share.offer.root, share.offer.keep);
        let left: Vec<PathBuf> =
            self.table().shares.values().filter(has_left).map(|it| it.offer.root.clone()).collect();
        for root in left {
            if let Err(error) = self.withdraw(&root, true).await {
                tracing::warn!(?root, "cannot unshare: {error}");
            }
        }
    }

    pub(super) fn table(&self) -> MutexGuard<'_, ShareTable> {
        lock(&self.table)
    }

    pub(super) async fn claim(
        &self,
        env_id: &Id,
        root: &Path,
        terms: Terms,
    ) -> Result<(), Refusal> {
        self.engine.claim(env_id.clone(), env_id.clone(), root, terms).await?;
        let lease = self.engine.lease(env_id)?;
        self.table().leases.insert(env_id.clone(), lease);
        Ok(())
    }

    /// Waits until the processes of its threads are gone.
    pub(super) async fn release(&self, env_id: &Id) {
        self.table().leases.remove(env_id);
        let _ = self.engine.release(env_id).await;
    }

    /// A worktree whose claim cannot have the new terms must not go on under the old ones.
    async fn renew_worktree_claims(&self, offer: &ShareOffer) {
        for chat in self.status(&offer.root).map(|status| status.chats).unwrap_or_default() {
            let is_claimed = self.table().leases.contains_key(&chat.env_id);
            if let Some(worktree) = chat.worktree.filter(|_| is_claimed)
                && self.claim(&chat.env_id, &worktree.root, offer.worktree_terms()).await.is_err()
            {
                self.release(&chat.env_id).await;
            }
        }
    }

    async fn store(&self, share: &ShareEntry) -> Result<()> {
        let ShareEntry { name, env_id, offer, .. } = share;
        let services = self.engine.services.clone();
        let records = self.records.clone();
        let (name, env_id, offer) = (name.clone(), env_id.clone(), offer.clone());
        blocking(move || {
            let project = offer.settings(&services.settings)?;
            records.save(&name, &env_id, &offer.for_storing(&project.access.variables))
        })
        .await
    }

    fn is_left(&self, root: &Path, keep: bool) -> bool {
        !keep && !Presence::is_announced(self.engine.services.store.dir(), root)
    }

    fn update_oauth(&self) {
        let services = &self.engine.services;
        services.exposure.set_oauth(services.settings.oauth || !self.table().shares.is_empty());
    }
}

impl std::fmt::Debug for Shares {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_list().entries(self.table().shares.keys()).finish()
    }
}
