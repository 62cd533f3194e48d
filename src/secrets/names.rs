//! The names of secret files.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::{RegexSet, RegexSetBuilder};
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
    static NAMES: LazyLock<RegexSet> = LazyLock::new(|| {
        let SecretNames { certain, possible, harmless } = SECRET_NAMES;
        let mut builder = RegexSetBuilder::new([harmless, certain, possible]);
        builder.unicode(false).case_insensitive(true).build().expect("the names are valid")
    });
    match NAMES.matches(path.file_name()?.as_bytes()).iter().next()? {
        0 => None,
        1 => Some(Secrecy::Certain),
        _ => Some(Secrecy::Possible),
    }
}
