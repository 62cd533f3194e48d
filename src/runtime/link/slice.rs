//! Decides which parts of the graph an entry keeps.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Context, Result};

use super::graph::Graph;
use super::module::{Module, Use};

/// Aliases can lengthen a chain of members without end. A chain cut short keeps more code, never
/// less.
const LONGEST_CHAIN: usize = 6;

/// What is kept of each module. A module that is absent is not loaded at all.
pub type Slice<'g> = BTreeMap<&'g str, KeptCode>;

#[derive(Default)]
pub struct KeptCode {
    pub units: BTreeSet<usize>,
    /// Local names.
    pub imports: BTreeSet<String>,
    /// Exported names.
    pub exports: BTreeSet<String>,
}

impl KeptCode {
    fn everything(module: &Module) -> Self {
        Self {
            units: (0..module.units.len()).collect(),
            imports: module.imports.keys().cloned().collect(),
            exports: module.exports.keys().cloned().collect(),
        }
    }
}

pub fn everything(graph: &Graph) -> Slice<'_> {
    graph
        .modules
        .iter()
        .map(|(name, module)| (name.as_str(), KeptCode::everything(module)))
        .collect()
}

/// All of `entry`, and what it can reach of the rest.
pub fn reachable<'g>(graph: &'g Graph, entry: &'g str) -> Result<Slice<'g>> {
    let mut walk = Walk { graph, slice: Slice::new(), seen: HashSet::new(), waiting: Vec::new() };
    for unit in 0..graph.modules[entry].units.len() {
        walk.keep_unit(entry, unit, &[])?;
    }
    walk.keep_exports(entry)?;
    while let Some((module, used)) = walk.waiting.pop() {
        walk.follow(module, &used)?;
    }
    Ok(walk.slice)
}

struct Walk<'g> {
    graph: &'g Graph,
    slice: Slice<'g>,
    seen: HashSet<(&'g str, Use)>,
    waiting: Vec<(&'g str, Use)>,
}

impl<'g> Walk<'g> {
    fn reach(&mut self, module: &'g str, name: &str, members: &[String]) {
        let used = Use {
            name: name.to_owned(),
            members: members.iter().take(LONGEST_CHAIN).cloned().collect(),
        };
        if self.seen.insert((module, used.clone())) {
            self.waiting.push((module, used));
        }
    }

    fn follow(&mut self, name: &'g str, used: &Use) -> Result<()> {
        let module = &self.graph.modules[name];
        if let Some(import) = module.imports.get(&used.name) {
            self.slice.entry(name).or_default().imports.insert(used.name.clone());
            return match &import.name {
                _ if !self.graph.modules.contains_key(&import.from) => Ok(()),
                Some(exported) => self.keep_export(&import.from, exported, &used.members),
                None => self.keep_exports(&import.from),
            };
        }
        for &unit in module.keepers.get(&used.name).into_iter().flatten() {
            self.keep_unit(name, unit, &used.members)?;
        }
        let Some(members) = module.namespaces.get(&used.name) else { return Ok(()) };
        match used.members.split_first().and_then(|(first, rest)| Some((members.get(first)?, rest)))
        {
            Some((&member, rest)) => self.keep_unit(name, member, rest),
            None => members.values().try_for_each(|&member| self.keep_unit(name, member, &[])),
        }
    }

    /// Keeps a unit of whose value `members` are read.
    fn keep_unit(&mut self, name: &'g str, index: usize, members: &[String]) -> Result<()> {
        let module = &self.graph.modules[name];
        let unit = &module.units[index];
        let kept = &mut self.slice.entry(name).or_default().units;
        let is_first = kept.is_empty();
        let is_new = kept.insert(index);
        if let Some(alias) = unit.alias() {
            self.reach(name, &alias.name, &[&alias.members, members].concat());
        } else if is_new {
            for used in &unit.uses {
                self.reach(name, &used.name, &used.members);
            }
            for (_, target) in &unit.loads {
                self.keep_exports(target)?;
            }
        }
        if is_first {
            for &effect in &module.effects {
                self.keep_unit(name, effect, &[])?;
            }
        }
        Ok(())
    }

    fn keep_export(&mut self, name: &'g str, exported: &str, members: &[String]) -> Result<()> {
        let exports = &self.graph.modules[name].exports;
        let local = exports
            .get(exported)
            .with_context(|| format!("`{name}` does not export `{exported}`"))?;
        self.slice.entry(name).or_default().exports.insert(exported.to_owned());
        self.reach(name, local, members);
        Ok(())
    }

    fn keep_exports(&mut self, name: &'g str) -> Result<()> {
        let module =
            self.graph.modules.get(name).with_context(|| format!("the release has no `{name}`"))?;
        self.slice.entry(name).or_default();
        module.exports.keys().try_for_each(|exported| self.keep_export(name, exported, &[]))
    }
}
