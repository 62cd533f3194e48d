//! Links the adapter with OpenCode's release into one bundle for each entry. `docs/runtime.md`
//! describes the steps.

mod bind;
mod cut;
mod emit;
mod graph;
mod module;
mod parse;
mod slice;
#[cfg(test)]
mod tests;
mod unpack;

use std::path::Path;

use anyhow::{Context, Result};
use fs_err as fs;
use regex::Regex;

use self::graph::Graph;
use self::unpack::PackedFiles;
use super::{Linking, bun, embedded};

/// Each is a bundle of its own, so that a worker never loads the code of a tool that it does not
/// use.
const ENTRIES: [&str; 3] = ["main", "web", "language"];

/// The entry's name in the graph. No packed file can have it.
const ENTRY: &str = "_entry.js";

/// Parsing recurses as deep as upstream's expressions nest, which is more than a pool's OS thread
/// has room for.
const STACK_SIZE: usize = 64 << 20;

pub struct Linker<'a> {
    pub bun: &'a Path,
    pub link: Linking,
    /// An empty folder for intermediate files.
    pub scratch: &'a Path,
    pub output: &'a Path,
}

impl Linker<'_> {
    pub fn link(&self, release: &[u8]) -> Result<()> {
        std::thread::scope(|scope| {
            let task = std::thread::Builder::new()
                .stack_size(STACK_SIZE)
                .spawn_scoped(scope, || self.run(release))?;
            task.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn run(&self, release: &[u8]) -> Result<()> {
        let files = unpack::unpack(release)?;
        let mut graph = Graph::default();
        graph.load(&files, bind::tools_script(&files)?)?;
        bind::bind(&mut graph, bind::PIECES)?;
        cut::require_marks(&graph, &files)?;
        cut::settle_dynamic_imports(&mut graph, &files)?;
        if self.link == Linking::Sliced {
            cut::unbind_replaced_services(&mut graph)?;
            cut::make_folders_at_once(&mut graph)?;
            cut::lighten_effect(&mut graph)?;
        }

        // The bundler obeys the nearest of each, which would otherwise be a stranger's in some
        // parent folder.
        for settings in ["package.json", "tsconfig.json"] {
            fs::write(self.scratch.join(settings), "{}")?;
        }
        embedded::extract(&embedded::WORKER, &self.scratch.join("adapter"))?;
        fs::create_dir_all(self.output)?;
        for entry in ENTRIES {
            self.link_entry(&mut graph, &files, entry)
                .with_context(|| format!("cannot link `{entry}`"))?;
        }
        Ok(())
    }

    fn link_entry(&self, graph: &mut Graph, files: &PackedFiles, entry: &str) -> Result<()> {
        let mut transpile = bun::command(self.bun, self.scratch);
        transpile
            .args(["build", "--target=bun", "--external=*/upstream.js"])
            .arg(format!("adapter/{entry}.ts"));
        // Each of the adapter's folders reaches the module by a path of its own.
        let upstream = Regex::new(r#"from "[./]+upstream\.js""#)?;
        let source = bun::run(transpile)?;
        let source = upstream.replace_all(&source, format!("from \"{}\"", bind::UPSTREAM));
        graph.add(ENTRY, &source)?;
        let slice = match self.link {
            Linking::Sliced => slice::reachable(graph, ENTRY)?,
            Linking::Plain => slice::everything(graph),
        };

        let folder = self.scratch.join(entry);
        embedded::extract(&embedded::LINK, &folder)?;
        let mut awaits = false;
        for (name, kept) in &slice {
            let script = emit::emit(graph, &slice, name);
            if self.link == Linking::Sliced && *name != ENTRY {
                cut::refuse_inference(&script)?;
            }
            fs::write(folder.join(name), script)?;
            for unit in kept.units.iter().map(|&index| &graph.modules[*name].units[index]) {
                awaits |= unit.awaits;
                for (asset, bytes) in
                    unit.assets.iter().filter_map(|asset| files.get_key_value(asset.as_str()))
                {
                    fs::write(self.output.join(asset), bytes)?;
                }
            }
        }

        let mut bundle = bun::command(self.bun, self.scratch);
        bundle.args(["build", "--target=bun", "--minify-whitespace"]).arg(folder.join(ENTRY));
        bundle.arg(format!("--entry-naming={entry}.js")).arg("--outdir").arg(self.output);
        if self.link == Linking::Sliced && !awaits {
            // Bytecode needs CommonJS, which is not strict unless it says so.
            bundle.args(["--format=cjs", "--bytecode", "--banner=\"use strict\";"]);
        }
        bun::run(bundle)?;
        Ok(())
    }
}
