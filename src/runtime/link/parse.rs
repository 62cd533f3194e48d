//! Turns a script, as Bun's bundler writes them, into a [`Module`].

use anyhow::{Result, bail};
use oxc::allocator::Allocator;
use oxc::ast::ast::*;
use oxc::ast_visit::{Visit, walk};
use oxc::parser::Parser;
use oxc::semantic::{ScopeFlags, Scoping, SemanticBuilder, SymbolId};
use oxc::span::{GetSpan, SourceType, Span};

use super::module::{Import, Module, Shape, Unit, Use};
use super::unpack::bare_name;

/// What `import.meta` becomes. The bundler would otherwise write the paths of the machine that
/// links into the worker.
pub const IMPORT_META: &str = "importMeta";

pub fn parse(source: &str) -> Result<Module> {
    let allocator = Allocator::default();
    let parsed = Parser::new(&allocator, source, SourceType::mjs()).parse();
    if let Some(error) = parsed.diagnostics.iter().next() {
        bail!("{error}");
    }
    let scoping = SemanticBuilder::new().build(&parsed.program).semantic.into_scoping();
    let mut builder = ModuleBuilder {
        scoping: &scoping,
        module: Module { source: source.to_owned(), ..Module::default() },
    };
    for statement in &parsed.program.body {
        builder.statement(statement)?;
    }
    Ok(builder.module)
}

struct ModuleBuilder<'s> {
    scoping: &'s Scoping,
    module: Module,
}

impl<'s> ModuleBuilder<'s> {
    fn statement(&mut self, statement: &Statement) -> Result<()> {
        match statement {
            Statement::ImportDeclaration(import) => self.import(import),
            Statement::ExportNamedDeclaration(export) => {
                let names = export
                    .specifiers
                    .iter()
                    .map(|it| (it.exported.to_string(), it.local.to_string()));
                self.module.exports.extend(names);
            }
            _ if statement.is_module_declaration() => {
                bail!("an export has a form other than `export {{ … }}`")
            }
            Statement::VariableDeclaration(declaration) => {
                for declarator in &declaration.declarations {
                    self.declarator(declaration.kind.as_str(), declarator);
                }
            }
            _ => {
                let taken_apart = self.namespace(statement);
                if taken_apart.is_some() {
                    return Ok(());
                }
                let mut scan = self.scan(statement.span(), Shape::Statement);
                scan.visit_statement(statement);
                if statement.is_declaration() { self.add(scan) } else { self.add_effect(scan) }
            }
        }
        Ok(())
    }

    fn import(&mut self, import: &ImportDeclaration) {
        let path = import.source.value.as_str().unwrap_or_default();
        let from = bare_name(path).unwrap_or(path);
        self.module.dependencies.push(from.to_owned());
        for specifier in import.specifiers.iter().flatten() {
            let name = match specifier {
                ImportDeclarationSpecifier::ImportSpecifier(named) => {
                    Some(named.imported.to_string())
                }
                ImportDeclarationSpecifier::ImportDefaultSpecifier(_) => Some("default".to_owned()),
                ImportDeclarationSpecifier::ImportNamespaceSpecifier(_) => None,
            };
            self.module
                .imports
                .insert(specifier.local().name.to_string(), Import { from: from.to_owned(), name });
        }
    }

    fn declarator(&mut self, keyword: &'static str, declarator: &VariableDeclarator) {
        let mut scan = self.scan(declarator.span, Shape::Declarator { keyword });
        scan.visit_variable_declarator(declarator);
        if let Some(value) =
            declarator.init.as_ref().filter(|_| declarator.id.is_binding_identifier())
        {
            scan.describe(value);
        }
        self.add(scan);
    }

