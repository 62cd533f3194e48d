//! The one step that takes in a call's input. The tool's schema drives it.
//!
//! What has only one meaning is converted, and what the tool would drop is refused.

use serde_json::{Map, Value};

use super::budget::clip;
use super::nearest::nearest;

type Object = Map<String, Value>;

/// Models explain a call under these names. Dropping the text changes nothing that the call does.
const LABELS: [&str; 10] = [
    "description",
    "explanation",
    "justification",
    "reason",
    "purpose",
    "intent",
    "title",
    "label",
    "summary",
    "comment",
];
/// Other agents' task lists have these in each item.
const ITEM_LABELS: [&str; 2] = ["id", "activeForm"];
/// Where the shared daemon wants a native tool's own input.
pub const WRAPPER: &str = "arguments";
/// A parsed value takes far more memory than its text.
const MAX_ENCODED_VALUES: usize = 20_000;
const QUOTED_BYTES: usize = 80;

/// Returns input that fits `schema`, or a sentence that says why there is none.
pub fn take_in(schema: &Object, input: Object) -> Result<Object, String> {
    let mut input = unwrapped(schema, input);
    drop_repeats(&mut input, schema);
    object(schema, input, "")
}

/// A model that has learnt the wrapper also uses it for tools that have none.
fn unwrapped(schema: &Object, mut input: Object) -> Object {
    let Some(wrapper) = input.get_mut(WRAPPER) else { return input };
    if let Some(decoded) = wrapper.as_str().and_then(decode) {
        *wrapper = decoded;
    }
    if property(schema, WRAPPER).is_some() {
        return input;
    }
    let Some(inner) = input[WRAPPER].as_object() else { return input };
    let disagrees = |(name, value)| input.get(name).is_some_and(|outer| outer != value);
    if !inner.iter().any(disagrees)
        && let Some(Value::Object(inner)) = input.shift_remove(WRAPPER)
    {
        input.extend(inner);
    }
    input
}

/// An id that is given both beside the wrapper and in it says nothing new the second time.
fn drop_repeats(input: &mut Object, schema: &Object) {
    let outer: Vec<_> = names(schema)
        .filter(|name| *name != WRAPPER)
        .filter_map(|name| Some((name, input.get(name)?.as_str()?.to_owned())))
        .collect();
    let Some(Value::Object(inner)) = input.get_mut(WRAPPER) else { return };
    inner.retain(|name, value| !outer.iter().any(|(id, text)| id == name && value == text));
}

/// `place` is the way to this object, such as `todos[0].`.
fn object(schema: &Object, input: Object, place: &str) -> Result<Object, String> {
    let required = schema.get("required").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    let mut taken = Object::new();
    for (name, given) in input {
        match property(schema, &name) {
            _ if given.is_null() => {}
            Some(wanted) if means_absent(wanted, &given) => {}
            Some(wanted) => {
                let value = value(wanted, given, &format!("{place}{name}"))?;
                taken.insert(name, value);
            }
            None if is_label(&name, &given, place) => {}
            None => return Err(unknown(schema, &name, place)),
        }
    }
    match required.iter().filter_map(Value::as_str).find(|name| !taken.contains_key(*name)) {
        Some(name) => Err(format!("The argument {place}{name} is required.")),
        None => Ok(taken),
    }
}

fn value(schema: &Object, given: Value, name: &str) -> Result<Value, String> {
    let wanted = type_of(schema);
    let invalid = |rule: String| format!("Invalid {name}: it must be {rule}.");
    let given = match given.as_str().filter(|_| wanted != "string").and_then(decode) {
        Some(decoded) => decoded,
        None => given,
    };
    match (wanted, given) {
        ("string", Value::String(text)) => choice(schema, text).map_err(invalid),
        ("boolean", Value::Bool(flag)) => Ok(flag.into()),
        ("number" | "integer", Value::Number(given)) => {
            number(schema, given.as_f64().unwrap_or(f64::NAN)).map_err(invalid)
        }
        ("object", Value::Object(fields)) if !schema.contains_key("properties") => {
            Ok(fields.into())
        }
        ("object", Value::Object(fields)) => {
            object(schema, fields, &format!("{name}.")).map(Value::Object)
        }
        ("array", Value::Array(items)) => {
            let Some(Value::Object(each)) = schema.get("items") else { return Ok(items.into()) };
            let take = |(index, item)| value(each, item, &format!("{name}[{index}]"));
            items.into_iter().enumerate().map(take).collect()
        }
        ("", given) => Ok(given),
        (_, given) => {
            let article = if wanted.starts_with(['a', 'i', 'o']) { "an" } else { "a" };
            let quoted = clip(&given.to_string(), QUOTED_BYTES);
            Err(invalid(format!("{article} {wanted}, not {quoted}")))
        }
    }
}

/// The value that was sent as a string, however many times over.
fn decode(text: &str) -> Option<Value> {
    let text = text.trim();
    for flag in [true, false] {
        if text.eq_ignore_ascii_case(&flag.to_string()) {
            return Some(flag.into());
        }
    }
    if count_values(text) > MAX_ENCODED_VALUES {
        return None;
    }
    match serde_json::from_str(text).ok()? {
        Value::String(inner) => decode(&inner),
        decoded => Some(decoded),
    }
}

