//! The models of the web API: the account's own list, over the shipped registry.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Lenient;
use crate::chat::{Failure, Model, ModelChoice};

static SHIPPED: LazyLock<ShippedModels> = LazyLock::new(|| {
    serde_json::from_str(include_str!("models.json")).expect("the shipped registry is valid")
});

#[derive(Deserialize)]
struct ShippedModels {
    default: String,
    models: Vec<Model>,
}

pub struct ModelCatalog {
    pub models: Vec<Model>,
    /// The other name under which Notion may report a model that ran.
    final_names: HashMap<String, String>,
    /// The workspace picks the model, and the account cannot.
    restricted: bool,
}

/// A choice in Notion's words. Without a model, Notion picks one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    pub model: Option<String>,
    pub final_name: Option<String>,
    pub effort: Option<String>,
}

impl ModelCatalog {
    pub fn shipped() -> Self {
        Self { models: SHIPPED.models.clone(), final_names: HashMap::new(), restricted: false }
    }

    /// Reads an answer of `getAvailableModels`.
    pub fn live(reply: &Value) -> Result<Self, Failure> {
        let mut catalog = Self::shipped();
        catalog.restricted =
            reply["modelSelectionRestricted"] == true && reply["models"].items().is_empty();
        for model in &mut catalog.models {
            model.listed = false;
        }
        for entry in reply["models"].items().iter().filter(|entry| is_usable(entry)) {
            catalog.list(entry);
        }
        if !catalog.restricted && !catalog.models.iter().any(|model| model.listed) {
            return Err(Failure::Unavailable { detail: "it lists no usable model".into() });
        }
        Ok(catalog)
    }

    fn list(&mut self, entry: &Value) {
        let id = entry["model"].text().to_owned();
        let (key, aliases) = match self.models.iter().position(|model| model.id == id) {
            Some(index) => {
                let known = self.models.remove(index);
                (known.key, known.aliases)
            }
            None => (id.clone(), Vec::new()),
        };
        let configuration = &entry["modelConfiguration"];
        if let Some(final_name) = entry["workflow"]["finalModelName"].as_str() {
            self.final_names.insert(id.clone(), final_name.to_owned());
        }
        self.models.push(Model {
            name: entry["modelMessage"].as_str().unwrap_or(&id).to_owned(),
            efforts: configuration["supportedReasoningEfforts"]
                .items()
                .iter()
                .map(|effort| effort.text().into())
                .collect(),
            default_effort: configuration["defaultReasoningEffort"].as_str().map(str::to_owned),
            listed: true,
            id,
            key,
            aliases,
        });
    }

    /// The model that a name means, or the default. Never another in its place.
    pub fn find(&self, name: Option<&str>) -> Result<Option<&Model>, Failure> {
        let refusal = |model: &str, reason: &str| Failure::Model {
            model: model.into(),
            reason: reason.into(),
        };
        let name = match name.map(str::trim).filter(|name| !name.is_empty()) {
            Some(name) if self.restricted => {
                return Err(refusal(name, "this workspace chooses the model itself"));
            }
            None if self.restricted => return Ok(None),
            name => name.unwrap_or(&SHIPPED.default),
        };
        let name = name.strip_prefix("notion-ai/").unwrap_or(name);
        let by_id = self.models.iter().find(|model| {
            [&model.id, &model.key]
                .into_iter()
                .chain(&model.aliases)
                .any(|known| known.eq_ignore_ascii_case(name))
        });
        let by_display_name = || {
            self.models.iter().find(|model| model.listed && model.name.eq_ignore_ascii_case(name))
        };
        by_id
            .or_else(by_display_name)
            .map(Some)
            .ok_or_else(|| refusal(name, "Notion has no model of that name"))
    }

    pub fn select(
        &self,
        choice: &ModelChoice,
        default_model: Option<&str>,
    ) -> Result<Selection, Failure> {
        let Some(model) = self.find(choice.model.as_deref().or(default_model))? else {
            return Ok(Selection::default());
        };
        let effort = match &choice.effort {
            None => model.default_effort.as_ref().filter(|effort| model.efforts.contains(effort)),
            Some(wanted) => {
                let known =
                    model.efforts.iter().find(|effort| effort.eq_ignore_ascii_case(wanted.trim()));
                let reason = format!("it has no reasoning effort `{wanted}`");
                Some(known.ok_or(Failure::Model { model: model.key.clone(), reason })?)
            }
        };
        let final_name = self.final_names.get(&model.id).cloned();
        Ok(Selection { model: Some(model.id.clone()), final_name, effort: effort.cloned() })
    }
}

fn is_usable(entry: &Value) -> bool {
    let barred = [
        &entry["isDisabled"],
        &entry["restrictedForPersonalAgent"],
        &entry["workflow"]["isDisabled"],
    ];
    entry["model"].is_string()
        && entry["workflow"].is_object()
        && !barred.contains(&&Value::Bool(true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shipped_name_finds_its_own_model() {
        let catalog = ModelCatalog::shipped();
        assert_eq!(catalog.find(None).unwrap().unwrap().id, SHIPPED.default);
        for model in &catalog.models {
            for name in [&model.id, &model.key].into_iter().chain(&model.aliases) {
                assert_eq!(
                    catalog.find(Some(&format!(" {} ", name.to_uppercase()))),
                    Ok(Some(model))
                );
            }
        }
    }

    #[test]
    fn a_restricted_account_sends_no_model_and_is_told_when_it_asks_for_one() {
        let catalog = ModelCatalog::live(
            &serde_json::json!({"modelSelectionRestricted": true, "models": []}),
        )
        .unwrap();
        assert_eq!(catalog.select(&ModelChoice::default(), None).unwrap().model, None);
        assert!(matches!(
            catalog.select(&ModelChoice::default(), Some("gpt-4o")),
            Err(Failure::Model { .. })
        ));
    }
}