    /// Takes the statement apart if it is `helper(object, {member: () => value, …})` with the
    /// bundler's own helper.
    fn namespace(&mut self, statement: &Statement) -> Option<()> {
        let Statement::ExpressionStatement(statement) = statement else { return None };
        let Expression::CallExpression(call) = &statement.expression else { return None };
        let [Argument::Identifier(object), Argument::ObjectExpression(getters)] =
            &call.arguments[..]
        else {
            return None;
        };
        let Expression::Identifier(helper) = &call.callee else { return None };
        self.module.imports.get(helper.name.as_str())?;
        let members = getters.properties.iter().map(getter).collect::<Option<Vec<_>>>()?;

        let first = self.module.units.len() + 1;
        let shape = Shape::Namespace { members: first..first + members.len() };
        let mut head = self.scan(Span::new(call.span.start, getters.span.start + 1), shape);
        head.visit_identifier_reference(helper);
        head.assigned.push(object.name.to_string());
        self.add(head);
        for (name, span, value) in members {
            let mut scan = self.scan(span, Shape::Member);
            scan.visit_expression(value);
            scan.describe(value);
            self.module
                .namespaces
                .entry(object.name.to_string())
                .or_default()
                .insert(name, self.module.units.len());
            self.add(scan);
        }
        Some(())
    }

    fn scan(&self, span: Span, shape: Shape) -> UnitScan<'s> {
        UnitScan {
            scoping: self.scoping,
            unit: Unit { span, shape, ..Unit::default() },
            depth: 0,
            declared: Vec::new(),
            assigned: Vec::new(),
            called: Vec::new(),
            touches_globals: false,
        }
    }

    /// A statement that declares nothing is there for what it changes: what it assigns to, calls,
    /// or passes first.
    fn add_effect(&mut self, mut scan: UnitScan) {
        scan.assigned.append(&mut scan.called);
        let is_foreign = |name| self.module.imports.contains_key(name);
        if scan.assigned.is_empty() || scan.touches_globals || scan.assigned.iter().any(is_foreign)
        {
            self.module.effects.push(self.module.units.len());
        }
        self.add(scan);
    }

    fn add(&mut self, scan: UnitScan) {
        let module = &mut self.module;
        let index = module.units.len();
        // `var prototype = Class.prototype; prototype.method = …` changes `Class`.
        let aliased =
            |name| Some(module.units[*module.declarations.get(name)?].alias()?.name.clone());
        let behind: Vec<String> = scan.assigned.iter().filter_map(aliased).collect();
        module.declarations.extend(scan.declared.iter().map(|name| (name.clone(), index)));
        for name in scan.declared.into_iter().chain(scan.assigned).chain(behind) {
            module.keepers.entry(name).or_default().push(index);
        }
        module.units.push(scan.unit);
    }
}

fn getter<'p, 'a>(
    property: &'p ObjectPropertyKind<'a>,
) -> Option<(String, Span, &'p Expression<'a>)> {
    let property = property.as_property()?;
    let Expression::ArrowFunctionExpression(arrow) = &property.value else { return None };
    let value = arrow.get_expression().filter(|_| arrow.params.is_empty())?;
    Some((property.key.static_name()?.as_str()?.to_owned(), property.span, value))
}

/// Collects what one unit does with top-level names.
struct UnitScan<'s> {
    scoping: &'s Scoping,
    unit: Unit,
    /// How many functions deep the walk is. Only code at depth 0 runs when the module loads.
    depth: usize,
    declared: Vec<String>,
    assigned: Vec<String>,
    called: Vec<String>,
    touches_globals: bool,
}

