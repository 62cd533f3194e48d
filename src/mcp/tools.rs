//! The tool list: upstream's tools as they describe themselves, and ours.

use rmcp::model::{JsonObject, MetaObject, Tool, ToolAnnotations};
use serde_json::{Value, json};

use crate::config::{Approver, MAX_WAIT_SECONDS, Policy};
use crate::engine::Engine;
use crate::runtime::ToolSpec;
use crate::thread::{Mode, Services};
use crate::tools::input::WRAPPER;
use crate::tools::{self, Control, Definition, Hints, Kind, MOST_BATCH_CALLS, TOOLS};

pub const IDS: [&str; 3] = ["env_id", "thread_id", "turn_id"];
const RESULT_SIZE: &str = "anthropic/maxResultSizeChars";
/// The most that Claude Code takes for [`RESULT_SIZE`].
const CLAUDE_CODE_CHARACTERS: usize = 500_000;

#[derive(Debug)]
pub struct Catalog {
    /// Each with what a client is shown of it.
    all: Vec<(&'static tools::Tool, Tool)>,
}

impl Catalog {
    pub fn new(services: &Services, specs: &[ToolSpec]) -> Self {
        let is_shared = services.mode == Mode::Shared;
        let native = specs.iter().filter_map(|spec| {
            let mut schema = spec.input_schema.clone();
            // It is the default dialect, and some clients refuse the keyword.
            schema.shift_remove("$schema");
            if is_shared {
                schema = object(json!({WRAPPER: schema}), &[WRAPPER]);
            }
            Some((tools::Tool::named(&spec.name)?, spec.description.clone(), schema))
        });
        let own = TOOLS.iter().filter_map(|tool| {
            let definition = tool.definition.as_ref()?;
            Some((tool, definition.description.to_owned(), own_schema(definition)))
        });
        let mut all = Vec::new();
        for (tool, description, schema) in native.chain(own) {
            let (description, schema) = match tool.kind {
                _ if !is_shared => (description, schema),
                Kind::Control(Control::ProjectOpen) => opening_on_daemon(&description),
                _ => (description, with_ids(schema)),
            };
            let mut shown = Tool::new(tool.name, description, schema);
            shown.meta = may_fill_reply(tool.kind).then(|| result_size(services));
            all.push((tool, shown.with_annotations(annotations(tool.hints))));
        }
        Self { all }
    }

    /// Those that the settings offer now.
    pub fn offered(&self, engine: &Engine) -> impl Iterator<Item = &(&'static tools::Tool, Tool)> {
        let may_act = engine.any_project(|settings| settings.policy != Policy::ReadOnly);
        let is_of_use =
            move |kind: Kind| may_act || !(kind.acts() || kind.is_process() || kind == Kind::Batch);
        self.all.iter().filter(move |(tool, _)| is_of_use(tool.kind) && is_offered(tool, engine))
    }

    /// Also finds a tool that only the policy hides, so that its job can say why it does nothing.
    pub fn find(&self, name: &str, engine: &Engine) -> Option<&(&'static tools::Tool, Tool)> {
        self.all.iter().find(|(tool, _)| tool.name == name && is_offered(tool, engine))
    }

    pub fn tools(&self, engine: &Engine) -> impl Iterator<Item = &'static tools::Tool> {
        self.offered(engine).map(|(tool, _)| *tool)
    }
}

fn is_offered(tool: &tools::Tool, engine: &Engine) -> bool {
    match tool.kind {
        Kind::Host => engine.services.has_host.load(std::sync::atomic::Ordering::Relaxed),
        Kind::Language => engine.any_project(|settings| settings.lsp != false),
        Kind::Control(Control::Reply) => {
            engine.any_project(|settings| settings.approver == Approver::Client)
        }
        _ => true,
    }
}

/// Changes and lists of jobs have short results.
fn may_fill_reply(kind: Kind) -> bool {
    let lists = [Control::Info, Control::JobList, Control::Pending].map(Kind::Control);
    !matches!(kind, Kind::Change | Kind::Patch | Kind::Todo) && !lists.contains(&kind)
}

/// Without this, Claude Code shows the model only the first 2 KB of a long result.
fn result_size(services: &Services) -> MetaObject {
    let characters = services.settings.limits.reply_bytes.min(CLAUDE_CODE_CHARACTERS);
    MetaObject(JsonObject::from_iter([(RESULT_SIZE.to_owned(), characters.into())]))
}

fn own_schema(definition: &Definition) -> JsonObject {
    let schema = |name: &str| match name {
        "wait_seconds" => json!({"type": "number", "minimum": 0, "maximum": MAX_WAIT_SECONDS}),
        "calls" => {
            let own = json!({"type": "object", "additionalProperties": true});
            let call = object(json!({"tool": {"type": "string"}, WRAPPER: own}), &["tool"]);
            json!({"type": "array", "items": call, "maxItems": MOST_BATCH_CALLS})
        }
        "reply" => json!({"type": "string", "enum": ["once", "reject"]}),
        "tty" | "close_input" | "until_exit" => json!({"type": "boolean"}),
        "parameters" => json!({"type": "object", "additionalProperties": true}),
        _ => json!({"type": "string"}),
    };
    let names = definition.required.iter().chain(definition.optional);
    object(names.map(|name| (*name, schema(name))).collect(), definition.required)
}

fn object(properties: Value, required: &[&str]) -> JsonObject {
    let required = (!required.is_empty()).then(|| ("required".to_owned(), json!(required)));
    [("type".to_owned(), json!("object")), ("properties".to_owned(), properties)]
        .into_iter()
        .chain(required)
        .collect()
}

/// It is how a chat gets ids, so it needs none.
fn opening_on_daemon(description: &str) -> (String, JsonObject) {
    let description = format!(
        "{description} Also gives the three ids that other tools need, unless you pass ids that \
         the user gave you."
    );
    let mut properties = json!({
        "project": {"type": "string", "description": "Its name. Leave out to see the names"},
        "worktree": {"type": "boolean", "description": "Work on a new branch, in a new folder"},
    });
    for name in IDS {
        properties[name] = json!({"type": "string"});
    }
    (description, object(properties, &[]))
}

fn with_ids(schema: JsonObject) -> JsonObject {
    let id = json!({"type": "string"});
    let own = schema["properties"].as_object().cloned().unwrap_or_default();
    let properties: JsonObject =
        IDS.iter().map(|name| (name.to_string(), id.clone())).chain(own).collect();
    let required = schema
        .get("required")
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    object(properties.into(), &IDS.into_iter().chain(required).collect::<Vec<_>>())
}

fn annotations(hints: Hints) -> ToolAnnotations {
    let annotations = ToolAnnotations::new()
        .read_only(hints.read_only)
        .destructive(hints.destructive)
        .open_world(hints.open_world);
    // False is its default, and for a read-only tool it has no meaning.
    if hints.idempotent && !hints.read_only { annotations.idempotent(true) } else { annotations }
}
