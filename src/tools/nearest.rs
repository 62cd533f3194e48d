//! The argument that a model most likely meant by a name that the tool lacks.

/// Names that other agents' tools use for one thing, in lower case and without `_`.
const SYNONYMS: [&[&str]; 11] = [
    &["workdir", "path", "cwd", "dir", "directory", "folder", "workingdirectory"],
    &["filepath", "path", "file", "filename", "targetfile"],
    &["content", "input", "patchtext", "text", "data", "body", "stdin", "patch", "diff"],
    &["command", "cmd", "script"],
    &["include", "glob", "type", "filepattern"],
    &["pattern", "query", "regex", "search", "glob"],
    &["offset", "start", "startline", "line"],
    &["limit", "lines", "endline", "count"],
    &["waitseconds", "timeout", "wait"],
    &["until", "waitfor", "pattern", "regex", "expect"],
    &["closeinput", "close", "eof", "end"],
];
/// The share of their letters that two names must have in common.
const LIKENESS: f32 = 0.5;

pub fn nearest<'a>(given: &str, real: &[&'a str]) -> Option<&'a str> {
    let given = plain(given);
    let plain_names: Vec<_> = real.iter().map(|name| plain(name)).collect();
    let candidates: Vec<_> = plain_names.iter().map(String::as_str).collect();
    let groups = SYNONYMS.iter().filter(|group| group.contains(&given.as_str()));
    let synonym = groups.flat_map(|group| group.iter()).find(|name| candidates.contains(name));
    let similar = || similar::get_close_matches(given.as_str(), &candidates, 1, LIKENESS).pop();
    let best = synonym.copied().or_else(similar)?;
    candidates.iter().position(|name| *name == best).map(|index| real[index])
}

fn plain(name: &str) -> String {
    name.replace(['_', '-'], "").to_lowercase()
}
