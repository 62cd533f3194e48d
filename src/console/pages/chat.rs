//! One chat: its jobs, and all that it has changed.

use std::path::Path;

use anyhow::Result;
use maud::{Html, html};

use super::pieces::{
    chat_name, count, empty, file_name, outcome, project_name, tag, time, tool_name,
};
use super::project::ServedProject;
use super::requests::add_request;
use super::sheet::Sheet;
use crate::console::location::{ConsoleLocation, ProjectPage};
use crate::engine::Scene;
use crate::history::{LogEntry, OPERATOR};
use crate::legible::plain;

const LATEST_JOBS: usize = 50;
const MOST_JOBS: usize = 1000;
const LISTED_FILES: usize = 3;

pub fn jobs(
    sheet: &mut Sheet,
    project: &ServedProject,
    thread_id: &str,
    page: ProjectPage,
) -> Result<()> {
    add_top(sheet, project, thread_id, false);
    let limit = if page == ProjectPage::WholeChat { MOST_JOBS } else { LATEST_JOBS };
    let jobs = project.history.thread_jobs(thread_id, limit + 1)?;
    if jobs.is_empty() {
        sheet.add(empty("No job yet", "Each tool call shows here as it starts."));
    }
    for job in jobs.iter().take(limit) {
        let make = || Ok(row(project, &project.history.log_entry(job.entry.clone())?));
        sheet.add_costly((&job.entry.job.job_id, &job.revision), make);
    }
    if jobs.len() > limit {
        sheet.add(html! {
            p .more {
                @if page == ProjectPage::WholeChat {
                    "Older jobs are in " code { "notioncode log" } "."
                } @else {
                    a href=(project.link(ProjectPage::WholeChat, thread_id)) { "Show older jobs" }
                }
            }
        });
    }
    Ok(())
}

pub fn changes(sheet: &mut Sheet, project: &ServedProject, thread_id: &str) -> Result<()> {
    add_top(sheet, project, thread_id, true);
    sheet.add_costly(("changes", thread_id, project.history.revision(Some(thread_id))?), || {
        let diff = project.history.thread_diff(thread_id)?;
        if diff.files.is_empty() && diff.remarks.is_empty() {
            return Ok(empty("No file has changed", "This chat has no change that is in effect."));
        }
        project.diff(diff.files, &diff.remarks)
    });
    Ok(())
}

pub fn state(scene: &Scene, root: &Path, thread_id: &str) -> Html {
    let is_asking = scene.pending_in(root, thread_id).next().is_some();
    let is_working = scene.thread(root, thread_id).is_some_and(|live| !live.open_jobs.is_empty());
    let is_open = scene.chats.iter().any(|(its_root, id)| its_root == root && **id == *thread_id);
    match (is_asking, is_working) {
        _ if thread_id == OPERATOR => html! {},
        (true, _) => tag("held", "waiting"),
        (_, true) => tag("busy", "working"),
        _ if is_open => tag("", "idle"),
        _ => tag("", "closed"),
    }
}

fn add_top(sheet: &mut Sheet, project: &ServedProject, thread_id: &str, shows_changes: bool) {
    let scene = sheet.scene;
    let tab = |page, name, is_current: bool| {
        let current = is_current.then_some("page");
        html! { a href=(project.link(page, thread_id)) aria-current=[current] { (name) } }
    };
    sheet.add(html! {
        #top {
            a .back href=(ConsoleLocation::Activity) { (project_name(scene, project.root())) }
            h1 { (chat_name(thread_id)) " " (state(scene, project.root(), thread_id)) }
            nav .tabs aria-label="This chat" {
                (tab(ProjectPage::Chat, "Jobs", !shows_changes))
                (tab(ProjectPage::Changes, "Changes", shows_changes))
            }
        }
    });
    for pending in scene.pending_in(project.root(), thread_id) {
        add_request(sheet, pending);
    }
}

fn row(project: &ServedProject, LogEntry { entry, files, remarks, undone }: &LogEntry) -> Html {
    let root = project.root();
    let id = &entry.job.job_id;
    let names = files.iter().take(LISTED_FILES).map(|file| file_name(root, &file.path));
    let mut changed = names.collect::<Vec<_>>().join(", ");
    if files.len() > LISTED_FILES {
        changed += &format!(" and {}", count(files.len() - LISTED_FILES, "other file"));
    }
    html! {
        .row.job.undone[*undone] #(id) {
            a .grow href=(project.link(ProjectPage::Job, id)) {
                p .clipped { b { (tool_name(&entry.tool)) } " " code { (project.summary(entry)) } }
                p .faint {
                    @if *undone { (tag("", "undone")) } @else { (outcome(entry)) }
                    " " (time(entry.time))
                    @if !files.is_empty() { " · changed " (changed) }
                    @if let Some(remark) = remarks.first() { " · " (plain(remark)) }
                }
            }
            @if !undone && !(files.is_empty() && remarks.is_empty()) {
                a .button.small href=(project.link(ProjectPage::Undo, id)) { "Undo" }
            }
        }
    }
}
