//! Both back ends against the strict fakes, which need Node and `npm ci` in `tests/`.

mod agents;
mod connection;
mod web;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::chat::{
    AttachedFile, Backend, Ending, Failure, McpServer, ModelChoice, Ticket, Update, Updates,
    UserMessage,
};
use crate::config::NotionSettings;
use crate::notion;

/// A running fake. Dropping it fails the test if any request broke the protocol.
struct Fake {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Fake {
    fn start(kind: &str) -> (Self, Arc<dyn Backend>) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/notion/serve.js");
        let mut child = Command::new("node")
            .args([script, kind])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut fake = Self { output: BufReader::new(child.stdout.take().unwrap()), child };
        let backend = notion::backend(&fake.settings()).unwrap();
        (fake, backend)
    }

    fn run(&mut self, command: Value) -> Value {
        writeln!(self.child.stdin.as_ref().unwrap(), "{command}").unwrap();
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    fn state(&mut self) -> Value {
        self.run(json!([]))
    }

    fn script(&mut self, steps: Value) {
        self.run(json!(["script", {"steps": steps}]));
    }

    fn settings(&mut self) -> NotionSettings {
        let state = self.state();
        let text = |name: &str| state[name].as_str().unwrap().to_owned();
        let arrival = std::time::Duration::from_secs(3);
        NotionSettings {
            token: Some(text("token").into()),
            api_base: Some(text("base")),
            arrival,
            ..NotionSettings::default()
        }
    }

    fn server(&mut self, bearer: &str) -> McpServer {
        let public_url = self.state()["mcpUrl"].as_str().unwrap().parse().unwrap();
        McpServer { public_url, bearer: bearer.into(), tools_digest: "tools".into() }
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        let violations = self.state()["violations"].take();
        drop(self.child.stdin.take());
        self.child.wait().unwrap();
        if violations != json!([]) {
            // Printed apart from the assertion, since it explains a test that is failing already.
            eprintln!("{violations:#}");
            assert!(std::thread::panicking(), "a request broke the protocol");
        }
    }
}

struct WatchedTurn {
    ticket: Ticket,
    ending: Ending,
    blocks: Vec<String>,
    /// The updates other than text and tickets.
    reports: Vec<Update>,
}

async fn watch(
    mut ticket: Ticket,
    run: impl AsyncFnOnce(&Ticket, &Updates) -> Ending,
) -> WatchedTurn {
    let (updates, mut inbox) = mpsc::channel(10_000);
    let ending = run(&ticket, &updates).await;
    let mut blocks = BTreeMap::new();
    let mut reports = Vec::new();
    while let Ok(update) = inbox.try_recv() {
        match update {
            Update::Text(edit) => edit.apply(blocks.entry(edit.block).or_default()),
            Update::Ticket(newer) => ticket = newer,
            report => reports.push(report),
        }
    }
    WatchedTurn { ticket, ending, blocks: blocks.into_values().collect(), reports }
}

async fn send(
    backend: &dyn Backend,
    previous: Option<&Ticket>,
    choice: ModelChoice,
    message: UserMessage,
) -> WatchedTurn {
    let ticket = backend.prepare(previous, &choice).await.unwrap();
    watch(ticket, async |ticket, updates| backend.send(ticket, &message, updates).await).await
}

async fn say(backend: &dyn Backend, previous: Option<&Ticket>, text: &str) -> WatchedTurn {
    send(
        backend,
        previous,
        ModelChoice::default(),
        UserMessage { text: text.into(), attachments: Vec::new() },
    )
    .await
}

async fn attach(
    backend: &dyn Backend,
    previous: Option<&Ticket>,
    media_type: &str,
    content: &'static str,
) -> WatchedTurn {
    let attachments = vec![AttachedFile {
        name: "my \"file\"".into(),
        media_type: media_type.into(),
        bytes: content.into(),
    }];
    send(
        backend,
        previous,
        ModelChoice::default(),
        UserMessage { text: "Look".into(), attachments },
    )
    .await
}

async fn recover(backend: &dyn Backend, ticket: &Ticket) -> WatchedTurn {
    watch(ticket.clone(), async |ticket, updates| backend.recover(ticket, updates).await).await
}

/// Sends a message and stops listening at the first text, as a killed daemon would. Gives the
/// ticket as first minted.
async fn abandon(backend: &dyn Backend) -> Ticket {
    let ticket = backend.prepare(None, &ModelChoice::default()).await.unwrap();
    let (updates, mut inbox) = mpsc::channel(1);
    let message = UserMessage { text: "Work".into(), attachments: Vec::new() };
    tokio::select! {
        ending = backend.send(&ticket, &message, &updates) => panic!("{ending:?}"),
        () = async { while !matches!(inbox.recv().await, Some(Update::Text(_))) {} } => {}
    }
    ticket
}

/// What both back ends must do alike: `call` is the one that sends a message.
async fn never_sends_twice(kind: &str, call: &str) {
    let (mut fake, backend) = Fake::start(kind);
    fake.script(json!([{"text": "Before"}, {"cut": true}, {"text": "After"}]));
    let cut = say(&*backend, None, "One").await;
    assert_eq!(
        (cut.ending, cut.blocks.join("\n\n")),
        (Ending::Completed, "Before\n\nAfter".into())
    );

    fake.script(json!([{"text": "Taken all the same"}]));
    fake.run(json!(["fail", call, {"status": 500, "accepted": true}]));
    let failed = say(&*backend, Some(&cut.ticket), "Two").await;
    assert_eq!(
        (failed.ending, failed.blocks),
        (Ending::Completed, vec!["Taken all the same".into()])
    );
    assert_eq!(recover(&*backend, &cut.ticket).await.blocks, cut.blocks);

    fake.script(json!([{"text": "Start"}, {"wait": "restart"}, {"text": "End"}]));
    let ticket = abandon(&*backend).await;
    let restarted = notion::backend(&fake.settings()).unwrap();
    let (recovered, _) =
        tokio::join!(recover(&*restarted, &ticket), async { fake.run(json!(["open", "restart"])) });
    assert_eq!(
        (recovered.ending, recovered.blocks.join("\n\n")),
        (Ending::Completed, "Start\n\nEnd".into())
    );
    assert_eq!(fake.state()["turns"].as_array().unwrap().len(), 3);
}

async fn stops_only_its_own_turn(kind: &str) {
    let (mut fake, backend) = Fake::start(kind);
    let mut tickets = Vec::new();
    for _ in 0..2 {
        fake.script(json!([{"text": "Start"}, {"wait": "go"}, {"text": "End"}]));
        tickets.push(abandon(&*backend).await);
    }
    backend.stop(&tickets[0]).await.unwrap();
    fake.run(json!(["open", "go"]));
    assert_eq!(recover(&*backend, &tickets[1]).await.ending, Ending::Completed);
    fake.script(json!([{"text": "Fresh"}]));
    assert_eq!(say(&*backend, Some(&tickets[0]), "Again").await.blocks, ["Fresh"]);
    let turns = fake.state()["turns"].take();
    assert_eq!(
        json!([turns[0]["stopped"], turns[1]["stopped"], turns[2]["conversation"]]),
        json!([true, false, turns[0]["conversation"]])
    );
}

/// This is the one way in which a lost message may be sent again.
#[tokio::test]
async fn a_message_that_never_arrived_is_reported_as_not_sent() {
    let check = async |kind: &str, call: &str| {
        let (mut fake, backend) = Fake::start(kind);
        fake.script(json!([{"text": "Hello"}]));
        let first = say(&*backend, None, "One").await;
        fake.run(json!(["fail", call, {"status": 502}]));
        assert_eq!(
            say(&*backend, Some(&first.ticket), "Two").await.ending,
            Ending::NotSent(Failure::NotReceived)
        );
        assert_eq!(fake.state()["counts"][call], 2);
    };
    tokio::join!(check("web", "runInferenceTranscript"), check("agents", "POST /sessions"));
}
