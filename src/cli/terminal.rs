//! Prints for people. Text that a model or a project wrote never reaches the terminal as anything
//! but text.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use console::style;
use serde::Serialize;

pub use crate::legible::plain;

/// Unlike `println!`, it reports a closed pipe instead of panicking.
pub fn say(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// Leaves the cursor after the text, for the answer.
pub fn prompt(text: &str) -> io::Result<()> {
    write!(io::stdout(), "{text}")?;
    io::stdout().flush()
}

/// The line that the user types, trimmed. `None` without a terminal, or at the end of its input.
pub fn ask(question: &str) -> io::Result<Option<String>> {
    if !io::stdin().is_terminal() {
        return Ok(None);
    }
    prompt(question)?;
    let mut typed = String::new();
    let length = io::stdin().read_line(&mut typed)?;
    Ok((length > 0).then(|| typed.trim().to_owned()))
}

pub fn say_json(value: &impl Serialize) -> io::Result<()> {
    say(serde_json::to_string(value)?)
}

pub fn one_line(text: impl Display) -> String {
    plain(&text.to_string()).replace('\n', "\\n")
}

/// In colour on a terminal.
pub fn diff(patch: &str) -> String {
    let paint = |line: &str| match line.as_bytes().first() {
        Some(b'+') => style(line).green().to_string(),
        Some(b'-') => style(line).red().to_string(),
        Some(b'@') => style(line).cyan().to_string(),
        _ => line.to_owned(),
    };
    plain(patch).lines().map(paint).collect::<Vec<_>>().join("\n")
}

pub fn local_time(time: jiff::Timestamp) -> impl Display {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}
