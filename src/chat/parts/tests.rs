use proptest::prelude::*;

use super::*;

fn grow(block: usize, keep: usize, append: &str) -> TextEdit {
    TextEdit { block, keep, append: append.into() }
}

fn card(job_id: &str, tool: &str, state: CardState) -> Card {
    Card {
        job_id: job_id.into(),
        tool: tool.into(),
        input: json!({"command": "echo hunter2"}),
        state,
    }
}

fn kinds(parts: &[Value]) -> String {
    let kind =
        |part: &Value| part["toolName"].as_str().map_or(String::new(), |tool| format!(":{tool}"));
    parts
        .iter()
        .map(|part| format!("{}{}", part["type"].as_str().unwrap(), kind(part)))
        .collect::<Vec<_>>()
        .join(" ")
}

/// The text parts that the host ends with. Panics on a sequence that it would show out of order.
fn shown_texts(parts: &[Value]) -> Vec<String> {
    let mut texts = Vec::<(Value, String)>::new();
    let mut open = None;
    for part in parts {
        match part["type"].as_str().unwrap() {
            "text-start" => {
                assert_eq!(open.replace(&part["id"]), None);
                texts.push((part["id"].clone(), String::new()));
            }
            "text-delta" => {
                assert_eq!(open, Some(&part["id"]));
                texts.last_mut().unwrap().1 += part["delta"].as_str().unwrap();
            }
            "text-end" => assert_eq!(open.take(), Some(&part["id"])),
            "tool-call" | "finish" | "error" => assert_eq!(open, None),
            _ => {}
        }
        if let Some(text) = part["final"].as_str().or(part["text"].as_str()) {
            texts.iter_mut().find(|(id, _)| *id == part["id"]).unwrap().1 = text.into();
        }
    }
    texts.into_iter().map(|(_, text)| text).collect()
}

#[test]
fn cards_fall_between_texts_and_are_bounded_and_redacted() {
    let mut parts = Parts::new(vec!["hunter2".into()]);
    parts.text(&grow(0, 0, "I will run it."));
    let prompt = Some(json!({}));
    let asking =
        card("a", "bash", CardState::AwaitingPermission { id: "p".into(), prompt, notice: None });
    parts.card(&asking);
    parts.card(&asking);
    parts.card(&card(
        "a",
        "bash",
        CardState::Running { metadata: Some(json!({"output": "hunter2"})) },
    ));
    let result =
        json!({"output": "hunter2é".repeat(100_000), "metadata": {"files": vec![1; 100_000]}});
    let done = card("a", "bash", CardState::Completed { result });
    parts.card(&done);
    parts.card(&done);
    parts.card(&card("b", "todowrite", CardState::Running { metadata: None }));
    parts.card(&card("b", "todowrite", CardState::Completed { result: json!({}) }));
    parts.text(&grow(2, 0, "Done."));
    assert_eq!(parts.reply(), "I will run it.\n\nDone.");
    let last = Counters { input: 1000, output: 200, cache_read: Some(300), cache_write: Some(40) };
    let parts = parts.finish(Usage { last: Some(last), total: None }, None);
    assert_eq!(
        kinds(&parts),
        "text-start text-delta text-end tool-call:bash tool-call:notion_ask permission-withdrawn \
         tool-progress tool-result:bash tool-call:todowrite text-start text-delta text-end \
         finish"
    );
    assert_eq!(
        parts[12]["usage"]["inputTokens"],
        json!({"total": 1040, "noCache": 700, "cacheRead": 300, "cacheWrite": 40})
    );
    let sent = json!(parts).to_string();
    assert!(
        !sent.contains("hunter")
            && sent.contains("more bytes are not shown")
            && sent.len() < 100_000
    );
}

#[test]
fn a_failure_closes_open_cards_and_keeps_its_wording_out_of_the_error() {
    let mut parts = Parts::default();
    parts.card(&card("a", "bash", CardState::Running { metadata: None }));
    let parts = parts.finish(Usage::default(), Some("HTTP 503"));
    assert_eq!(
        kinds(&parts),
        "tool-call:bash tool-result:bash text-start text-delta text-end error"
    );
    assert_eq!(
        (shown_texts(&parts), &parts[5]["error"]),
        (vec!["HTTP 503".to_owned()], &json!(FAILED))
    );
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    /// Each step adds a block or picks an old one, may cut it, appends to it, and may be followed
    /// by a card.
    #[test]
    fn the_host_ends_with_the_final_text(
        steps in prop::collection::vec(
            (0..4usize, prop::option::weighted(0.3, 0..8usize), "[abé]{0,4}", any::<bool>()),
            0..30
        ),
    ) {
        let mut parts = Parts::default();
        let mut blocks = vec!["start".to_owned()];
        parts.text(&grow(0, 0, "start"));
        for (index, (block, cut, append, has_card)) in steps.into_iter().enumerate() {
            if block >= blocks.len() {
                blocks.push(String::new());
            }
            let block = block.min(blocks.len() - 1);
            let kept: String = blocks[block].chars().take(cut.unwrap_or(usize::MAX)).collect();
            let new = format!(
                "{}{append}",
                if kept.is_empty() && blocks[block].is_empty() { "." } else { &kept }
            );
            if let Some(edit) = TextEdit::between(block, &blocks[block], &new) {
                parts.text(&edit);
            }
            blocks[block] = new;
            if has_card {
                parts.card(&card(
                    &index.to_string(),
                    "read",
                    CardState::Completed { result: json!({}) },
                ));
            }
        }
        let shown = shown_texts(&parts.finish(Usage::default(), Some("!"))).concat();
        prop_assert_eq!(shown, blocks.concat() + "!");
    }
}
