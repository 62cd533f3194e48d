use super::*;
use crate::chat::{Counters, Usage};

#[tokio::test]
async fn a_conversation_streams_and_continues() {
    let (mut fake, backend) = Fake::start("agents");
    fake.script(json!([
        {"thinking": "hidden"}, {"text": ["Good", " day 🚀"]},
        {"usage": {"input_tokens": 9, "output_tokens": 2}},
    ]));
    let first = say(&*backend, None, "One").await;
    assert_eq!((first.ending, first.blocks), (Ending::Completed, vec!["Good day 🚀".into()]));
    let total = Some(Counters { input: 9, output: 2, ..Counters::default() });
    assert_eq!(first.reports, [Update::Usage(Usage { last: total, total })]);
    fake.script(json!([{"text": "Again"}]));
    assert_eq!(say(&*backend, Some(&first.ticket), "Two").await.blocks, ["Again"]);
    let state = fake.state();
    assert_eq!(state["turns"][0]["conversation"], state["turns"][1]["conversation"]);
    assert_eq!(state["counts"], json!({"POST /sessions": 2, "GET /sessions/{id}": 1}));
}

#[tokio::test]
async fn a_stream_that_times_out_is_resumed_without_repeating_text() {
    for inclusive in [true, false] {
        let (mut fake, backend) = Fake::start("agents");
        fake.run(json!(["set", ["inclusiveReplay"], inclusive]));
        fake.script(
            json!([{"text": "One"}, {"timeout": true}, {"wait": "resumed"}, {"text": "Two"}]),
        );
        let open_once_resumed = async {
            while fake.state()["counts"]["POST /sessions"] != 2 {
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            }
            fake.run(json!(["open", "resumed"]));
        };
        let (turn, ()) = tokio::join!(say(&*backend, None, "Hi"), open_once_resumed);
        assert_eq!(
            (turn.ending, turn.blocks),
            (Ending::Completed, vec!["One".into(), "Two".into()])
        );
    }
}

#[tokio::test]
async fn a_lost_turn_is_read_back() {
    never_sends_twice("agents", "POST /sessions").await;
}

#[tokio::test]
async fn a_stop_ends_one_turn() {
    stops_only_its_own_turn("agents").await;
}

#[tokio::test]
async fn files_and_long_messages_arrive_whole() {
    let (mut fake, backend) = Fake::start("agents");
    let long = "🚀".repeat(5_001);
    for _ in 0..2 {
        fake.script(json!([{"text": "Seen"}]));
    }
    assert_eq!(attach(&*backend, None, "application/pdf", "pages").await.ending, Ending::Completed);
    assert_eq!(say(&*backend, None, &long).await.ending, Ending::Completed);
    let turns = fake.state()["turns"].take();
    assert_eq!(
        json!([turns[0]["attachments"][0]["content"], turns[1]["attachments"][0]["content"]]),
        json!(["pages", long])
    );
}

#[tokio::test]
async fn each_refusal_has_its_own_failure() {
    let (mut fake, backend) = Fake::start("agents");
    for (state, failure) in [
        (
            json!({"status": "requires_action", "required_actions": [{"title": "Edit a page"}]}),
            Failure::ConfirmationNeeded { about: Some("Edit a page".into()) },
        ),
        (
            json!({"status": "failed", "error": {"code": "a", "message": "b"}}),
            Failure::Inference { detail: "a: b".into() },
        ),
        (json!({"status": "terminated"}), Failure::ConversationGone),
    ] {
        fake.script(json!([state]));
        assert_eq!(say(&*backend, None, "Hi").await.ending, Ending::Failed(failure));
    }
    let choice = ModelChoice { model: Some("any".into()), ..ModelChoice::default() };
    assert!(matches!(backend.prepare(None, &choice).await, Err(Failure::Model { .. })));
    fake.run(json!(["set", ["isPersonalToken"], false]));
    let checks = notion::diagnose(&fake.settings(), None).await;
    assert!(checks[0].outcome.as_ref().unwrap_err().contains("personal access token"));
}

#[tokio::test]
async fn a_session_of_the_other_back_end_is_refused() {
    let (_web_fake, web) = Fake::start("web");
    let (_agents_fake, agents) = Fake::start("agents");
    for (minting, other) in [(&web, &agents), (&agents, &web)] {
        let ticket = minting.prepare(None, &ModelChoice::default()).await.unwrap();
        assert_eq!(
            other.prepare(Some(&ticket), &ModelChoice::default()).await,
            Err(Failure::OtherAccount)
        );
    }
}
