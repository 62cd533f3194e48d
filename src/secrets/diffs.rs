//! Finds the text of secret files in diffs, which show versions that are on the disk no more.

use std::path::{Path, PathBuf};

use super::names::secrecy;

/// Each secret file that the output has a unified diff of, and the lines that it shows of it.
pub fn secret_versions(output: &str) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for start in memchr::memmem::find_iter(output.as_bytes(), "\n+++ ") {
        let old = output[..start].rsplit('\n').next().and_then(|line| line.strip_prefix("--- "));
        let (Some(old), Some((new, hunks))) = (old, output[start + 5..].split_once('\n')) else {
            continue;
        };
        if let Some(path) = [old, new].into_iter().map(named).find(|path| secrecy(path).is_some()) {
            found.push((path.to_owned(), shown_lines(hunks)));
        }
    }
    found
}

/// Both sides of the first file in a diff, as one text.
pub fn shown_lines(patch: &str) -> String {
    let mut hunks = patch.lines().skip_while(|line| !line.starts_with("@@")).peekable();
    let mut shown = Vec::new();
    while let Some(line) = hunks.next() {
        let starts_next_file =
            line.starts_with("--- ") && hunks.peek().is_some_and(|next| next.starts_with("+++ "));
        if starts_next_file || line.starts_with(|first| !"+- @\\".contains(first)) {
            break;
        }
        shown.extend(line.strip_prefix(['+', '-', ' ']));
    }
    shown.join("\n")
}

/// The path in a header, which may have quotes, git's prefix, and a time after it.
fn named(header: &str) -> &Path {
    let name = header.split(['\t', '\r']).next().unwrap_or_default().trim_matches('"');
    Path::new(name.strip_prefix("a/").or(name.strip_prefix("b/")).unwrap_or(name))
}
