//! The operations of the stream's patch dialect.

use serde_json::Value;

/// Applies one operation at a JSON pointer inside a step. `None` means that it does not fit, and
/// nothing changed.
pub fn apply(step: &mut Value, kind: &str, pointer: &str, value: Value) -> Option<()> {
    if kind == "x" {
        let Value::String(text) = step.pointer_mut(pointer)? else { return None };
        text.push_str(value.as_str()?);
        return Some(());
    }
    let (parent, key) = pointer.rsplit_once('/')?;
    match (step.pointer_mut(parent)?, kind) {
        (Value::Array(items), _) => apply_to_list(items, kind, key, value)?,
        (Value::Object(fields), "a" | "p") => {
            fields.insert(key.into(), value);
        }
        (Value::Object(fields), "r") => {
            fields.remove(key)?;
        }
        _ => return None,
    }
    Some(())
}

pub fn apply_to_list<Item>(items: &mut Vec<Item>, kind: &str, key: &str, item: Item) -> Option<()> {
    let index = if key == "-" { items.len() } else { key.parse().ok()? };
    match kind {
        "a" if index == items.len() => items.push(item),
        "a" | "p" => *items.get_mut(index)? = item,
        "r" if index < items.len() => {
            items.remove(index);
        }
        _ => return None,
    }
    Some(())
}
