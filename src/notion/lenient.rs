//! Reads replies without failing on their shape.

use serde_json::Value;

/// Lenient reading of replies, whose shapes Notion may change: a missing field is an empty one.
pub trait Lenient {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
}

impl Lenient for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }
}
