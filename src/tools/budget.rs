//! The one reply budget. Sizes are those of the JSON on the wire, and every cut falls between
//! characters.

use serde::Serialize;
use serde_json::{Map, Value};

use super::result::ToolResult;
use super::table::{Kind, Tool};

/// Room in a reply for a job's own fields, its title and the metadata that says how to go on.
pub const ENVELOPE_BYTES: usize = 2048;
const TITLE_BYTES: usize = 256;
/// Ids and paths must survive, so shorter strings are never cut.
const SHORTEST_CUT: usize = 256;
/// The start of a command's output names the file that holds all of it.
const COMMAND_HEAD_BYTES: usize = 400;
const MARKER_BYTES: usize = 160;
const FOOTER_LINES: usize = 3;
const REMINDER: &str = "\n\n<system-reminder>";
const ELLIPSIS: &str = "…";

fn escaped_length(byte: u8) -> usize {
    match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' | 8 | 12 => 2,
        0..32 => 6,
        _ => 1,
    }
}

/// How many of these bytes fit.
fn fitting(bytes: impl Iterator<Item = u8>, budget: usize) -> usize {
    let mut used = 0;
    bytes
        .take_while(|&byte| {
            used += escaped_length(byte);
            used <= budget
        })
        .count()
}

fn head(text: &str, budget: usize) -> &str {
    &text[..text.floor_char_boundary(fitting(text.bytes(), budget))]
}

fn tail(text: &str, budget: usize) -> &str {
    &text[text.ceil_char_boundary(text.len() - fitting(text.bytes().rev(), budget))..]
}

/// The text, or its start and an ellipsis.
pub fn clip(text: &str, budget: usize) -> String {
    if head(text, budget).len() == text.len() {
        return text.to_owned();
    }
    format!("{}{ELLIPSIS}", head(text, budget.saturating_sub(ELLIPSIS.len())))
}

/// A lower bound on an input's size, found without reading its text.
pub fn rough_size(input: &Map<String, Value>) -> usize {
    input.values().map(rough_value_size).sum()
}

pub fn rough_value_size(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(rough_value_size).sum(),
        Value::Object(fields) => rough_size(fields),
        _ => 1,
    }
}

pub fn size(value: &impl Serialize) -> usize {
    struct Counter(usize);
    impl std::io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(0);
    serde_json::to_writer(&mut counter, value).map_or(0, |()| counter.0)
}

/// Shortens the longest strings, then the longest lists, until the value fits. Returns whether it
/// cut anything.
pub fn fit(value: &mut Value, budget: usize) -> bool {
    let (mut text_bytes, mut items) = (budget, budget);
    let mut cut = false;
    while items > 0 && size(value) > budget {
        if text_bytes > SHORTEST_CUT {
            text_bytes = SHORTEST_CUT.max(text_bytes * 3 / 4);
        } else {
            items /= 2;
        }
        shrink(value, text_bytes, items);
        cut = true;
    }
    cut
}

fn shrink(value: &mut Value, text_bytes: usize, items: usize) {
    match value {
        Value::String(text) if text.len() * 6 > text_bytes => *text = clip(text, text_bytes),
        Value::Array(list) => {
            list.truncate(items);
            list.iter_mut().for_each(|item| shrink(item, text_bytes, items));
        }
        Value::Object(fields) => {
            // An object that is keyed by file names is a list too; a small one is a record, whose
            // fields must stay.
            let mut room = 0..items.max(16);
            fields.retain(|_, _| room.next().is_some());
            fields.values_mut().for_each(|field| shrink(field, text_bytes, items));
        }
        _ => {}
    }
}

/// The output comes first; metadata, which mostly repeats it, gets what is left.
pub fn fit_result(tool: &Tool, result: &mut ToolResult, budget: usize) {
    fit_result_with(tool, result, budget, None);
}