impl UnitScan<'_> {
    fn top_level(&self, symbol: SymbolId) -> Option<&str> {
        (self.scoping.symbol_scope_id(symbol) == self.scoping.root_scope_id())
            .then(|| self.scoping.symbol_name(symbol))
    }

    fn name(&self, identifier: &IdentifierReference) -> Option<&str> {
        self.top_level(self.scoping.get_reference(identifier.reference_id()).symbol_id()?)
    }

    fn chain(&self, expression: &Expression) -> Option<Use> {
        match expression {
            Expression::Identifier(identifier) => self.name(identifier).map(Use::whole),
            Expression::StaticMemberExpression(member) => self.member_chain(member),
            _ => None,
        }
    }

    fn member_chain(&self, member: &StaticMemberExpression) -> Option<Use> {
        let mut chain = self.chain(&member.object)?;
        chain.members.push(member.property.name.to_string());
        Some(chain)
    }

    /// The name at the bottom of `name.a[b].c`.
    fn root(&self, expression: &Expression) -> Option<String> {
        match expression.without_parentheses() {
            Expression::Identifier(identifier) => self.name(identifier).map(str::to_owned),
            other => self.root(other.as_member_expression()?.object()),
        }
    }

    fn describe(&mut self, value: &Expression) {
        self.unit.is_alias = self.chain(value).is_some();
        if let Expression::CallExpression(call) = value {
            self.unit.call =
                self.chain(&call.callee).zip(call.arguments.first().map(GetSpan::span));
        }
    }
}

impl<'a> Visit<'a> for UnitScan<'_> {
    fn visit_function(&mut self, function: &Function<'a>, flags: ScopeFlags) {
        self.depth += 1;
        walk::walk_function(self, function, flags);
        self.depth -= 1;
    }

    fn visit_arrow_function_expression(&mut self, arrow: &ArrowFunctionExpression<'a>) {
        self.depth += 1;
        walk::walk_arrow_function_expression(self, arrow);
        self.depth -= 1;
    }

    fn visit_binding_identifier(&mut self, identifier: &BindingIdentifier<'a>) {
        self.declared.extend(self.top_level(identifier.symbol_id()).map(str::to_owned));
    }

    fn visit_identifier_reference(&mut self, identifier: &IdentifierReference<'a>) {
        self.touches_globals |= self.depth == 0 && identifier.name == "globalThis";
        let Some(used) = self.name(identifier).map(Use::whole) else { return };
        if self.depth == 0 && self.scoping.get_reference(identifier.reference_id()).is_write() {
            self.assigned.push(used.name.clone());
        }
        self.unit.uses.push(used);
    }

    fn visit_static_member_expression(&mut self, member: &StaticMemberExpression<'a>) {
        match self.member_chain(member) {
            Some(chain) => self.unit.uses.push(chain),
            None => walk::walk_static_member_expression(self, member),
        }
    }

    fn visit_simple_assignment_target(&mut self, target: &SimpleAssignmentTarget<'a>) {
        if let Some(member) = target.as_member_expression().filter(|_| self.depth == 0) {
            self.assigned.extend(self.root(member.object()));
        }
        walk::walk_simple_assignment_target(self, target);
    }

    fn visit_call_expression(&mut self, call: &CallExpression<'a>) {
        if self.depth == 0 {
            self.called.extend(self.root(&call.callee));
            self.called
                .extend(call.arguments.first().and_then(|first| self.root(first.as_expression()?)));
        }
        walk::walk_call_expression(self, call);
    }

    fn visit_await_expression(&mut self, expression: &AwaitExpression<'a>) {
        self.unit.awaits |= self.depth == 0;
        walk::walk_await_expression(self, expression);
    }

    fn visit_import_expression(&mut self, import: &ImportExpression<'a>) {
        if let Expression::StringLiteral(path) = &import.source
            && let Some(name) = path.value.as_str().and_then(bare_name)
        {
            self.unit.loads.push((import.span, name.to_owned()));
        } else {
            walk::walk_import_expression(self, import);
        }
    }

    fn visit_import_meta(&mut self, meta: &ImportMeta) {
        self.unit.uses_import_meta = true;
        self.unit.edits.push((meta.span, IMPORT_META.to_owned()));
    }

    /// Upstream resolves a relative asset path against `import.meta.url`, which keeps the runtime
    /// movable.
    fn visit_string_literal(&mut self, literal: &StringLiteral<'a>) {
        if let Some(name) = literal.value.as_str().and_then(bare_name) {
            self.unit.assets.push(name.to_owned());
            self.unit.edits.push((literal.span, format!("\"./{name}\"")));
        }
    }
}
