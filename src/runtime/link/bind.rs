//! Finds upstream's pieces by what survives minification: member names, service keys, tool ids and
//! method names.

use std::fmt::Write;

use anyhow::{Context, Result, bail};
use memchr::memmem;

use super::graph::Graph;
use super::module::Module;
use super::unpack::{PackedFiles, ROOT};

/// The module that the adapter imports the pieces from.
pub const UPSTREAM: &str = "upstream.js";

/// Only the script that holds `Tool.define` and `Tool.init` has this text.
const TOOL_MODULE_MARK: &str = "\"ToolInvalidArgumentsError\"";

pub enum Signature {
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
pub const PIECES: &[(&str, Signature)] = &[
    ("Effect", Signature::Members(&["fnUntraced", "runFork"])),
    ("Layer", Signature::Members(&["provideMerge", "buildWithScope"])),
    ("Stream", Signature::Members(&["runForEach", "mkString"])),
    ("Context", Signature::Members(&["Reference", "Service", "mergeAll"])),
    ("Option", Signature::Members(&["getOrUndefined", "isNone"])),
    ("Scope", Signature::Members(&["addFinalizer", "forkUnsafe"])),
    ("Cause", Signature::Members(&["squash", "pretty"])),
    ("FetchHttpClient", Signature::Members(&["Fetch", "RequestInit", "layer"])),
    ("LayerNode", Signature::Members(&["LayerNode", "compile"])),
    ("ToolJsonSchema", Signature::Members(&["ToolJsonSchema", "fromTool"])),
    ("Permission", Signature::Service("@opencode/Permission")),
    ("Truncate", Signature::Service("@opencode/Truncate")),
    ("LSP", Signature::Service("@opencode/LSP")),
    ("Format", Signature::Service("@opencode/Format")),
    ("RuntimeFlags", Signature::Service("@opencode/RuntimeFlags")),
    ("initTool", Signature::ToolInit),
    ("readTool", Signature::Tool("\"read\"")),
    ("writeTool", Signature::Tool("\"write\"")),
    ("editTool", Signature::Tool("\"edit\"")),
    ("applyPatchTool", Signature::Tool("\"apply_patch\"")),
    ("globTool", Signature::Tool("\"glob\"")),
    ("grepTool", Signature::Tool("\"grep\"")),
    ("bashTool", Signature::Tool(".ToolID")),
    ("webfetchTool", Signature::Tool("\"webfetch\"")),
    ("todowriteTool", Signature::Tool("\"todowrite\"")),
    ("lspTool", Signature::Tool("\"lsp\"")),
    ("FSUtil", Signature::Code(&["(\"@opencode/FileSystem\")", ".mimeType="])),
    ("Diff", Signature::Code(&["}extractCommon(", "}addToPath("])),
    ("Grammar", Signature::Code(&["._ts_language_symbol_count(", "\"Language\")"])),
];

/// A top-level name in a module.
pub struct Binding {
    pub module: String,
    pub name: String,
}

/// The name of the script that holds the tools. All other pieces are among its imports.
pub fn tools_script<'a>(files: &PackedFiles<'a>) -> Result<&'a str> {
    let registry = memmem::Finder::new("\"@opencode/ToolRegistry\"");
    let found = files
        .iter()
        .filter(|(name, bytes)| name.ends_with(".js") && registry.find(bytes).is_some());
    only("the tool registry", found.map(|(name, _)| *name).collect())
}

/// Exports each piece from where it is, and adds [`UPSTREAM`] to gather them.
pub fn bind(graph: &mut Graph, pieces: &[(&str, Signature)]) -> Result<()> {
    let mut source = String::new();
    for (piece, signature) in pieces {
        let Binding { module, name } = find(graph, piece, signature)?;
        graph.module_mut(&module)?.exports.insert((*piece).to_owned(), name);
        writeln!(source, "import {{ {piece} }} from \"{ROOT}{module}\"; export {{ {piece} }}")?;
    }
    graph.add(UPSTREAM, &source)
}

pub fn find(graph: &Graph, piece: &str, signature: &Signature) -> Result<Binding> {
    let places = graph.modules.iter().flat_map(|(module_name, module)| {
        let names = candidates(graph, module, signature).into_iter();
        names.map(|name| Binding { module: module_name.clone(), name: name.clone() })
    });
    only(&format!("`{piece}`"), places.collect())
}

fn candidates<'a>(graph: &Graph, module: &'a Module, signature: &Signature) -> Vec<&'a String> {
    let declared_with = |name: &str, text: &str| {
        module.declaration(name).is_some_and(|source| source.contains(text))
    };
    let namespaces = module.namespaces.keys();
    let declared = module.declarations.keys();
    match signature {
        Signature::Members(wanted) => namespaces
            .filter(|name| {
                wanted.iter().all(|member| module.namespaces[*name].contains_key(*member))
            })
            .collect(),
        Signature::Service(key) => {
            let key = format!("(\"{key}\"");
            namespaces
                .filter(|name| {
                    module.member(name, "Service").is_some_and(|it| declared_with(it, &key))
                })
                .collect()
        }
        Signature::Tool(id) => declared
            .filter(|name| tool_id(graph, module, name).is_some_and(|it| it.ends_with(id)))
            .collect(),
        Signature::Code(texts) => {
            let matches = |&unit: &usize| texts.iter().all(|text| module.text(unit).contains(text));
            declared.filter(|name| module.keepers[*name].iter().any(matches)).collect()
        }
        Signature::ToolInit if module.source.contains(TOOL_MODULE_MARK) => {
            module.exports.values().filter(|name| declared_with(name, ".init()")).collect()
        }
        Signature::ToolInit => Vec::new(),
    }
}

/// The source of the first argument, if `name` is the result of `Tool.define`.
fn tool_id<'a>(graph: &Graph, module: &'a Module, name: &str) -> Option<&'a str> {
    let (callee, id) = module.units[*module.declarations.get(name)?].call.as_ref()?;
    if !callee.members.is_empty() {
        return None;
    }
    let origin = graph.modules.get(&module.imports.get(&callee.name)?.from)?;
    memmem::find(origin.source.as_bytes(), TOOL_MODULE_MARK.as_bytes())
        .map(|_| id.source_text(&module.source))
}

fn only<T>(piece: &str, mut found: Vec<T>) -> Result<T> {
    if found.len() > 1 {
        bail!("{piece} is ambiguous in OpenCode's release: {} candidates match", found.len());
    }
    found.pop().with_context(|| format!("{piece} is missing from OpenCode's release"))
}
