//! What needs a clock that can be moved. tests/clients/oauth.test.js has the rest.

use proptest::prelude::*;

use super::grant::{ACCESS_SECONDS, IDLE_SECONDS};
use super::renewal::GRACE_SECONDS;
use super::sign_in::{LIFE_SECONDS, MAX_WAITING};
use super::*;
use crate::auth::hash;
use crate::store::Store;

const AUDIENCE: &str = "https://example.com/mcp";
const REDIRECT: &str = "https://client.example/back";

struct Bench {
    authority: Authority,
    client: OauthClient,
    _state: tempfile::TempDir,
}

impl Bench {
    fn new() -> Self {
        let state = tempfile::tempdir().unwrap();
        let client = OauthClient::dynamic(Registration::new(
            "test",
            vec![REDIRECT.into()],
            GrantScope::Execute,
        ))
        .unwrap();
        Self {
            authority: Authority::new(Store::open(state.path()).unwrap()),
            client,
            _state: state,
        }
    }

    /// The page's secret and the code that it shows.
    fn open(&self) -> Result<(String, String)> {
        let terms = SignInTerms {
            client_id: self.client.id.clone(),
            client_name: "test".into(),
            redirect_uri: REDIRECT.into(),
            scope: GrantScope::Execute,
            audience: AUDIENCE.into(),
            issuer: "https://example.com".into(),
            challenge: hash("verifier"),
            state: None,
        };
        let page = self.authority.open(&self.client, terms)?;
        let SignInState::Waiting { user_code, .. } = self.authority.progress(&page)? else {
            panic!("not waiting")
        };
        Ok((page, user_code))
    }

    fn approved_code(&self) -> String {
        let (page, user_code) = self.open().unwrap();
        self.authority.answer(&user_code, Some(GrantScope::Execute)).unwrap().unwrap();
        let SignInState::Answered(url) = self.authority.progress(&page).unwrap() else {
            panic!("not answered")
        };
        url.query_pairs().next().unwrap().1.into_owned()
    }

    fn redeem(&self, code: &str) -> Result<Tokens> {
        self.authority.redeem(&self.client, AUDIENCE, code, "verifier", None)
    }
}

#[test]
fn requests_and_codes_expire_and_free_their_places() {
    let mut bench = Bench::new();
    let code = bench.approved_code();
    let opened: Vec<_> = (0..MAX_WAITING).map(|_| bench.open().unwrap()).collect();
    assert!(bench.open().is_err());
    bench.authority.now += LIFE_SECONDS;
    assert!(bench.redeem(&code).is_err());
    assert!(bench.authority.progress(&opened[0].0).is_err());
    assert!(bench.authority.answer(&opened[0].1, Some(GrantScope::Read)).unwrap().is_none());
    bench.open().unwrap();
    assert_eq!(bench.authority.waiting().unwrap().len(), 1);
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    #[test]
    fn only_the_newest_tokens_work_and_for_a_grace_the_last(
        steps in prop::collection::vec(
            (
                prop::sample::select(vec![
                    0,
                    1,
                    GRACE_SECONDS - 1,
                    GRACE_SECONDS,
                    ACCESS_SECONDS - 1,
                    ACCESS_SECONDS,
                    IDLE_SECONDS - 1,
                    IDLE_SECONDS
                ]),
                prop::sample::select(vec![0, 0, 0, 0, 1, 1, 2_usize])
            ),
            1..12,
        ),
    ) {
        let mut bench = Bench::new();
        let first = bench.redeem(&bench.approved_code()).unwrap();
        let mut issued = vec![(first, bench.authority.now)];
        let mut is_live = true;
        for (pause, back) in steps {
            bench.authority.now += pause;
            let now = bench.authority.now;
            let newest = issued.len() - 1;
            let age = now - issued[newest].1;
            let in_grace = age < GRACE_SECONDS;
            for (index, (tokens, time)) in issued.iter().enumerate() {
                let grant = bench.authority.verify(AUDIENCE, &tokens.access_token).unwrap();
                let counts = index == newest || (index + 1 == newest && in_grace);
                prop_assert_eq!(grant.is_some(), is_live && counts && now - time < ACCESS_SECONDS);
            }
            let back = back.min(newest);
            let token = &issued[newest - back].0.refresh_token;
            let answer = bench.authority.refresh(&bench.client, AUDIENCE, token).ok();
            if is_live && in_grace && newest > 0 {
                let expected = (back <= 1).then(|| issued[newest].0.refresh_token.clone());
                prop_assert_eq!(answer.map(|tokens| tokens.refresh_token), expected);
                continue;
            }
            is_live &= back == 0 && age < IDLE_SECONDS;
            prop_assert_eq!(answer.is_some(), is_live);
            issued.extend(answer.map(|tokens| (tokens, now)));
        }
    }

    #[test]
    fn a_dynamic_id_gives_back_its_registration_and_no_longer_id_does(
        name in ".{0,120}",
        tail in "[A-Za-z0-9_-]{1,8}",
    ) {
        let bench = Bench::new();
        let client =
            OauthClient::dynamic(Registration::new(&name, vec![REDIRECT.into()], GrantScope::Read))
                .unwrap();
        prop_assert_eq!(
            bench.authority.client(&client.id).unwrap().registration.name,
            client.registration.name
        );
        prop_assert!(bench.authority.client(&(client.id + &tail)).is_err());
    }
}