/// About how many values some JSON has, found without making them.
fn count_values(json: &str) -> usize {
    let mut count = 0;
    let mut is_in_string = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => is_in_string = !is_in_string,
            b',' | b'[' | b'{' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}

/// An error is the rule that was broken.
fn choice(schema: &Object, text: String) -> Result<Value, String> {
    let Some(Value::Array(choices)) = schema.get("enum") else { return Ok(text.into()) };
    let choices: Vec<_> = choices.iter().filter_map(Value::as_str).collect();
    let bare = text.trim().trim_matches('"');
    match choices.iter().find(|choice| choice.eq_ignore_ascii_case(bare)) {
        Some(&choice) => Ok(choice.into()),
        None => Err(format!("one of {}", choices.join(", "))),
    }
}

/// An error is the rule that was broken.
fn number(schema: &Object, given: f64) -> Result<Value, String> {
    let bound = |keyword| schema.get(keyword).and_then(Value::as_f64);
    if let Some(floor) = bound("exclusiveMinimum").filter(|floor| given <= *floor) {
        return Err(format!("more than {floor}"));
    }
    let least = bound("minimum").unwrap_or(f64::NEG_INFINITY);
    let most = bound("maximum").unwrap_or(f64::INFINITY);
    if !(least..=most).contains(&given) {
        return Err(format!("from {least} to {most}"));
    }
    match type_of(schema) {
        "integer" if given.fract() == 0.0 => Ok((given as i64).into()),
        "integer" => Err("a whole number".to_owned()),
        _ => Ok(given.into()),
    }
}

/// For free text, these words are text like any other.
fn means_absent(schema: &Object, given: &Value) -> bool {
    let is_free_text = type_of(schema) == "string" && !schema.contains_key("enum");
    !is_free_text && matches!(given.as_str(), Some("" | "null" | "undefined" | "None"))
}

fn is_label(name: &str, given: &Value, place: &str) -> bool {
    let is_in_item = place.ends_with("].");
    (LABELS.contains(&name) && given.is_string()) || (is_in_item && ITEM_LABELS.contains(&name))
}

fn unknown(schema: &Object, name: &str, place: &str) -> String {
    let quoted = clip(name, QUOTED_BYTES);
    let problem = format!("There is no argument {place}{quoted}.");
    if let Some(inner) = property(schema, WRAPPER) {
        let own = names(inner).collect::<Vec<_>>().join(", ");
        return format!(
            "{problem} Put the tool's own input ({own}) under `{WRAPPER}`, as an object, beside \
             the three ids."
        );
    }
    let real: Vec<_> = names(schema).collect();
    if real.is_empty() {
        return format!("{problem} This tool takes none.");
    }
    let guess = nearest(&quoted, &real).map(|near| format!(" Did you mean {near}?"));
    format!("{problem}{} The arguments are {}.", guess.unwrap_or_default(), real.join(", "))
}

/// Empty if the schema names no single type. Then any value passes.
fn type_of(schema: &Object) -> &str {
    schema.get("type").and_then(Value::as_str).unwrap_or_default()
}

fn property<'a>(schema: &'a Object, name: &str) -> Option<&'a Object> {
    schema.get("properties")?.get(name)?.as_object()
}

fn names(schema: &Object) -> impl Iterator<Item = &str> {
    let properties = schema.get("properties").and_then(Value::as_object);
    properties.into_iter().flat_map(Map::keys).map(String::as_str)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn taken(input: Value) -> Result<Value, String> {
        let item = json!({"type": "object", "properties": {
            "text": {"type": "string"}, "count": {"type": "integer"}, "flag": {"type": "boolean"},
        }});
        let schema = json!({"properties": {"items": {"type": "array", "items": item}}});
        let input = serde_json::from_value(input).unwrap();
        take_in(schema.as_object().unwrap(), input).map(Value::Object)
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn encoding_at_any_depth_changes_nothing_and_text_is_never_decoded(
            text in r#"true|null|\[1\]|"a"|[a"\\{,]{0,6}"#,
            count: i32,
            flag: bool,
            times in prop::array::uniform4(0..3_usize),
        ) {
            let encoded = |value: Value, times| {
                (0..times).fold(value, |value, _| value.to_string().into())
            };
            let item = json!({
                "text": text,
                "count": encoded(count.into(), times[0]),
                "flag": encoded(flag.into(), times[1]),
            });
            let items = encoded(json!([encoded(item, times[2])]), times[3]);
            let meant = json!({"items": [{"text": text, "count": count, "flag": flag}]});
            prop_assert_eq!(taken(json!({"items": items})), Ok(meant));
        }

        #[test]
        fn an_unknown_argument_is_named(name in "x[a-zé_]{0,9}") {
            let refusal = taken(json!({"items": [{}, {&name: 1}]})).unwrap_err();
            let named = format!("items[1].{name}.");
            prop_assert!(refusal.contains(&named), "{}", refusal);
        }
    }
}
