use super::*;
use crate::chat::McpConnection;

const CONNECT: &str = "postWorkflowsMcpServerConnect";

async fn ensure(backend: &dyn Backend, server: &McpServer, known: Option<&str>) -> String {
    match backend.ensure_connection(server, known).await.unwrap() {
        McpConnection::Ready { fingerprint, .. } => fingerprint,
        manual => panic!("{manual:?}"),
    }
}

/// The ids of all modules but the one that the user had before.
fn our_modules(fake: &mut Fake) -> Vec<String> {
    fake.state()["records"]["workflow_module"]
        .as_object()
        .unwrap()
        .keys()
        .skip(1)
        .cloned()
        .collect()
}

#[tokio::test]
async fn either_flow_gives_a_connection_that_a_turn_can_call() {
    for flow in ["current", "older"] {
        let (mut fake, backend) = Fake::start("web");
        fake.run(json!(["set", ["connectFlow"], flow]));
        let fingerprint = ensure(&*backend, &fake.server("good"), None).await;
        ensure(&*backend, &fake.server("good-rotated"), Some(&fingerprint)).await;
        fake.script(json!([
            {"text": "Calling"}, {"tool": "echo", "arguments": {"word": "hi"}}, {"text": "Done"},
        ]));
        let turn = say(&*backend, None, "turn_id: t1").await;
        assert_eq!(
            (turn.ending, turn.blocks),
            (Ending::Completed, vec!["Calling".into(), "Done".into()])
        );
        assert_eq!(
            fake.state()["turns"][0]["results"][0]["structuredContent"],
            json!({"turn_id": "t1", "arguments": {"word": "hi"}})
        );

        let module = our_modules(&mut fake).remove(0);
        fake.run(json!([
            "set",
            ["records", "workflow_module", module, "data", "runWriteToolsAutomatically"],
            false
        ]));
        fake.script(json!([{"tool": "echo"}]));
        assert_eq!(
            say(&*backend, None, "Hi").await.ending,
            Ending::Failed(Failure::ConfirmationNeeded { about: None })
        );
    }
}

#[tokio::test]
async fn racing_starts_make_one_connection_which_is_refreshed_only_on_change() {
    let (mut fake, backend) = Fake::start("web");
    let rival = notion::backend(&fake.settings()).unwrap();
    let mut server = fake.server("good");
    let (fingerprint, _) =
        tokio::join!(ensure(&*backend, &server, None), ensure(&*rival, &server, None));
    let [module] = our_modules(&mut fake).try_into().unwrap();
    fake.run(json!(["set", ["counts"], {}]));
    assert_eq!(ensure(&*backend, &server, Some(&fingerprint)).await, fingerprint);
    assert_eq!(fake.state()["counts"], json!({"syncRecordValuesMain": 4}));
    server.tools_digest = "more tools".into();
    let fingerprint = ensure(&*backend, &server, Some(&fingerprint)).await;
    assert_eq!(
        (fake.state()["counts"][CONNECT].take(), our_modules(&mut fake).len()),
        (json!(1), 1)
    );

    fake.run(json!(["set", ["records", "workflow_module", module, "alive"], false]));
    assert_ne!(ensure(&*backend, &server, Some(&fingerprint)).await, fingerprint);
    assert_eq!(our_modules(&mut fake).len(), 2);
}

#[tokio::test]
async fn a_refused_connection_names_its_cause_and_leaves_nothing() {
    let (mut fake, backend) = Fake::start("web");
    let failure = backend.ensure_connection(&fake.server("wrong-bearer"), None).await.unwrap_err();
    let Failure::PublicUrlUnreachable { detail, .. } = &failure else { panic!("{failure}") };
    assert!(detail.ends_with("Bearer [secret]"), "{failure}");
    fake.run(json!(["set", ["customMcp"], false]));
    assert_eq!(
        backend.ensure_connection(&fake.server("good"), None).await,
        Err(Failure::CustomMcpDisabled)
    );
    assert!(our_modules(&mut fake).is_empty());
}

#[tokio::test]
async fn the_official_api_gives_instructions_until_the_user_adds_the_server() {
    let (mut fake, backend) = Fake::start("agents");
    let server = fake.server("good");
    let Ok(McpConnection::Manual { instructions, .. }) =
        backend.ensure_connection(&server, None).await
    else {
        panic!()
    };
    assert!(instructions.contains(server.public_url.as_str()) && !instructions.contains("good"));
    fake.run(json!([
        "set", ["server"],
        {"name": "Mine", "url": server.public_url, "headers": {"authorization": "Bearer good"}},
    ]));
    let found = backend.ensure_connection(&server, None).await;
    assert!(matches!(found, Ok(McpConnection::Ready { name, .. }) if name == "Mine"));
    fake.script(json!([{"tool": "echo", "arguments": {"word": "hi"}}, {"text": "Done"}]));
    assert_eq!(say(&*backend, None, "Hi").await.blocks, ["Done"]);
    assert_eq!(fake.state()["turns"][0]["results"][0]["structuredContent"], json!({"word": "hi"}));
}
