//! One parsed script, reduced to the pieces that can be kept or dropped and the names that tie them
//! together.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use oxc::span::Span;

#[derive(Default)]
pub struct Module {
    pub source: String,
    /// Every statically imported script, in the order of evaluation.
    pub dependencies: Vec<String>,
    /// By local name.
    pub imports: BTreeMap<String, Import>,
    /// From exported name to local name.
    pub exports: BTreeMap<String, String>,
    pub units: Vec<Unit>,
    /// The unit that declares each top-level name.
    pub declarations: HashMap<String, usize>,
    /// The units that declare or change each top-level name, and so stay as long as it does.
    pub keepers: HashMap<String, Vec<usize>>,
    /// Statements whose effect cannot be tied to a name of this module. They stay as long as any of
    /// it does.
    pub effects: Vec<usize>,
    /// The members of each namespace object (`__export(object, {member: () => value})`), as units.
    pub namespaces: BTreeMap<String, BTreeMap<String, usize>>,
}

pub struct Import {
    /// A packed file's bare name, or whatever else the statement says.
    pub from: String,
    /// `None` for `import * as`.
    pub name: Option<String>,
}

/// A top-level statement, one declarator of one, or one member of a namespace object.
#[derive(Default)]
pub struct Unit {
    pub span: Span,
    pub shape: Shape,
    pub uses: Vec<Use>,
    /// Whether the unit's value is exactly its only use, so that reading a member of one reads that
    /// of the other.
    pub is_alias: bool,
    /// The callee and first argument, when the unit's value is a call.
    pub call: Option<(Use, Span)>,
    /// Its `import()`s of packed files.
    pub loads: Vec<(Span, String)>,
    /// The packed files that it names in strings.
    pub assets: Vec<String>,
    pub edits: Vec<(Span, String)>,
    pub uses_import_meta: bool,
    /// Whether it awaits at the top level.
    pub awaits: bool,
}

#[derive(Default)]
pub enum Shape {
    #[default]
    Statement,
    Declarator {
        keyword: &'static str,
    },
    /// The start of the call that fills a namespace object, up to its opening brace.
    Namespace {
        members: Range<usize>,
    },
    Member,
}

/// A top-level name and the members read from it in a row: `a.b.c`. With no members, the whole
/// value escapes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Use {
    pub name: String,
    pub members: Vec<String>,
}

impl Use {
    pub fn whole(name: &str) -> Self {
        Self { name: name.to_owned(), members: Vec::new() }
    }
}

impl Module {
    /// The source of the unit that declares `name`.
    pub fn declaration(&self, name: &str) -> Option<&str> {
        self.declarations.get(name).map(|&unit| self.text(unit))
    }

    pub fn text(&self, unit: usize) -> &str {
        self.units[unit].span.source_text(&self.source)
    }

    /// The local name that a namespace object's member stands for.
    pub fn member(&self, namespace: &str, member: &str) -> Option<&str> {
        let unit = &self.units[*self.namespaces.get(namespace)?.get(member)?];
        unit.alias().filter(|target| target.members.is_empty()).map(|target| target.name.as_str())
    }
}

impl Unit {
    pub fn alias(&self) -> Option<&Use> {
        self.uses.first().filter(|_| self.is_alias)
    }
}
