//! The names of secret files.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use serde::Serialize;

/// Regular expressions for a file's own name, in any case. The worker gets them too.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct SecretNames {
    certain: &'static str,
    possible: &'static str,
    /// Overrides the other two.
    harmless: &'static str,
}

pub const SECRET_NAMES: SecretNames = SecretNames {
    certain: concat!(
        r"\.env($|\.)|^\.env[-_~]|^\.envrc($|[.~])|^\.dev\.vars($|\.)|^\.flaskenv$",
        r"|^[._]netrc$|^\.pgpass$|^\.git-credentials$|^\.vault-token$|^master\.key$",
        r"|^id_(rsa|dsa|ecdsa|ed25519)|\.(p12|pfx|jks|keystore|ppk)$",
    ),
    possible: concat!(
        r"\.(pem|key|p8|asc|tfvars)$|[-_](key|rsa|ecdsa|ed25519)$|^kubeconfig$",
        r"|^\.(npmrc|yarnrc|yarnrc\.yml|pypirc|my\.cnf|s3cfg|dockercfg|terraformrc)$",
        r"|^\.?(secrets?|credentials|auth)(\.(json|ya?ml|toml|ini))?$",
        r"|(service[-_]?account|client_secret|adminsdk).*\.json$",
    ),
    harmless: concat!(
        r"[._-](example|sample|template|tmpl|dist|schema)($|\.)|^(example|sample|template)\.",
        r"|\.(pub|md|d\.ts)$|^[^.].*\.([cm]?[jt]sx?|py|rb|go|rs)$",
    ),
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secrecy {
    Certain,
    /// Secret if it holds a key or a token.
    Possible,
}

pub fn secrecy(path: &Path) -> Option<Secrecy> {
    static NAMES: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        let SecretNames { certain, possible, harmless } = SECRET_NAMES;
        let compile =
            |names| RegexBuilder::new(names).unicode(false).case_insensitive(true).build();
        [harmless, certain, possible].map(|names| compile(names).expect("the names are valid"))
    });
    let name = path.file_name()?.as_bytes();
    let [harmless, certain, possible] = &*NAMES;
    if harmless.is_match(name) {
        None
    } else if certain.is_match(name) {
        Some(Secrecy::Certain)
    } else {
        possible.is_match(name).then_some(Secrecy::Possible)
    }
}
