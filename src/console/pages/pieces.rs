//! Small things that several pages show.

use std::path::Path;

use jiff::Timestamp;
use maud::{Html, html};

use crate::engine::Scene;
use crate::history::{Entry, OPERATOR};
use crate::legible::plain;
use crate::scope::short_name;

pub fn title(text: &str) -> Html {
    html! { h1 #title { (text) } }
}

pub fn heading(text: &str) -> Html {
    html! { h2 { (text) } }
}

pub fn empty(fact: &str, advice: &str) -> Html {
    html! { div .empty { b { (fact) } p { (advice) } } }
}

pub fn failure(error: &anyhow::Error) -> Html {
    html! { p .failure role="alert" { (plain(&format!("{error:#}"))) } }
}

/// The script words it, in the browser's own time zone.
pub fn time(moment: Timestamp) -> Html {
    html! { time datetime=(moment) {} }
}

/// A form of one button, which does `op` to `id`.
pub fn action(op: &str, id: &str, label: &str) -> Html {
    html! {
        form {
            input type="hidden" name="id" value=(id);
            button .small.danger name="op" value=(op) { (label) }
        }
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn project_name(scene: &Scene, root: &Path) -> String {
    let folder = root.file_name().unwrap_or(root.as_os_str()).to_string_lossy();
    plain(scene.names.get(root).map_or(&*folder, String::as_str))
}

/// Relative to the root, if it is inside.
pub fn file_name(root: &Path, path: &Path) -> String {
    plain(&path.strip_prefix(root).unwrap_or(path).to_string_lossy())
}

pub fn chat_name(thread_id: &str) -> String {
    if thread_id == OPERATOR {
        return "Your undos".to_owned();
    }
    format!("Chat {}", short_name(thread_id))
}

pub fn tool_name(tool: &str) -> &str {
    tool.strip_prefix("opencode_").unwrap_or(tool)
}

/// How a job stands or ended.
pub fn outcome(entry: &Entry) -> Html {
    let (tone, words) = match (entry.outcome.as_str(), entry.exit.as_deref()) {
        ("completed", None | Some("0")) => ("good", "done".to_owned()),
        ("completed", Some(exit)) if exit.parse::<i32>().is_ok() => ("bad", format!("exit {exit}")),
        ("completed", Some(Entry::STOPPED)) => ("", "stopped by you".to_owned()),
        ("completed", Some(signal)) => ("bad", signal.to_owned()),
        ("awaiting_permission", _) => ("held", "waiting".to_owned()),
        (open @ ("running" | "cancelling"), _) => ("busy", open.to_owned()),
        (other, _) => ("bad", other.to_owned()),
    };
    tag(tone, &words)
}

pub fn tag(tone: &str, words: &str) -> Html {
    html! { span class={ "tag " (tone) } { (words) } }
}
