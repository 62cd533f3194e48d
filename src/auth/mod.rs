//! Who may call `/mcp` and `/control`.

mod bearer;
pub mod oauth;
pub mod proof;

pub use bearer::Bearer;
use sha2::{Digest, Sha256};

/// 244 random bits, as hex.
pub fn new_secret() -> String {
    [uuid::Uuid::new_v4(), uuid::Uuid::new_v4()].map(|half| half.simple().to_string()).concat()
}

/// SHA-256 in unpadded base64url, which is also PKCE's S256.
pub fn hash(text: &str) -> String {
    base64::Engine::encode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, Sha256::digest(text))
}
