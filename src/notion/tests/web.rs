use super::*;
use crate::chat::Registrations;
use crate::chat::{Counters, Usage};
use crate::notion::Credential;
use crate::store::Store;

const INFER: &str = "runInferenceTranscript";

fn choice(model: &str, effort: Option<&str>) -> ModelChoice {
    ModelChoice {
        model: Some(model.into()),
        effort: effort.map(Into::into),
        may_be_unlisted: false,
    }
}

#[tokio::test]
async fn login_lists_workspaces_best_first_and_reports_a_dead_cookie() {
    let (mut fake, _) = Fake::start("web");
    let settings = fake.settings();
    let login =
        notion::check_login(&settings, &notion::Account::load(&settings).unwrap().credential)
            .await
            .unwrap();
    let names: Vec<_> = login.workspaces.iter().map(|workspace| workspace.name.as_str()).collect();
    assert_eq!((login.user_name.as_str(), names), ("Test User", vec!["Test Space", "Private"]));
    let dead = Credential::parse("dead").unwrap();
    assert_eq!(
        notion::check_login(&settings, &dead).await.unwrap_err(),
        Failure::CredentialExpired
    );
}

#[tokio::test]
async fn a_conversation_continues_across_models_and_dialects() {
    let (mut fake, backend) = Fake::start("web");
    let usage = json!({
        "inputTokens": 1000, "outputTokens": 20, "cachedTokensRead": 300, "maxInputTokens": 160_000,
    });
    fake.script(json!([{"thinking": "hidden"}, {"text": ["Hel", "lo 🚀"]}, {"usage": usage}]));
    let first = say(&*backend, None, "One").await;
    let counters =
        Some(Counters { input: 1000, output: 20, cache_read: Some(300), cache_write: None });
    assert_eq!((first.ending, first.blocks), (Ending::Completed, vec!["Hello 🚀".into()]));
    let ran = Update::Model { ran: "almond-croissant-low".into(), instead_of: None };
    assert_eq!(
        first.reports,
        [
            ran,
            Update::Usage(Usage { last: counters, total: counters }),
            Update::ContextLimit(160_000)
        ]
    );

    fake.run(json!([
        "script",
        {
            "dialect": "patch", "model": "other",
            "steps": [{"text": ["Port ", "80"]}, {"rewrite": "Port 443"}],
        },
    ]));
    let second = send(
        &*backend,
        Some(&first.ticket),
        choice("GPT-5.6-Sol", Some("high")),
        UserMessage::default(),
    )
    .await;
    assert_eq!(second.blocks, ["Port 443"]);
    assert_eq!(
        second.reports[0],
        Update::Model { ran: "other".into(), instead_of: Some("orange-mousse".into()) }
    );

    fake.script(json!([{"text": "Three"}]));
    send(&*backend, Some(&second.ticket), choice("brand-new", None), UserMessage::default()).await;
    let state = fake.state();
    let chosen: Vec<_> = state["turns"]
        .as_array()
        .unwrap()
        .iter()
        .map(|turn| json!([turn["model"], turn["effort"]]))
        .collect();
    assert_eq!(
        json!(chosen),
        json!([["almond-croissant-low", "low"], ["orange-mousse", "high"], ["brand-new", null]])
    );
    assert_eq!(
        state["counts"],
        json!({"loadUserContent": 1, "getAvailableModels": 1, INFER: 3, "syncRecordValuesMain": 2})
    );
    for refused in [choice("no-such-model", None), choice("brand-new", Some("high"))] {
        assert!(matches!(backend.prepare(None, &refused).await, Err(Failure::Model { .. })));
    }
}

#[tokio::test]
async fn models_are_live_after_a_rate_limit_and_shipped_after_a_refusal() {
    let (mut fake, backend) = Fake::start("web");
    fake.run(
        json!(["fail", "getAvailableModels", {"status": 429, "headers": {"retry-after": "0"}}]),
    );
    let live = backend.models(false).await;
    let listed = live.models.iter().filter(|model| model.listed);
    let keys: Vec<_> = listed.map(|model| model.key.as_str()).collect();
    assert_eq!(
        (keys, live.default_name.as_str()),
        (vec!["claude-sonnet-4.6", "gpt-5.6-sol", "brand-new"], "Sonnet 4.6")
    );
    assert_eq!(backend.models(true).await.models.len(), 89);
    fake.run(json!(["set", ["token"], "rotated"]));
    let shipped = backend.models(false).await;
    assert_eq!((shipped.models.len(), shipped.fallback), (57, Some(Failure::CredentialExpired)));
}

#[tokio::test]
async fn a_lost_turn_is_read_back() {
    never_sends_twice("web", INFER).await;
}