/// `elsewhere` says how to get the rest of an output that has no offset and no saved file.
pub fn fit_result_with(
    tool: &Tool,
    result: &mut ToolResult,
    budget: usize,
    elsewhere: Option<&str>,
) {
    result.title = clip(&result.title, TITLE_BYTES);
    let room = budget - ENVELOPE_BYTES;
    let output_cut = size(&result.output) > room;
    if output_cut {
        result.output = if tool.kind.shows_command_output() {
            let saved = result.metadata["outputPath"].as_str();
            cut_middle(&result.output, saved, room - MARKER_BYTES, elsewhere)
        } else {
            cut_end(tool, &result.output, room - MARKER_BYTES, elsewhere)
        };
    }
    let metadata_cut =
        fit(&mut result.metadata, budget - ENVELOPE_BYTES / 2 - size(&result.output));
    if let Some(metadata) = result.metadata.as_object_mut() {
        metadata.extend(output_cut.then(|| ("truncated".to_owned(), true.into())));
        metadata.extend(metadata_cut.then(|| ("clipped".to_owned(), true.into())));
    }
}

/// `saved` is the file that holds all of the output.
fn cut_middle(output: &str, saved: Option<&str>, room: usize, elsewhere: Option<&str>) -> String {
    let advice = match saved.filter(|path| path.len() < room / 4) {
        Some(path) => format!("All of it is in {path}"),
        None => elsewhere.unwrap_or("Send the output to a file and read that.").to_owned(),
    };
    let start = head(output, COMMAND_HEAD_BYTES);
    let end = tail(output, room.saturating_sub(COMMAND_HEAD_BYTES + size(&advice)));
    let left_out = output.len() - start.len() - end.len();
    format!("{start}\n[{left_out} bytes cut to fit the reply. {advice}]\n{end}")
}

fn cut_end(tool: &Tool, output: &str, room: usize, elsewhere: Option<&str>) -> String {
    // A thread is shown a folder's instructions only once, so they outlast the lines before them.
    let reminder = output.find(REMINDER).filter(|_| tool.kind == Kind::Read);
    let (output, reminder) = output.split_at(reminder.unwrap_or(output.len()));
    let reminder = clip(reminder, room / 2);
    cut_lines(tool, output, room - size(&reminder), elsewhere) + &reminder
}

fn cut_lines(tool: &Tool, output: &str, room: usize, elsewhere: Option<&str>) -> String {
    let start = head(output, room);
    if start.len() == output.len() {
        return output.to_owned();
    }
    let whole_lines =
        start.rfind('\n').filter(|end| *end > room / 4).map_or(start, |end| &start[..end]);
    // The cut may fall in the few lines of upstream's footer.
    let mut last_lines = whole_lines.rsplit('\n').take(FOOTER_LINES + 1);
    let last_line = last_lines.find_map(|line| line.split_once(": ")?.0.parse::<u64>().ok());
    match last_line.filter(|_| tool.kind == Kind::Read) {
        Some(line) => {
            format!("{whole_lines}\n[Cut to fit the reply. Use offset={} to continue.]", line + 1)
        }
        None => {
            let advice =
                elsewhere.unwrap_or("Ask for less: a narrower path or pattern, or a limit.");
            format!("{whole_lines}\n[Cut to fit the reply. {advice}]")
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn every_result_fits_and_keeps_what_is_needed_to_go_on(
            piece in "[a\"\n\u{1}é😀]{1,9}",
            copies in 0..4000_usize,
            files in 0..200_usize,
            budget in 4096..20_000_usize,
            tool in prop::sample::select(vec!["bash", "read", "grep"]),
        ) {
            let output = piece.repeat(copies);
            let metadata = json!({
                "exit": 3,
                "outputPath": "/saved/file",
                "copy": output,
                "files": vec![&piece; files],
            });
            let mut result = ToolResult {
                title: output.clone(),
                output: output.clone(),
                metadata,
                attachments: vec![],
                process_id: None,
            };
            fit_result(Tool::named(tool).unwrap(), &mut result, budget);
            prop_assert!(size(&result) <= budget - 512);
            prop_assert_eq!(&result.metadata["exit"], 3);
            prop_assert_eq!(&result.metadata["outputPath"], "/saved/file");
            prop_assert!(result.output == output || result.output.contains("to fit the reply"));
            prop_assert!(tool != "bash" || result.output.ends_with(tail(&output, 100)));
        }
    }
}
