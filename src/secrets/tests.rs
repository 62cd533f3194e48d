use std::path::Path;

use proptest::prelude::*;

use super::names::{Secrecy, secrecy};
use super::values::{Secret, of_file};
use super::{Mask, MaskedStream};

fn mask_of(name: &str, text: &str) -> Mask {
    Mask::new(&of_file(name, text).into_iter().collect())
}

#[test]
fn a_name_says_whether_a_file_is_secret() {
    for (names, expected) in [
        (".env .ENV .env.local prod.env .env~ .envrc id_rsa a.p12 .netrc", Some(Secrecy::Certain)),
        (".npmrc tls.key a.pem deploy_key secrets.yml credentials", Some(Secrecy::Possible)),
        (".env.example .env.local.sample example.env id_rsa.pub env.ts vite.env.ts", None),
        (".env.d.ts .environment secrets.rs keys.json package.json", None),
    ] {
        for name in names.split(' ') {
            assert_eq!(secrecy(Path::new(name)), expected, "{name}");
        }
    }
}

#[test]
fn secrets_are_masked_and_settings_are_not() {
    let key = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkq\n-----END PRIVATE KEY-----";
    let masked_key = key.replace("MIIEvQIBADANBgkq", "[secret:a.pem]");
    for (name, text, expected) in [
        (".env", "export API_KEY='a b#c 1' # note", "export API_KEY='[secret:API_KEY]' # note"),
        (".env", "# OLD=9f8a7b6c5d4e3f2a", "# OLD=[secret:OLD]"),
        (".env", "DB=postgres://app:pw@db:5432/app", "DB=postgres://app:[secret:DB]@db:5432/app"),
        (".env", "HOOK=https://h.test/T1/a1B2c3D4e5F6g7", "HOOK=https://h.test/T1/[secret:HOOK]"),
        (".env", "A_TOKEN=YWJjZA==", "A_TOKEN=[secret:A_TOKEN]"),
        (".npmrc", "//r.test:1/:_authToken=abc-123", "//r.test:1/:_authToken=[secret:_authToken]"),
        (".netrc", "machine a login b password c", "machine a login b password [secret:.netrc]"),
        (".pgpass", "db:1:*:me:pw", "db:1:*:me:[secret:.pgpass]"),
        ("auth.json", r#""password": "a\"b-123","#, r#""password": "[secret:password]","#),
        ("a.pem", key, &masked_key),
    ] {
        assert_eq!(mask_of(name, text).text(text), expected);
    }
    let settings = "DEBUG=true\nPORT=3000\nNODE_ENV=development\nHOST=localhost\nAPI_KEY=\n\
                    AUTH_URL=http://localhost:3000/auth\nKEY_FILE=./a.pem\nTOKEN=${OTHER}";
    assert_eq!(of_file(".env", settings), []);
    let spaced = mask_of(".env", "API_KEY='9f8a7b/6c5d 4e-3f2a'");
    assert_eq!(spaced.text("?key=9f8a7b%2F6c5d%204e-3f2a&a"), "?key=[secret:API_KEY]&a");
    let weak = mask_of(".env", "DB_PASSWORD=postgres\nREGION=us-east-1");
    assert_eq!(weak.text("postgres in us-east-1"), "postgres in us-east-1");
    assert_eq!(weak.text("DB_PASSWORD=postgres"), "DB_PASSWORD=[secret:DB_PASSWORD]");
}

#[test]
fn a_long_value_is_masked_where_a_tool_has_cut_it() {
    let mask = mask_of(".env", "KEY=abcdefghijklmnopqrstuvwxyz");
    assert_eq!(mask.text("a abcdefghijkl... (cut)"), "a [secret:KEY]... (cut)");
    assert_eq!(mask.text("…opqrstuvwxyz b"), "…[secret:KEY] b");
    assert_eq!(mask.text("abcdefghijkl b"), "abcdefghijkl b");
}

proptest! {
    #![proptest_config(crate::seeded(512))]

    #[test]
    fn any_file_can_be_read(text in "([aB1é=:\"'/@#$;? \n\\\\]|://|/:|KEY|password ){0,30}") {
        for name in [".env", ".netrc", ".pgpass"] {
            let mask = mask_of(name, &text);
            mask.text(&text);
            MaskedStream::default().pass(&mask, text.as_bytes(), false);
        }
    }

    #[test]
    fn no_value_survives_however_the_output_is_split(
        values in prop::collection::vec("[xy]{4,7}", 1..3),
        pieces in prop::collection::vec("[xyz]{0,6}", 0..12),
    ) {
        let mask = Mask::new(&values.iter().map(|value| Secret::anywhere("A", value)).collect());
        let mut stream = MaskedStream::default();
        let mut shown = String::new();
        for piece in &pieces {
            shown += &stream.pass(&mask, piece.as_bytes(), false);
        }
        shown += &stream.pass(&mask, &[], true);
        let whole = pieces.concat();
        prop_assert!(values.iter().all(|value| !shown.contains(value)), "{shown}");
        prop_assert_eq!(shown.matches('z').count(), whole.matches('z').count());
        if mask.text(&whole) == whole {
            prop_assert_eq!(shown, whole);
        }
    }
}
