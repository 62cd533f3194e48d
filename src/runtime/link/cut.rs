//! The few places where the link departs from the release. None is in a tool.
//!
//! A cut that finds nothing to cut fails, because the release has then changed under it.

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;

use super::bind::{Binding, Signature, find};
use super::graph::Graph;
use super::module::{Shape, Unit, Use};
use super::unpack::PackedFiles;

/// Services that the adapter replaces. Their own layers are the only way from the tools to the
/// model providers and the database.
const REPLACED_SERVICES: [&str; 4] =
    ["@opencode/Config", "@opencode/Agent", "@opencode/Plugin", "@opencode/EventV2Bridge"];

const INFERENCE_SERVICES: [&str; 7] =
    ["LLM", "SessionPrompt", "Provider", "ModelsDev", "Auth", "Account", "MCP"];

const NOT_LINKED: &str =
    "Promise.reject(new Error(\"this part of OpenCode is not linked into notioncode\"))";

/// These mark the `import()` of the shell's parser, and that of the package installer.
const PARSER_IMPORT: &str = "locateFile";
const INSTALLER_IMPORT: &str = "{Arborist:";

/// Fails unless the release has all the text by which the cuts find their places.
pub fn require_marks(graph: &Graph, files: &PackedFiles) -> Result<()> {
    for mark in [PARSER_IMPORT, INSTALLER_IMPORT] {
        let is_found = graph.modules.values().any(|module| {
            let mut loaders = module.units.iter().filter(|unit| !unit.loads.is_empty());
            loaders.any(|unit| unit.span.source_text(&module.source).contains(mark))
        });
        ensure!(is_found, "no `import()` in OpenCode's release has `{mark}`");
    }
    for service in INFERENCE_SERVICES {
        let finder = memchr::memmem::Finder::new(&declaration(service)).into_owned();
        let is_found = files.values().any(|bytes| finder.find(bytes).is_some());
        ensure!(is_found, "the `{service}` service is missing from OpenCode's release");
    }
    Ok(())
}

/// Follows the `import()`s that the tools need, and makes every other one fail.
pub fn settle_dynamic_imports(graph: &mut Graph, files: &PackedFiles) -> Result<()> {
    let mut settled = Vec::new();
    while let Some(name) = graph.modules.keys().find(|name| !settled.contains(*name)).cloned() {
        let module = graph.module_mut(&name)?;
        let mut wanted = Vec::new();
        for unit in module.units.iter_mut().filter(|unit| !unit.loads.is_empty()) {
            let source = unit.span.source_text(&module.source);
            // The plain link keeps the database, whose migrations load with their module. The shell
            // tool loads its parser on first use.
            let is_needed = unit.awaits || source.contains(PARSER_IMPORT);
            for (span, target) in &unit.loads {
                let replacement = if is_needed {
                    wanted.push(target.clone());
                    format!("import(\"./{target}\")")
                } else if source.contains(INSTALLER_IMPORT) {
                    "import(\"./no-downloads.js\")".to_owned()
                } else {
                    NOT_LINKED.to_owned()
                };
                unit.edits.push((*span, replacement));
            }
            if !is_needed {
                unit.loads.clear();
            }
        }
        for target in &wanted {
            graph.load(files, target)?;
        }
        settled.push(name);
    }
    Ok(())
}

/// Turns the `node` of each replaced service into one that has no layer, so that slicing drops the
/// layer.
pub fn unbind_replaced_services(graph: &mut Graph) -> Result<()> {
    for key in REPLACED_SERVICES {
        let Binding { module, name } = find(graph, key, &Signature::Service(key))?;
        let module = graph.module_mut(&module)?;
        let member = |member| {
            module.member(&name, member).with_context(|| format!("`{key}` has no `{member}`"))
        };
        let node = member("node")?;
        let service = member("Service")?;
        let index = *module
            .declarations
            .get(node)
            .with_context(|| format!("`{key}` has its `node` elsewhere"))?;
        let span = module.units[index].span;
        let unbound =
            format!("{node}={{kind:\"unbound\",name:\"{key}\",service:{service},dependencies:[]}}");
        module.units[index] = Unit {
            span,
            shape: Shape::Declarator { keyword: "var" },
            uses: vec![Use::whole(service)],
            edits: vec![(span, unbound)],
            ..Unit::default()
        };
    }
    Ok(())
}

