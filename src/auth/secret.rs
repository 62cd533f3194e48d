//! Random secrets, and the hashes that are stored in their place.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};

/// 244 random bits, as hex.
pub fn new_secret() -> String {
    [uuid::Uuid::new_v4(), uuid::Uuid::new_v4()].map(|half| half.simple().to_string()).concat()
}

/// It names a row, and is no secret.
pub fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", &new_secret()[..12])
}

/// SHA-256 in unpadded base64url, which is also PKCE's S256.
pub fn hash(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(text))
}
