//! The models as OpenCode's provider configuration lists them.

use serde_json::{Map, Value, json};

use super::ModelList;

/// The entry that stands for the configured default, and so for no choice of model.
pub const DEFAULT_MODEL_KEY: &str = "chat";

/// `context_limit` gives the limit last reported for a picker key. Without one, none is made up.
pub fn picker(models: &ModelList, context_limit: impl Fn(&str) -> Option<u64>) -> Value {
    let entry = |key: &str, name: &str, efforts: &[String]| {
        let variants: Map<_, _> =
            efforts.iter().map(|effort| (effort.clone(), json!({"effort": effort}))).collect();
        let entry = json!({
            "name": name, "attachment": true, "reasoning": !efforts.is_empty(),
            "variants": variants,
            // Every kind is let through, because the host would replace one that is not with a
            // text, and we refuse it openly.
            "modalities": {"input": ["text", "image", "pdf", "audio", "video"], "output": ["text"]},
            // The host compacts a session near `input`, and shows usage against `context`. Notion
            // compacts by itself.
            "limit": {"context": context_limit(key).unwrap_or(0), "input": u32::MAX, "output": 0},
        });
        (key.to_owned(), entry)
    };
    let name = format!("Notion AI ({})", models.default_name);
    let default = entry(DEFAULT_MODEL_KEY, &name, &models.default_efforts);
    let others =
        models.models.iter().map(|model| entry(&model.key, &model.label(), &model.efforts));
    [default].into_iter().chain(others).collect::<Map<_, _>>().into()
}
