//! What a call on a process waits for: its next output, a pattern, or its end.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use regex::{Regex, RegexBuilder};
use tokio::time::{sleep, timeout};

use crate::process::{Streams, TAIL_BYTES};
use crate::secrets::{MaskedStream, Secrets};
use crate::tasks::blocking;
use crate::thread::processes::Process;

/// Output comes in bursts, so a read waits this long after the first of it.
const PIPE_BURST: Duration = Duration::from_millis(2);
/// On a terminal the echo comes first, and the answer only once the program has worked.
const TERMINAL_BURST: Duration = Duration::from_millis(30);
/// A flood is searched no more often than this.
const SEARCH_INTERVAL: Duration = Duration::from_millis(25);
/// A search takes time that grows with the compiled pattern.
const PATTERN_BYTES: usize = 1 << 20;

pub enum Awaited {
    Output,
    Pattern(Regex),
    Exit,
}

impl Awaited {
    /// The end of a process ends every wait, so a pattern needs no `until_exit` beside it.
    pub async fn new(until: String, until_exit: bool) -> Result<Self> {
        if until.is_empty() {
            return Ok(if until_exit { Self::Exit } else { Self::Output });
        }
        let compile = move || {
            RegexBuilder::new(&until).multi_line(true).crlf(true).size_limit(PATTERN_BYTES).build()
        };
        let advice = "Nothing was done, because until is no valid regular expression";
        Ok(Self::Pattern(blocking(compile).await.context(advice)?))
    }

    /// Says whether it came. A process that is held for a person ends the wait too.
    /// A pattern is not looked for in the first `stale` bytes.
    pub async fn wait(
        &self,
        process: &Process,
        secrets: &Arc<Secrets>,
        limit: Duration,
        stale: usize,
    ) -> bool {
        let arrival = async {
            match self {
                Self::Output => next_output(process, limit).await,
                Self::Exit => process.command.gone().await,
                Self::Pattern(pattern) => return find(pattern, process, secrets, stale).await,
            }
            true
        };
        tokio::select! {
            biased;
            has_come = arrival => return has_come,
            () = process.held() => {}
            () = sleep(limit) => {}
        }
        match self {
            Self::Pattern(pattern) => is_unread(pattern, process, secrets, stale).await,
            _ => false,
        }
    }
}

async fn next_output(process: &Process, limit: Duration) {
    let command = &process.command;
    if limit.is_zero() || command.has_unread() {
        return;
    }
    command.readable().await;
    let burst = if process.streams == Streams::Terminal { TERMINAL_BURST } else { PIPE_BURST };
    let _ = timeout(burst, command.gone()).await;
}

/// False if the process ended without it.
async fn find(pattern: &Regex, process: &Process, secrets: &Arc<Secrets>, stale: usize) -> bool {
    loop {
        let changed = process.command.changed();
        let was_running = process.command.is_running();
        let is_found = is_unread(pattern, process, secrets, stale).await;
        if is_found || !was_running {
            return is_found;
        }
        tokio::join!(changed, sleep(SEARCH_INTERVAL));
    }
}

/// It searches the masked text, or patterns could spell a secret out letter by letter.
async fn is_unread(
    pattern: &Regex,
    process: &Process,
    secrets: &Arc<Secrets>,
    stale: usize,
) -> bool {
    let mask = secrets.current_mask().await;
    let is_last = !process.command.is_running();
    let unread = process.command.peek(TAIL_BYTES);
    let mut stream: MaskedStream = process.masked_so_far();
    let pattern = pattern.clone();
    blocking(move || {
        let (old, new) = unread.split_at(unread.floor_char_boundary(stale));
        stream.pass(&mask, old.as_bytes(), false);
        let mut text = stream.pass(&mask, new.as_bytes(), is_last);
        mask.apply(&mut text);
        pattern.is_match(&text)
    })
    .await
}
