//! The ids that say whose call this is.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

const MAX_ID_BYTES: usize = 160;
/// No two of them look alike.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

/// Matches `[A-Za-z0-9_-]{1,160}`, so it is safe in a prompt, a log line or a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Id(Arc<str>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scope {
    pub env_id: Id,
    pub thread_id: Id,
    pub turn_id: Id,
}

impl Id {
    /// An id that nobody can guess, and that a model can copy: 65 random bits in 13 characters.
    pub fn mint(prefix: &str) -> Self {
        let random = uuid::Uuid::new_v4().into_bytes();
        // Only in byte 6, which holds the version, are the low five bits not all random.
        let bytes = random[..6].iter().chain(&random[7..14]);
        let letters: String =
            bytes.map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect();
        Self(format!("{prefix}_{letters}").into())
    }

    pub fn fixed(id: &'static str) -> Self {
        Self(id.into())
    }
}

impl TryFrom<String> for Id {
    type Error = &'static str;

    fn try_from(id: String) -> Result<Self, Self::Error> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(allowed) {
            Ok(Self(id.into()))
        } else {
            Err("an id is 1 to 160 letters, digits, `_` or `-`")
        }
    }
}

impl Deref for Id {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self)
    }
}

impl Scope {
    pub fn span(&self) -> tracing::Span {
        let Self { env_id, thread_id, turn_id } = self;
        tracing::info_span!("scope", env = %env_id, thread = %thread_id, turn = %turn_id)
    }
}

/// The three lines that prompts and `attach` give.
impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "env_id: {}\nthread_id: {}\nturn_id: {}",
            self.env_id, self.thread_id, self.turn_id
        )
    }
}

/// What a person knows a chat by, in the console and in its branch. Of a long id it is the end.
pub fn short_name(thread_id: &str) -> &str {
    const CHARACTERS: usize = 6;
    let start = thread_id.len().saturating_sub(CHARACTERS);
    if start < CHARACTERS { thread_id } else { thread_id.get(start..).unwrap_or_default() }
}
