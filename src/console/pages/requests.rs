//! What waits for a person: permission requests, and OAuth sign-ins.

use maud::{Html, html};
use serde::Serialize;

use super::diff;
use super::pieces::{action, chat_name, empty, project_name, title, tool_name};
use super::sheet::Sheet;
use crate::auth::oauth::{SCOPES, SignIn};
use crate::config::Grant;
use crate::console::location::{ConsoleLocation, ProjectPage, project_key};
use crate::engine::{Pending, Scene};
use crate::legible::plain;
use crate::thread::PermissionRequest;

/// Anyone can start a sign-in, so only the newest few take up room. A code answers any.
const MAX_SIGN_INS: usize = 3;

/// For a notification. It leaves out the command, since a locked screen shows it.
#[derive(Serialize)]
pub struct Alert {
    pub id: String,
    title: String,
    project: String,
    location: String,
    /// What the model can answer itself is not worth a notification.
    needs_person: bool,
}

impl Alert {
    pub fn of(scene: &Scene, pending: &Pending) -> Self {
        let id = &pending.request.id;
        Self {
            id: id.to_string(),
            title: question(pending),
            project: project_name(scene, &pending.root),
            location: ConsoleLocation::Request(id).to_string(),
            needs_person: pending.needs_person,
        }
    }
}

pub fn show_one(sheet: &mut Sheet, id: &str) {
    sheet.add(title("Request"));
    match sheet.scene.pending.iter().find(|pending| *pending.request.id == *id) {
        Some(pending) => add_request(sheet, pending),
        None => sheet.add(empty(
            "This request is no longer waiting",
            "It has been answered, or its job has ended. You can go back to your chat.",
        )),
    }
    sheet.add(html! { p .more { a href=(ConsoleLocation::Activity) { "See all activity" } } });
}

pub fn add_request(sheet: &mut Sheet, pending: &Pending) {
    let scene = sheet.scene;
    sheet.add_costly(&pending.request.id, || Ok(request(scene, pending)));
}

/// As at the terminal, there is no button that allows a sign-in: its owner types its code.
pub fn add_sign_ins(sheet: &mut Sheet, sign_ins: &[SignIn]) {
    if sign_ins.is_empty() {
        return;
    }
    sheet.add(html! {
        form #sign-in .card.asking.joined {
            h3 { "Connect a client?" }
            label for="code" { "If you started a sign-in, type the code that its page shows." }
            input type="hidden" name="op" value="allow_sign_in";
            .answers {
                input #code name="code" placeholder="XXXX-XXXX" required maxlength="20"
                    autocomplete="off" autocapitalize="characters" spellcheck="false";
                button .primary name="scope" value=(SCOPES.join(" ")) { "Allow" }
                button name="scope" value=(SCOPES[0]) { "Read only" }
            }
        }
    });
    for SignIn { id, terms } in sign_ins.iter().rev().take(MAX_SIGN_INS) {
        sheet.add(html! {
            .row.sign-in #(id) {
                .grow {
                    b { "Calls itself " bdi { (plain(&terms.client_name)) } }
                    p .faint { "Wants to " (terms.scope.meaning()) }
                    p .faint { "Access goes to " code { (plain(&terms.redirect_uri)) } }
                }
                (action("reject_sign_in", id, "Reject"))
            }
        });
    }
}

fn question(pending: &Pending) -> String {
    match pending.request.permission.as_str() {
        "bash" => "Run this command?".to_owned(),
        "edit" => "Make this change?".to_owned(),
        "read" => "Read this file?".to_owned(),
        "network" => "Reach this host?".to_owned(),
        "webfetch" => "Fetch this page?".to_owned(),
        "irreversible" => "Do what cannot be undone?".to_owned(),
        "unsandboxed" => "Run this outside the sandbox?".to_owned(),
        other => format!("Give {} permission?", plain(other)),
    }
}

/// The command alone, then our words, then the AI's, so that none can pass for another.
fn unsandboxed(request: &PermissionRequest) -> Html {
    let text = |field: &str| request.metadata[field].as_str().unwrap_or_default();
    let lines = text("reason").lines();
    let given = |line: &str| line.strip_prefix(PermissionRequest::AI_REASON).map(plain);
    html! {
        pre { (plain(text("command"))) }
        p .faint { "In " code { (plain(text("workdir"))) } }
        @for line in lines.clone().filter(|line| given(line).is_none()) {
            p .warning { (plain(line)) }
        }
        @for words in lines.filter_map(given) {
            figure .claimed {
                figcaption .faint { "The AI’s reason, in its own words. Nobody has checked it." }
                blockquote { bdi { (words) } }
            }
        }
    }
}

fn request(scene: &Scene, pending: &Pending) -> Html {
    let request = &pending.request;
    let thread_id = &pending.scope.thread_id;
    let key = project_key(&pending.root);
    let form_fields = html! {
        input type="hidden" name="op" value="answer";
        input type="hidden" name="id" value=(request.id);
    };
    html! {
        article .card.asking.request #(request.id) {
            h3 { (question(pending)) }
            p .faint {
                (project_name(scene, &pending.root)) " · "
                a href=(ConsoleLocation::Within(ProjectPage::Chat, &key, thread_id)) {
                    (chat_name(thread_id))
                }
                " · " (tool_name(&pending.tool))
            }
            @if request.metadata["diff"].is_string() {
                (diff::of_text(&pending.root, &request.detail()))
            } @else if request.permission == "unsandboxed" {
                (unsandboxed(request))
            } @else {
                pre { (plain(&request.detail())) }
            }
            @if request.metadata["protected"] == true {
                p .warning {
                    "Your git, editor, shell or AI client obeys this file, outside the sandbox."
                }
            }
            @if !pending.always.is_empty() {
                p .faint {
                    "“Always” grants this project: "
                    code { (plain(&Grant::list(&pending.always))) }
                }
            }
            .verdicts {
                form .answers {
                    (form_fields)
                    button .primary name="verdict" value="once" { "Allow once" }
                    @if !pending.always.is_empty() {
                        button name="verdict" value="always" { "Always" }
                    }
                }
                // A form of its own, so that Enter in the field can only mean no.
                form .answers {
                    (form_fields)
                    input name="reason" aria-label="Reason" autocomplete="off" maxlength="2000"
                        placeholder="Tell the AI why not";
                    button .danger name="verdict" value="reject" { "Reject" }
                }
            }
        }
    }
}