#[tokio::test]
async fn a_stop_ends_one_turn() {
    stops_only_its_own_turn("web").await;
}

#[tokio::test]
async fn each_refusal_has_its_own_failure_and_the_conversation_survives() {
    let (mut fake, backend) = Fake::start("web");
    let token = fake.state()["token"].take();
    let base = fake.state()["base"].take();
    let mut previous = None;
    for (fault, failure) in [
        (json!({"status": 401}), Failure::CredentialExpired),
        (
            json!({"status": 429, "headers": {"retry-after": "90"}}),
            Failure::RateLimited { seconds: Some(90) },
        ),
        (
            json!({"status": 403, "body": "<html>"}),
            Failure::ClientRefused { detail: "it answered with a challenge page".into() },
        ),
        (
            json!({"status": 400, "body": {"message": token}}),
            Failure::Rejected { status: 400, detail: "[secret]".into() },
        ),
        (
            json!({"status": 307, "headers": {"location": base}}),
            Failure::Rejected { status: 307, detail: "Temporary Redirect".into() },
        ),
    ] {
        fake.run(json!(["fail", INFER, fault]));
        let turn = say(&*backend, previous.as_ref(), "Hi").await;
        assert_eq!(turn.ending, Ending::NotSent(failure));
        previous = Some(turn.ticket);
    }
    let quota = json!({
        "type": "premium-feature-unavailable",
        "featureAvailability": {"limit": {"total": 75, "current": 78}},
    });
    let error = |kind: &str| json!({"emit": {"type": "error", "subType": kind, "message": "No."}});
    for (step, ending) in [
        (json!({"emit": quota}), Ending::Failed(Failure::Quota { used: Some((78, 75)) })),
        (
            error("trust-rule-denied"),
            Ending::Failed(Failure::ClientRefused { detail: "No".into() }),
        ),
        (error("other"), Ending::Failed(Failure::Inference { detail: "other: No".into() })),
        (json!({"stepLimit": true}), Ending::Failed(Failure::StepLimit)),
        (json!({"text": "Carrying on"}), Ending::Completed),
    ] {
        fake.script(json!([step]));
        let turn = say(&*backend, previous.as_ref(), "Hi").await;
        assert_eq!(turn.ending, ending);
        previous = Some(turn.ticket);
    }
    let thread = fake.state()["turns"][0]["conversation"].take();
    fake.run(json!([
        "set",
        ["records", "thread", thread, "current_inference_id"],
        "someone else's"
    ]));
    let busy = say(&*backend, previous.as_ref(), "Hi").await;
    assert_eq!(busy.ending, Ending::NotSent(Failure::Busy));
    fake.run(json!(["set", ["records", "thread", thread, "current_inference_id"], null]));
    fake.script(json!([{"text": "Free"}]));
    assert_eq!(say(&*backend, Some(&busy.ticket), "Hi").await.ending, Ending::Completed);
    fake.run(json!(["set", ["unreadable"], ["thread"]]));
    assert_eq!(
        recover(&*backend, &busy.ticket).await.ending,
        Ending::Unknown(Failure::Unreadable { record: "thread".into() })
    );
}

#[tokio::test]
async fn a_file_is_attached_or_the_message_is_not_sent() {
    let (mut fake, backend) = Fake::start("web");
    let mut previous = None;
    for (media_type, content) in
        [("video/mp4", "film"), ("image/png", ""), ("application/pdf", "corrupt")]
    {
        let turn = attach(&*backend, previous.as_ref(), media_type, content).await;
        assert!(
            matches!(turn.ending, Ending::NotSent(Failure::Attachment { .. })),
            "{:?}",
            turn.ending
        );
        previous = Some(turn.ticket);
    }
    fake.script(json!([{"text": "A picture"}]));
    assert_eq!(
        attach(&*backend, previous.as_ref(), "Image/PNG", "pixels").await.ending,
        Ending::Completed
    );
    assert_eq!(
        fake.state()["turns"][0]["attachments"],
        json!([{"name": "my \"file\"", "content": "pixels"}])
    );
}

#[tokio::test]
async fn doctor_checks_everything_with_one_turn() {
    let (mut fake, _) = Fake::start("web");
    fake.script(json!([{"text": "ready"}]));
    let state = tempfile::tempdir().unwrap();
    let registrations = Registrations::new(Store::open(state.path()).unwrap());
    let server = fake.server("good");
    let checks = notion::diagnose(&fake.settings(), Some((&server, &registrations))).await;
    let passed: Vec<_> =
        checks.iter().filter(|check| check.outcome.is_ok()).map(|check| check.name).collect();
    assert_eq!(passed, ["login", "models", "connection", "chat"], "{checks:?}");
}
