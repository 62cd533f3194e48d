//! What a JSON text will cost once it is parsed, found without parsing it.

/// For the requests in progress on one port, or on standard input.
pub const BUDGET_BYTES: usize = 48 << 20;
const MAX_VALUES: usize = 20_000;
/// A value of two bytes takes about this much in a tree, with the copies that `rmcp` makes.
const VALUE_BYTES: usize = 512;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "The request holds more than {MAX_VALUES} JSON values. Send fewer list items and fields; \
     a long text counts as one value."
)]
pub struct TooManyValues;

/// In bytes. The text need not be valid.
pub fn weigh(json: &[u8]) -> Result<usize, TooManyValues> {
    let mut values = 1;
    let mut rest = json;
    while let Some((byte, after)) = rest.split_first() {
        rest = after;
        match byte {
            b'"' => rest = after_string(rest),
            b',' | b'[' | b'{' if values == MAX_VALUES => return Err(TooManyValues),
            b',' | b'[' | b'{' => values += 1,
            _ => {}
        }
    }
    Ok(json.len() + values * VALUE_BYTES)
}

fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(index) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[index] == b'"' {
            return &rest[index + 1..];
        }
        rest = rest.get(index + 2..).unwrap_or_default();
    }
    &[]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn values_count_and_the_insides_of_texts_do_not(
            fields in prop::collection::btree_map(r#"["\\,\[{é]*"#, r#"["\\,\[{\n]*"#, 1..9),
        ) {
            let json = serde_json::to_vec(&[&fields]).unwrap();
            prop_assert_eq!(weigh(&json), Ok(json.len() + (fields.len() + 2) * VALUE_BYTES));
            for end in 0..json.len() {
                prop_assert!(weigh(&json[..end]).unwrap() < weigh(&json).unwrap());
            }
        }
    }
}
