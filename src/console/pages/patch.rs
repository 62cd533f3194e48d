//! Reads a unified diff back into files and numbered rows. No line of it is lost, but the rules
//! and names that head a file.

#[derive(Debug, Default, PartialEq)]
pub struct PatchedFile<'a> {
    /// Empty for any text ahead of the first file.
    pub path: &'a str,
    pub moved_from: Option<&'a str>,
    pub rows: Vec<PatchRow<'a>>,
}

/// A number is the line's in the file that has it: the new one, if both do.
#[derive(Debug, PartialEq)]
pub enum PatchRow<'a> {
    Added(usize, &'a str),
    Removed(usize, &'a str),
    Kept(usize, &'a str),
    /// The start of a hunk, or words about the file.
    Note(&'a str),
}

pub fn parse(patch: &str) -> Vec<PatchedFile<'_>> {
    let mut files = Vec::new();
    let mut file = PatchedFile::default();
    let mut numbers = None;
    // Unlike `lines`, this keeps a carriage return, which may be the whole change.
    for line in patch.split_terminator('\n').filter(|line| !line.is_empty()) {
        if let Some(path) = line.strip_prefix("Index: ") {
            files.push(std::mem::replace(&mut file, PatchedFile { path, ..Default::default() }));
            numbers = None;
        } else if let Some(starts) = hunk_starts(line) {
            numbers = Some(starts);
            file.rows.push(PatchRow::Note(line));
        } else if let Some((old, new)) = &mut numbers {
            file.rows.push(row(line, old, new));
        } else if let Some(source) = line.strip_prefix("--- ").filter(|_| file.rows.is_empty()) {
            file.moved_from = Some(source).filter(|source| *source != file.path);
        } else if line.strip_prefix("+++ ") != Some(file.path) && line.contains(|c| c != '=') {
            file.rows.push(PatchRow::Note(line));
        }
    }
    files.push(file);
    files.retain(|file| *file != PatchedFile::default());
    files
}

fn hunk_starts(line: &str) -> Option<(usize, usize)> {
    let (old, new) = line.strip_prefix("@@ -")?.split_once(" +")?;
    let start = |range: &str| range.split([',', ' ']).next()?.parse::<u32>().ok();
    Some((start(old)? as usize, start(new)? as usize))
}

fn row<'a>(line: &'a str, old: &mut usize, new: &mut usize) -> PatchRow<'a> {
    let (row, old_lines, new_lines) = match line.split_at_checked(1) {
        Some(("+", text)) => (PatchRow::Added(*new, text), 0, 1),
        Some(("-", text)) => (PatchRow::Removed(*old, text), 1, 0),
        Some((" ", text)) => (PatchRow::Kept(*new, text), 1, 1),
        _ => (PatchRow::Note(line), 0, 0),
    };
    *old += old_lines;
    *new += new_lines;
    row
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use similar::TextDiff;

    use super::*;

    /// Lines that look like a diff's own.
    fn text() -> impl Strategy<Value = Vec<String>> {
        let line = "(Index: a|-- a|\\+\\+ a|@@ -1,1 \\+1,1 @@|===|é|x|)";
        prop::collection::vec(line, 0..24)
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn every_changed_line_is_a_row_with_its_number(old in text(), new in text()) {
            let whole = |lines: &[String]| lines.iter().flat_map(|line| [line, "\n"]).collect();
            let texts: [String; 2] = [whole(&old), whole(&new)];
            let diff = TextDiff::from_lines(&texts[0], &texts[1]);
            let hunks = diff.unified_diff().context_radius(99).to_string();
            let patch = format!("Index: a\n===\n--- a\n+++ a\n{hunks}").repeat(2);
            let files = parse(&patch);
            prop_assert_eq!(files.len(), 2);
            prop_assert_eq!((files[1].path, files[1].moved_from), ("a", None));
            let mut rebuilt = Vec::new();
            for row in &files[1].rows {
                match *row {
                    PatchRow::Removed(number, text) => prop_assert_eq!(&old[number - 1], text),
                    PatchRow::Added(number, text) | PatchRow::Kept(number, text) => {
                        rebuilt.push(text);
                        prop_assert_eq!(number, rebuilt.len());
                    }
                    PatchRow::Note(text) => prop_assert!(text.starts_with("@@")),
                }
            }
            prop_assert!(old == new || rebuilt == new);
        }
    }
}
