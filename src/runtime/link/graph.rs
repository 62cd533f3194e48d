//! The release's scripts that the tools can reach, parsed once and shared by every entry.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::module::Module;
use super::parse::parse;
use super::unpack::PackedFiles;

/// Modules by the name that others import them under. An import of any other name is one of Bun's
/// own modules.
#[derive(Default)]
pub struct Graph {
    pub modules: BTreeMap<String, Module>,
}

impl Graph {
    /// Adds the packed script `name` and all that it imports statically.
    pub fn load(&mut self, files: &PackedFiles, name: &str) -> Result<()> {
        let mut waiting = vec![name.to_owned()];
        while let Some(name) = waiting.pop() {
            if self.modules.contains_key(&name) {
                continue;
            }
            let Some(bytes) = files.get(name.as_str()) else { continue };
            self.add(&name, str::from_utf8(bytes)?)?;
            waiting.extend_from_slice(&self.modules[&name].dependencies);
        }
        Ok(())
    }

    pub fn add(&mut self, name: &str, source: &str) -> Result<()> {
        let module = parse(source).with_context(|| format!("cannot parse `{name}`"))?;
        self.modules.insert(name.to_owned(), module);
        Ok(())
    }

    pub fn module_mut(&mut self, name: &str) -> Result<&mut Module> {
        self.modules.get_mut(name).with_context(|| format!("`{name}` is not loaded"))
    }
}