/// Makes OpenCode's folders without the top-level `await`, which bytecode cannot have.
pub fn make_folders_at_once(graph: &mut Graph) -> Result<()> {
    let Binding { module, name } = find(graph, "Global", &Signature::Service("@opencode/Global"))?;
    let module = graph.module_mut(&module)?;
    let paths = module.member(&name, "Path").context("`Global` has no `Path`")?.to_owned();
    let mut is_cut = false;
    for unit in &mut module.units {
        if unit.awaits && unit.span.source_text(&module.source).contains(".mkdir(") {
            unit.awaits = false;
            unit.uses.retain(|used| used.name == paths);
            let folders: Vec<_> = unit
                .uses
                .iter()
                .map(|used| format!("{paths}.{}", used.members.join(".")))
                .collect();
            let make =
                "(folder)=>process.getBuiltinModule(\"fs\").mkdirSync(folder,{recursive:true})";
            unit.edits = vec![(unit.span, format!("[{}].forEach({make})", folders.join(",")))];
            is_cut |= !folders.is_empty();
        }
    }
    ensure!(is_cut, "`Global` no longer awaits a `mkdir` of each of its folders");
    Ok(())
}

/// Quicker forms of three members of `Effect`. `{name}` stands for the release's own member of that
/// name.
const LEAN_EFFECT: [(&str, &str); 3] = [
    // Nothing reads the span and the stack trace that these two take at each call, which cost a
    // fifth of a small `read`. Only the usual form of `fn`, a name and then a generator, has an
    // untraced twin.
    (
        "fn",
        "(name,...rest)=>typeof name!='string'?{fn}(name,...rest):(body,...steps)=>\
         body?.[Symbol.toStringTag]=='GeneratorFunction'?{fnUntraced}(body,...steps):\
         {fn}(name,...rest)(body,...steps)",
    ),
    ("withSpan", "(first)=>typeof first=='string'?(effect)=>effect:first"),
    // The engine makes a new prototype, and so a new shape, for each generator closure. `read` has
    // one for every line.
    (
        "gen",
        "(...given)=>{let body=given.at(-1);\
         body.prototype=Object.getPrototypeOf(body).prototype;return {gen}(...given)}",
    ),
];

pub fn lighten_effect(graph: &mut Graph) -> Result<()> {
    let Binding { module, name } =
        find(graph, "Effect", &Signature::Members(&["fnUntraced", "runFork"]))?;
    let module = graph.module_mut(&module)?;
    let placeholder = Regex::new(r"\{(\w+)\}")?;
    for (member, form) in LEAN_EFFECT {
        let mut getter = format!("{member}:()=>{form}");
        let mut uses = Vec::new();
        for (text, [wanted]) in placeholder.captures_iter(form).map(|found| found.extract()) {
            let own = module
                .member(&name, wanted)
                .with_context(|| format!("`Effect` has no `{wanted}`"))?;
            getter = getter.replace(text, own);
            uses.push(Use::whole(own));
        }
        let index = *module.namespaces[&name]
            .get(member)
            .with_context(|| format!("`Effect` has no `{member}`"))?;
        let unit = &mut module.units[index];
        unit.edits = vec![(unit.span, getter)];
        unit.is_alias = false;
        unit.uses = uses;
    }
    Ok(())
}

pub fn refuse_inference(script: &str) -> Result<()> {
    match INFERENCE_SERVICES.iter().find(|service| script.contains(&declaration(service))) {
        Some(service) => bail!("OpenCode's `{service}` service is reachable from the tools"),
        None => Ok(()),
    }
}

fn declaration(service: &str) -> String {
    format!("(\"@opencode/{service}\"")
}
