//! The first page: what waits for a person, and each project's chats.

use std::path::Path;

use anyhow::Result;
use maud::{Html, html};

use super::chat;
use super::pieces::{chat_name, count, empty, failure, project_name, time, title, tool_name};
use super::project::ServedProject;
use super::requests::{add_request, add_sign_ins};
use super::sheet::Sheet;
use crate::auth::oauth::Authority;
use crate::console::location::{ProjectPage, project_key};
use crate::history::ThreadRecord;
use crate::legible::plain;

/// For each project, the latest.
const MAX_CHATS: usize = 30;

pub fn show(sheet: &mut Sheet) -> Result<()> {
    let scene = sheet.scene;
    sheet.add(title("Activity"));
    for pending in &scene.pending {
        add_request(sheet, pending);
    }
    let sign_ins = Authority::new(sheet.services.store.clone()).waiting()?;
    add_sign_ins(sheet, &sign_ins);
    if scene.pending.is_empty() && sign_ins.is_empty() {
        sheet.add(html! { p .calm { "Nothing is waiting for you." } });
    }
    if scene.roots.is_empty() {
        let advice = "Run “notioncode share” in a project’s folder.";
        sheet.add(empty("No project is shared", advice));
    }
    let mut roots = Vec::from_iter(&scene.roots);
    roots.sort_by_cached_key(|root| project_name(scene, root));
    for root in roots {
        let home = &sheet.services.settings.paths.home;
        let path = root.strip_prefix(home).map_or(root.clone(), |rest| Path::new("~").join(rest));
        let chats = chats(sheet, root).unwrap_or_else(|error| failure(&error));
        sheet.add(html! {
            section .project #(project_key(root)) {
                h2 { (project_name(scene, root)) small { (plain(&path.to_string_lossy())) } }
                (chats)
            }
        });
    }
    Ok(())
}

fn chats(sheet: &Sheet, root: &Path) -> Result<Html> {
    let project = ServedProject::open(sheet.services, root)?;
    let recorded = project.history.threads()?;
    let is_new = |id: &&str| recorded.iter().all(|record| record.last.job.thread_id != **id);
    let open = sheet.scene.chats.iter().filter(|(its_root, _)| its_root == root);
    let without_jobs: Vec<_> = open.map(|(_, id)| &**id).filter(is_new).take(MAX_CHATS).collect();
    let row = |thread_id: &str, record: Option<&ThreadRecord>| {
        html! {
            a .row.chat href=(project.link(ProjectPage::Chat, thread_id)) {
                .grow {
                    b { (chat_name(thread_id)) } " " (chat::state(sheet.scene, root, thread_id))
                    p .faint.clipped {
                        @if let Some(ThreadRecord { last, .. }) = record {
                            (tool_name(&last.tool)) " " code { (project.summary(last)) }
                        } @else {
                            "No job yet"
                        }
                    }
                }
                @if let Some(ThreadRecord { last, job_count }) = record {
                    .aside.faint { (time(last.time)) p { (count(*job_count, "job")) } }
                }
            }
        }
    };
    Ok(html! {
        @for thread_id in &without_jobs { (row(thread_id, None)) }
        @for record in recorded.iter().take(MAX_CHATS) {
            (row(&record.last.job.thread_id, Some(record)))
        }
        @if recorded.is_empty() && without_jobs.is_empty() {
            (empty("No chat yet", "Ask your AI to open this project, and its work shows here."))
        }
    })
}
