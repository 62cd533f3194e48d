use proptest::prelude::*;

use super::*;

fn id(number: impl ToString) -> Id {
    Id::try_from(number.to_string()).unwrap()
}

fn turn(message: impl ToString, ticket: impl Serialize) -> OpenTurn {
    let knowledge = Knowledge::default();
    OpenTurn { message_id: id(message), ticket: Ticket(json!(ticket)), knowledge }
}

fn run(test: impl AsyncFnOnce(Journal) -> Result<()>) {
    let state = tempfile::tempdir().unwrap();
    let journal = Journal(Store::open(state.path()).unwrap());
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(test(journal)).unwrap();
}

proptest! {
    #![proptest_config(crate::seeded(16))]

    /// A step is a turn in one of three sessions, which was sent or was not.
    #[test]
    fn a_session_continues_from_its_last_sent_turn(
        steps in prop::collection::vec((0..3_usize, any::<bool>()), 1..20),
    ) {
        run(async |journal| {
            let mut last_sent = [None, None, None];
            for (number, (which, was_sent)) in steps.into_iter().enumerate() {
                let mut session = journal.session(&id(which)).await?;
                let ticket = Ticket(json!(number));
                assert_eq!((&session.ticket, &session.open), (&last_sent[which], &None));
                journal.open(&mut session, turn(number, number)).await?;
                assert_eq!(journal.session(&id(which)).await?, session);
                let outcome = was_sent
                    .then(|| TurnRecord { reply: number.to_string(), ..TurnRecord::default() });
                journal.close(&mut session, outcome.clone()).await?;
                assert_eq!(journal.outcome(&id(which), &id(number)).await?, outcome);
                last_sent[which] = was_sent.then_some(ticket).or(last_sent[which].take());
            }
            Ok(())
        });
    }
}

#[test]
fn the_tables_are_bounded_and_an_old_message_still_counts_as_sent() {
    run(async |journal| {
        for number in 0..SESSIONS + 2 {
            let mut session = journal.session(&id(number)).await?;
            journal.open(&mut session, turn("message", number)).await?;
            journal.close(&mut session, Some(TurnRecord::default())).await?;
        }
        for number in 0..FACTS + 2 {
            journal.learn(number.to_string(), "value".into()).await?;
        }
        let query = "SELECT (SELECT count(*) FROM chat_sessions), count(outcome),
            (SELECT count(*) FROM chat_facts)
                     FROM chat_turns";
        let counts: (i64, i64, i64) =
            journal.0.with(|database| database.query_row(query, [], |row| row.try_into()))?;
        assert_eq!(counts, (SESSIONS, REPLIES, FACTS));
        assert!(
            journal.outcome("0", "message").await?.is_some_and(|outcome| outcome.failure.is_some())
        );
        Ok(())
    });
}
