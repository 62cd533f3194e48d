//! One job, and what an undo of it would do.

use anyhow::{Context, Result};
use maud::{Html, html};

use super::pieces::{chat_name, empty, failure, heading, outcome, tag, time, tool_name};
use super::processes::screen;
use super::project::ServedProject;
use super::sheet::Sheet;
use crate::console::location::ProjectPage;
use crate::history::{Entry, JobRecord, OPERATOR, Run, Span};
use crate::thread::JobView;
use crate::tools::Tool;

pub fn show(sheet: &mut Sheet, project: &ServedProject, id: &str) -> Result<()> {
    let JobRecord { entry, revision } = find(project, id)?;
    let thread_id = &entry.job.thread_id;
    sheet.add_costly(("job", id, &revision), || {
        let logged = project.history.log_entry(entry.clone())?;
        let has_changes = !(logged.files.is_empty() && logged.remarks.is_empty());
        Ok(html! {
            #top {
                a .back href=(project.link(ProjectPage::Chat, thread_id)) { (chat_name(thread_id)) }
                h1 {
                    (tool_name(&entry.tool)) " "
                    @if logged.undone { (tag("", "undone")) } @else { (outcome(&entry)) }
                }
                pre { (project.summary(&entry)) }
                p .faint {
                    (time(entry.time)) " · " code { (id) }
                    @if let Some(approver) = &entry.approver { " · approved by " (approver) }
                }
                .answers {
                    @if has_changes && !logged.undone {
                        a .button href=(project.link(ProjectPage::Undo, id)) { "Undo this job" }
                    }
                    @if thread_id != OPERATOR {
                        a .button href=(project.link(ProjectPage::Rewind, id)) {
                            "Undo back to here"
                        }
                    }
                }
            }
        })
    });
    let live = sheet.scene.thread(project.root(), thread_id);
    let kept = live.and_then(|live| live.thread.kept_job(id));
    if let Some(output) = kept.as_ref().and_then(|job| output(&job.view())) {
        sheet.add(heading("Output"));
        sheet.add(html! { #output { (screen(&output)) } });
    } else if kept.is_none() && had_output(&entry) {
        sheet.add(heading("Output"));
        let cause = "It is kept only for recent jobs, while their chat is active, and not across a \
                     restart.";
        sheet.add(empty("The output is no longer kept", cause));
    }
    sheet.add(heading("Changes"));
    sheet.add_costly(("diff", id, &revision), || {
        let (_, diff) = project.history.show_job(id)?;
        project.diff(diff.files, &diff.remarks)
    });
    Ok(())
}

/// A dry run, and the button that does it for real.
pub fn preview_undo(
    sheet: &mut Sheet,
    project: &ServedProject,
    id: &str,
    span: Span,
) -> Result<()> {
    let entry = find(project, id)?.entry;
    let (op, question, scope) = match span {
        Span::Since => (
            "rewind",
            "Undo back to here?",
            "This takes back this job and every later one in the project, from any chat.",
        ),
        _ => ("undo", "Undo this job?", "This takes back what this job changed."),
    };
    let chat = project.link(ProjectPage::Chat, &entry.job.thread_id);
    sheet.add(html! {
        #top {
            a .back href=(chat) { (chat_name(&entry.job.thread_id)) }
            h1 { (question) }
            pre { b { (tool_name(&entry.tool)) } " " (project.summary(&entry)) }
        }
    });
    sheet.add_costly((op, id, project.history.revision(None)?), || {
        let reverted = match project.history.undo(Some(id), span, Run::Dry) {
            Ok(reverted) => reverted,
            Err(error) => return Ok(obstacle(project, id, span, &error)),
        };
        Ok(html! {
            #preview {
                p { (scope) " You can undo the undo." }
                form .answers {
                    input type="hidden" name="project" value=(project.key);
                    input type="hidden" name="id" value=(id);
                    button .primary name="op" value=(op) { "Undo" }
                    a .button href=(chat) { "Cancel" }
                }
                (project.diff(reverted.diffs, &reverted.remarks)?)
            }
        })
    });
    Ok(())
}

fn obstacle(project: &ServedProject, id: &str, span: Span, error: &anyhow::Error) -> Html {
    html! {
        #preview {
            (failure(error))
            @if matches!(span, Span::Job) {
                a .button href=(project.link(ProjectPage::Rewind, id)) { "Undo back to here" }
            }
        }
    }
}

fn find(project: &ServedProject, id: &str) -> Result<JobRecord> {
    project.history.job_record(id)?.context("This job is not in the record, or no longer.")
}

fn had_output(entry: &Entry) -> bool {
    let tool = Tool::named(&entry.tool);
    entry.outcome == "failed" || tool.is_some_and(|tool| tool.kind.shows_command_output())
}

/// A command's output, or any job's error, as the model has it: with secrets masked.
fn output(view: &JobView) -> Option<String> {
    let result = view.result.as_ref().map(|result| result.output.as_str());
    let progress = view.progress.as_ref().map(|progress| &*progress.output);
    let printed = result.or(progress).filter(|_| view.tool.kind.shows_command_output());
    let texts: Vec<_> = printed.into_iter().chain(view.error.as_deref()).collect();
    (!texts.is_empty()).then(|| texts.join("\n"))
}
