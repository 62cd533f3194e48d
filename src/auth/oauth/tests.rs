//! What needs a clock that can be moved. tests/clients/oauth.test.js has the rest.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::grant::{ACCESS_SECONDS, IDLE_SECONDS};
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
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 32,
        ..Config::default()
    })]

    #[test]
    fn only_the_newest_tokens_of_a_live_grant_work(
        steps in prop::collection::vec(
            (
                prop::sample::select(vec![
                    0,
                    1,
                    ACCESS_SECONDS - 1,
                    ACCESS_SECONDS,
                    IDLE_SECONDS - 1,
                    IDLE_SECONDS
                ]),
                0..24_usize
            ),
            1..12,
        ),
    ) {
        let mut bench = Bench::new();
        let mut issued = vec![bench.redeem(&bench.approved_code()).unwrap()];
        let mut is_live = true;
        for (pause, pick) in steps {
            bench.authority.now += pause;
            let newest = issued.len() - 1;
            for (index, tokens) in issued.iter().enumerate() {
                let works =
                    bench.authority.verify(AUDIENCE, &tokens.access_token).unwrap().is_some();
                prop_assert_eq!(works, is_live && index == newest && pause < ACCESS_SECONDS);
            }
            let pick = pick.min(newest);
            is_live &= pick == newest && pause < IDLE_SECONDS;
            issued.extend(
                bench.authority.refresh(&bench.client, AUDIENCE, &issued[pick].refresh_token).ok(),
            );
            prop_assert_eq!(issued.len() - 1, newest + usize::from(is_live));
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
