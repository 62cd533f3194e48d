//! Opening a shared project from a chat, and waking that chat for each of its calls.

use jiff::Timestamp;

use super::offer::{ShareOffer, SharedChat};
use super::shares::Shares;
use super::table::ChatEntry;
use super::worktree::Worktree;
use crate::config::Policy;
use crate::engine::Awake;
use crate::refusal::Refusal;
use crate::scope::{Id, Scope};
use crate::tasks::blocking;

/// In one project. A chat a minute for a working week stays below it.
const MAX_CHATS: usize = 4096;

pub struct OpenedChat {
    pub scope: Scope,
    pub worktree: Option<Worktree>,
    pub awake: Option<Awake>,
}

impl Shares {
    /// Gives a chat ids of its own for the project with this name.
    pub async fn open(&self, name: Option<&str>, in_worktree: bool) -> Result<OpenedChat, Refusal> {
        let (name, env_id, offer) = {
            let table = self.table();
            let share = table.find(name)?;
            let chats = table.chats.values().filter(|chat| chat.project == share.offer.root);
            if chats.count() >= MAX_CHATS {
                return Err(Refusal::Limit(format!(
                    "This project is at its limit of {MAX_CHATS} chats. Use ids that you were \
                     given earlier, or ask the user to unshare it and share it again."
                )));
            }
            (share.name.clone(), share.env_id.clone(), share.offer.clone())
        };
        let project = offer.root.clone();
        let thread_id = Id::mint("thread");
        let worktree = if in_worktree {
            Some(self.add_worktree(name, offer, thread_id.clone()).await?)
        } else {
            None
        };
        let shown = SharedChat {
            env_id: if in_worktree { Id::mint("env") } else { env_id.clone() },
            thread_id,
            worktree: worktree.clone(),
            opened_at: Timestamp::now(),
            used_at: Timestamp::now(),
        };
        let chat = ChatEntry::new(project, Id::mint("turn"), shown);
        let scope = chat.scope();
        if let Err(refusal) = self.add_chat(&env_id, chat).await {
            let store = self.records.0.clone();
            blocking(move || worktree?.remove_or_keep(&store)).await;
            return Err(refusal);
        }
        let woken = self.wake(&scope).await;
        if woken.is_err() {
            self.end_chat_if(&scope.thread_id, |_| true).await?;
        }
        Ok(OpenedChat { scope, worktree, awake: woken? })
    }

    /// Its worktree goes too, unless that holds work.
    pub(super) async fn end_chat_if(
        &self,
        thread_id: &Id,
        is_over: impl Fn(&ChatEntry) -> bool,
    ) -> anyhow::Result<()> {
        let changing = self.changing.lock().await;
        if !self.table().chats.get(thread_id).is_some_and(is_over) {
            return Ok(());
        }
        let removed = self.table().chats.remove(thread_id);
        let Some(ChatEntry { shown: chat, .. }) = removed else { return Ok(()) };
        self.engine.forget(&chat.env_id, thread_id).await;
        if chat.worktree.is_some() {
            self.release(&chat.env_id).await;
        }
        drop(changing);
        let records = self.records.clone();
        blocking(move || {
            records.remove_chat(&chat.thread_id)?;
            if let Some(worktree) = chat.worktree {
                worktree.remove_or_keep(&records.0);
            }
            Ok(())
        })
        .await
    }

    /// If these are a chat's ids, it has a thread and a place for as long as the result is held.
    pub async fn wake(&self, scope: &Scope) -> Result<Option<Awake>, Refusal> {
        let is_claimed = {
            let mut table = self.table();
            let chat = table.chats.get_mut(&scope.thread_id);
            let Some(chat) = chat.filter(|chat| chat.scope() == *scope) else { return Ok(None) };
            chat.shown.used_at = Timestamp::now();
            table.leases.contains_key(&scope.env_id)
        };
        if !is_claimed && !self.claim_for(&scope.thread_id).await? {
            return Ok(None);
        }
        self.engine.wake(&scope.env_id, scope).map(Some)
    }

    /// Writes down a chat's `request_id`, and refuses one that an earlier thread of the chat had.
    pub async fn spend_request(&self, scope: &Scope, id: Option<String>) -> Result<(), Refusal> {
        let is_chat = self.table().chats.contains_key(&scope.thread_id);
        let Some(request_id) = id.filter(|_| is_chat) else { return Ok(()) };
        let records = self.records.clone();
        let thread_id = scope.thread_id.clone();
        if blocking(move || records.spend_request(&thread_id, &request_id)).await? {
            return Ok(());
        }
        let advice = "A batch with this request_id was started earlier, and its results are no \
                      longer kept. Nothing was run again. See what it did, and use a new \
                      request_id for what is left.";
        Err(Refusal::Conflict(advice.to_owned()))
    }

    /// `false` if the chat has ended meanwhile.
    async fn claim_for(&self, thread_id: &Id) -> Result<bool, Refusal> {
        let _changing = self.changing.lock().await;
        let found = {
            let table = self.table();
            let chat = table.chats.get(thread_id);
            chat.and_then(|it| {
                Some((it.shown.clone(), table.shares.get(&it.project)?.offer.clone()))
            })
        };
        let Some((chat, offer)) = found else { return Ok(false) };
        let claimed = match &chat.worktree {
            Some(worktree) => {
                self.claim(&chat.env_id, &worktree.root, offer.worktree_terms()).await
            }
            None => self.claim(&chat.env_id, &offer.root, offer.terms).await,
        };
        claimed.map(|()| true).map_err(|cause| {
            Refusal::Conflict(format!("This chat's folder cannot be used. Tell the user: {cause}."))
        })
    }

    async fn add_worktree(
        &self,
        name: String,
        offer: ShareOffer,
        chat: Id,
    ) -> Result<Worktree, Refusal> {
        let services = self.engine.services.clone();
        let added = blocking(move || {
            let settings = offer.settings(&services.settings)?;
            anyhow::ensure!(settings.policy != Policy::ReadOnly, "the project is read-only");
            Worktree::add(&settings.paths, &name, &offer.root, &chat)
        });
        added.await.map_err(|cause| {
            Refusal::Conflict(format!(
                "No worktree was made: {cause:#}. Tell the user, or open the project without one."
            ))
        })
    }

    /// `share_id` is the `env_id` that its project had when the chat asked for it.
    async fn add_chat(&self, share_id: &Id, chat: ChatEntry) -> Result<(), Refusal> {
        let _changing = self.changing.lock().await;
        if !self.table().shares.get(&chat.project).is_some_and(|it| it.env_id == *share_id) {
            return Err(Refusal::Unknown("The user has just unshared this project.".to_owned()));
        }
        let records = self.records.clone();
        let chat = blocking(move || records.add_chat(&chat).map(|()| chat)).await?;
        self.table().chats.insert(chat.shown.thread_id.clone(), chat);
        Ok(())
    }
}
