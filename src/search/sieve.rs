//! Writes an ignore file that has ripgrep skip all but some paths.
//!
//! `--ignore-file` ranks below a project's own ignore files, so it brings no ignored file back.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub struct Sieve<'a> {
    /// The folder that ripgrep runs in.
    base: &'a Path,
    /// Of the files to search, and the folders on the way to them.
    paths: BTreeSet<PathBuf>,
    /// Of the folders to search whole. One rule for each name is quicker than one for each path.
    folder_names: BTreeSet<String>,
}

impl<'a> Sieve<'a> {
    pub fn new(base: &'a Path) -> Self {
        Self { base, paths: BTreeSet::new(), folder_names: BTreeSet::new() }
    }

    pub fn path_count(&self) -> usize {
        self.paths.len()
    }

    pub fn pass_file(&mut self, path: &Path) {
        for above in path.ancestors().take_while(|above| *above != self.base) {
            if !self.paths.insert(above.to_owned()) {
                break;
            }
        }
    }

    pub fn pass_folder(&mut self, path: &Path) {
        self.pass_file(path);
        self.folder_names.extend(path.file_name().map(glob));
    }

    pub fn ignore_file(&self) -> String {
        let mut rules = String::from("*\n");
        for path in &self.paths {
            let parts: Vec<_> = path.iter().skip(self.base.iter().count()).map(glob).collect();
            rules += &format!("!/{}\n", parts.join("/"));
        }
        for name in &self.folder_names {
            rules += &format!("!**/{name}/**\n");
        }
        rules
    }
}

/// A glob that fits the name. `*` stands for what an ignore file could not hold as it is.
fn glob(name: &OsStr) -> String {
    let mut glob = String::new();
    let mut is_after_wildcard = false;
    for character in name.to_string_lossy().chars() {
        let is_sign = character == ' ' || character.is_ascii_punctuation() && character != '\\';
        if character.is_alphanumeric() {
            glob.push(character);
        } else if is_sign {
            glob.extend(['\\', character]);
        } else if !is_after_wildcard {
            glob.push('*');
        }
        is_after_wildcard = !character.is_alphanumeric() && !is_sign;
    }
    // Before 15.0, ripgrep finds no extension in such a name, and a glob with `*` may need one.
    match glob.strip_suffix("\\.") {
        Some(rest) => format!("{rest}?"),
        None => glob,
    }
}
