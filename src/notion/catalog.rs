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
    /// The ids that the picker shows whether or not the account is offered them.
    pickable: Vec<String>,
    efforts_of: Vec<EffortOf>,
    models: Vec<Model>,
}

/// An id from before Notion had an effort setting, which stands for one effort of another model.
#[derive(Deserialize)]
struct EffortOf {
    id: String,
    base: String,
    effort: String,
}

pub struct ModelCatalog {
    models: Vec<Model>,
    /// For an id that is sent as another, with an effort: that other.
    bases: HashMap<String, String>,
    /// Whether this is the account's own list, and so proves what the account lacks.
    is_live: bool,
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
        let mut catalog = Self::registry();
        catalog.list_older_ids();
        catalog
    }

    fn registry() -> Self {
        Self {
            models: SHIPPED.models.clone(),
            bases: HashMap::new(),
            is_live: false,
            final_names: HashMap::new(),
            restricted: false,
        }
    }

    /// Reads an answer of `getAvailableModels`.
    pub fn live(reply: &Value) -> Result<Self, Failure> {
        let mut catalog = Self { is_live: true, ..Self::registry() };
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
        catalog.list_older_ids();
        Ok(catalog)
    }

    /// An account that has a model has its older ids too. One is sent as the model and an effort
    /// if the model takes that effort, and otherwise as it is.
    fn list_older_ids(&mut self) {
        for EffortOf { id, base, effort } in &SHIPPED.efforts_of {
            let base = self.models.iter().find(|model| model.listed && model.id == *base).cloned();
            let older = self.models.iter_mut().find(|model| !model.listed && model.id == *id);
            let (Some(base), Some(older)) = (base, older) else { continue };
            older.listed = true;
            if base.efforts.contains(effort) {
                older.efforts = base.efforts;
                older.default_effort = Some(effort.clone());
                self.bases.insert(id.clone(), base.id);
            }
        }
    }

    /// What the picker shows, with the account's own models first.
    pub fn offered(&self, include_unlisted: bool) -> Vec<Model> {
        let is_pickable = |model: &Model| !self.restricted && SHIPPED.pickable.contains(&model.id);
        let is_shown = |model: &&Model| model.listed || include_unlisted || is_pickable(model);
        let mut models: Vec<_> = self.models.iter().filter(is_shown).cloned().collect();
        models.sort_by_key(|model| !model.listed);
        models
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

    /// The model that a name means, or the default. Never another in its place. `None` leaves the
    /// choice to Notion.
    pub fn find(&self, name: Option<&str>) -> Result<Option<&Model>, Failure> {
        let Some(name) = name.map(str::trim).filter(|name| !name.is_empty()) else {
            let mut listed = self.models.iter().filter(|model| model.listed);
            return Ok(listed.find(|model| model.id == SHIPPED.default));
        };
        let name = name.strip_prefix("notion-ai/").unwrap_or(name);
        let refusal = |reason: &str| Failure::Model { model: name.into(), reason: reason.into() };
        if self.restricted {
            return Err(refusal("this workspace chooses the model itself"));
        }
        let wanted = spelling(name);
        let is_wanted = |known: &String| spelling(known) == wanted;
        let by_id = self
            .models
            .iter()
            .find(|model| [&model.id, &model.key].into_iter().chain(&model.aliases).any(is_wanted));
        let by_display_name = || {
            let named = self.models.iter().filter(|model| is_wanted(&model.name));
            named.min_by_key(|model| !model.listed)
        };
        let found = by_id.or_else(by_display_name);
        found.map(Some).ok_or_else(|| refusal("Notion has no model of that name"))
    }

    pub fn select(
        &self,
        choice: &ModelChoice,
        default_model: Option<&str>,
    ) -> Result<Selection, Failure> {
        let Some(model) = self.find(choice.model.as_deref().or(default_model))? else {
            return Ok(Selection::default());
        };
        // Notion would run another model, and answer as if nothing were wrong.
        if self.is_live && !model.listed && !choice.may_be_unlisted {
            let reason = "Notion does not offer it to this account".into();
            return Err(Failure::Model { model: model.key.clone(), reason });
        }
        let effort = match &choice.effort {
            None => model.default_effort.as_ref().filter(|effort| model.efforts.contains(effort)),
            Some(wanted) => {
                let known =
                    model.efforts.iter().find(|effort| effort.eq_ignore_ascii_case(wanted.trim()));
                let reason = format!("it has no reasoning effort `{wanted}`");
                Some(known.ok_or(Failure::Model { model: model.key.clone(), reason })?)
            }
        };
        let id = self.bases.get(&model.id).unwrap_or(&model.id);
        let final_name = self.final_names.get(id).cloned();
        Ok(Selection { model: Some(id.clone()), final_name, effort: effort.cloned() })
    }
}

/// A name without its letter case, spaces, dashes and brackets.
fn spelling(name: &str) -> String {
    name.to_lowercase().replace([' ', '-', '_', '(', ')'], "")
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
