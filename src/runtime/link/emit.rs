//! Writes what is kept of a module as a script again, copying upstream's text.

use super::graph::Graph;
use super::module::{Module, Shape, Unit};
use super::parse::IMPORT_META;
use super::slice::Slice;

pub fn emit(graph: &Graph, slice: &Slice, name: &str) -> String {
    let module = &graph.modules[name];
    let kept = &slice[name];
    let mut lines = Vec::new();
    for from in &module.dependencies {
        let path =
            if graph.modules.contains_key(from) { format!("./{from}") } else { from.clone() };
        if slice.contains_key(from.as_str()) {
            lines.push(format!("import{path:?};"));
        }
        for local in kept.imports.iter().filter(|local| module.imports[*local].from == *from) {
            let line = match &module.imports[local].name {
                Some(imported) => format!("import{{{imported} as {local}}}from{path:?};"),
                None => format!("import*as {local} from{path:?};"),
            };
            if !lines.contains(&line) {
                lines.push(line);
            }
        }
    }
    let units = || kept.units.iter().map(|&index| &module.units[index]);
    if units().any(|unit| unit.uses_import_meta) {
        lines.push(format!("import{{{IMPORT_META}}}from\"./import-meta.js\";"));
    }
    for unit in units() {
        match &unit.shape {
            Shape::Statement => lines.push(format!("{};", text(module, unit))),
            Shape::Declarator { keyword } => {
                lines.push(format!("{keyword} {};", text(module, unit)))
            }
            Shape::Namespace { members } => {
                let members = kept
                    .units
                    .range(members.clone())
                    .map(|&member| text(module, &module.units[member]));
                lines.push(format!(
                    "{}{}}});",
                    text(module, unit),
                    members.collect::<Vec<_>>().join(",")
                ));
            }
            Shape::Member => {}
        }
    }
    let exports =
        kept.exports.iter().map(|exported| format!("{} as {exported}", module.exports[exported]));
    lines.push(format!("export{{{}}};", exports.collect::<Vec<_>>().join(",")));
    lines.join("\n")
}

fn text(module: &Module, unit: &Unit) -> String {
    let mut text = unit.span.source_text(&module.source).to_owned();
    let mut edits: Vec<_> = unit.edits.iter().collect();
    edits.sort_by_key(|(span, _)| span.start);
    for (span, replacement) in edits.into_iter().rev() {
        text.replace_range(
            (span.start - unit.span.start) as usize..(span.end - unit.span.start) as usize,
            replacement,
        );
    }
    text
}
