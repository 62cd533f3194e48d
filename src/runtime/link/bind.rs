//! Finds upstream's pieces by what survives minification: member names, service keys, tool ids and method names.

use std::fmt::Write;

use anyhow::{Context, Result, bail};
use memchr::memmem;

use super::graph::Graph;
use super::module::Module;
use super::unpack::{Files, ROOT};

/// The module that the adapter imports the pieces from.
pub const UPSTREAM: &str = "upstream.js";

/// Only the script that holds `Tool.define` and `Tool.init` has this text.
const TOOL_MODULE_MARK: &str = "\"ToolInvalidArgumentsError\"";

pub enum Mark {
    /// A namespace object with all these members.
    Members(&'static [&'static str]),
    /// A namespace object whose `Service` has this key.
    Service(&'static str),
    /// The result of `Tool.define`, by how its first argument ends.
    Tool(&'static str),
    /// A name that is declared or filled by a statement with all these texts.
    Code(&'static [&'static str]),
    /// `Tool.init`.
    ToolInit,
}

/// Keep in step with `adapter/worker/upstream.d.ts` and `adapter/link/checkout.js`.
pub const PIECES: &[(&str, Mark)] = &[
    ("Effect", Mark::Members(&["fnUntraced", "runFork"])),
    ("Layer", Mark::Members(&["provideMerge", "buildWithScope"])),
    ("Stream", Mark::Members(&["runForEach", "mkString"])),
    ("Context", Mark::Members(&["Reference", "Service", "mergeAll"])),
    ("Option", Mark::Members(&["getOrUndefined", "isNone"])),
    ("Scope", Mark::Members(&["addFinalizer", "forkUnsafe"])),
    ("Cause", Mark::Members(&["squash", "pretty"])),
    ("FetchHttpClient", Mark::Members(&["Fetch", "RequestInit", "layer"])),
    ("LayerNode", Mark::Members(&["LayerNode", "compile"])),
    ("SessionProjector", Mark::Members(&["SessionProjector", "node"])),
    ("ToolJsonSchema", Mark::Members(&["ToolJsonSchema", "fromTool"])),
    ("Permission", Mark::Service("@opencode/Permission")),
    ("Truncate", Mark::Service("@opencode/Truncate")),
    ("LSP", Mark::Service("@opencode/LSP")),
    ("Format", Mark::Service("@opencode/Format")),
    ("RuntimeFlags", Mark::Service("@opencode/RuntimeFlags")),
    ("Database", Mark::Service("@opencode/v2/storage/Database")),
    ("Session", Mark::Service("@opencode/Session")),
    ("Todo", Mark::Service("@opencode/SessionTodo")),
    ("initTool", Mark::ToolInit),
    ("readTool", Mark::Tool("\"read\"")),
    ("writeTool", Mark::Tool("\"write\"")),
    ("editTool", Mark::Tool("\"edit\"")),
    ("applyPatchTool", Mark::Tool("\"apply_patch\"")),
    ("globTool", Mark::Tool("\"glob\"")),
    ("grepTool", Mark::Tool("\"grep\"")),
    ("bashTool", Mark::Tool(".ToolID")),
    ("webfetchTool", Mark::Tool("\"webfetch\"")),
    ("todowriteTool", Mark::Tool("\"todowrite\"")),
    ("lspTool", Mark::Tool("\"lsp\"")),
    ("FSUtil", Mark::Code(&["(\"@opencode/FileSystem\")", ".mimeType="])),
    ("Diff", Mark::Code(&["}extractCommon(", "}addToPath("])),
    ("Grammar", Mark::Code(&["._ts_language_symbol_count(", "\"Language\")"])),
];

/// A top-level name in a module.
pub struct Place {
    pub module: String,
    pub name: String,
}

/// The name of the script that holds the tools. All other pieces are among its imports.
pub fn tools_script<'a>(files: &Files<'a>) -> Result<&'a str> {
    let registry = memmem::Finder::new("\"@opencode/ToolRegistry\"");
    let found = files
        .iter()
        .filter(|(name, bytes)| name.ends_with(".js") && registry.find(bytes).is_some());
    only("the tool registry", found.map(|(name, _)| *name).collect())
}

/// Exports each piece from where it is, and adds [`UPSTREAM`] to gather them.
pub fn bind(graph: &mut Graph, pieces: &[(&str, Mark)]) -> Result<()> {
    let mut source = String::new();
    for (piece, mark) in pieces {
        let Place { module, name } = find(graph, piece, mark)?;
        graph.module_mut(&module)?.exports.insert((*piece).to_owned(), name);
        writeln!(source, "import {{ {piece} }} from \"{ROOT}{module}\"; export {{ {piece} }}")?;
    }
    graph.add(UPSTREAM, &source)
}

pub fn find(graph: &Graph, piece: &str, mark: &Mark) -> Result<Place> {
    let places = graph.modules.iter().flat_map(|(module_name, module)| {
        let names = candidates(graph, module, mark).into_iter();
        names.map(|name| Place { module: module_name.clone(), name: name.clone() })
    });
    only(&format!("`{piece}`"), places.collect())
}

fn candidates<'a>(graph: &Graph, module: &'a Module, mark: &Mark) -> Vec<&'a String> {
    let declared_with = |name: &str, text: &str| {
        module.declaration(name).is_some_and(|source| source.contains(text))
    };
    let (namespaces, declared) = (module.namespaces.keys(), module.declarations.keys());
    match mark {
        Mark::Members(wanted) => namespaces
            .filter(|name| {
                wanted.iter().all(|member| module.namespaces[*name].contains_key(*member))
            })
            .collect(),
        Mark::Service(key) => {
            let key = format!("(\"{key}\"");
            namespaces
                .filter(|name| {
                    module.member(name, "Service").is_some_and(|it| declared_with(it, &key))
                })
                .collect()
        }
        Mark::Tool(id) => declared
            .filter(|name| tool_id(graph, module, name).is_some_and(|it| it.ends_with(id)))
            .collect(),
        Mark::Code(texts) => {
            let matches = |&unit: &usize| texts.iter().all(|text| module.text(unit).contains(text));
            declared.filter(|name| module.keepers[*name].iter().any(matches)).collect()
        }
        Mark::ToolInit if module.source.contains(TOOL_MODULE_MARK) => {
            module.exports.values().filter(|name| declared_with(name, ".init()")).collect()
        }
        Mark::ToolInit => Vec::new(),
    }
}

/// The source of the first argument, if `name` is the result of `Tool.define`.
fn tool_id<'a>(graph: &Graph, module: &'a Module, name: &str) -> Option<&'a str> {
    let (callee, id) = module.units[*module.declarations.get(name)?].call.as_ref()?;
    let origin = graph
        .modules
        .get(&module.imports.get(&callee.name).filter(|_| callee.members.is_empty())?.from)?;
    memmem::find(origin.source.as_bytes(), TOOL_MODULE_MARK.as_bytes())
        .map(|_| id.source_text(&module.source))
}

fn only<T>(piece: &str, mut found: Vec<T>) -> Result<T> {
    if found.len() > 1 {
        bail!("{piece} is ambiguous in OpenCode's release: {} candidates match", found.len());
    }
    found.pop().with_context(|| format!("{piece} is missing from OpenCode's release"))
}
