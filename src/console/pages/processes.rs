//! The processes that chats have started, with the end of their output.

use maud::{Html, html};
use secrecy::ExposeSecret;

use super::pieces::{action, chat_name, empty, project_name, tag, title};
use super::sheet::Sheet;
use crate::console::location::{ConsoleLocation, ProjectPage, project_key};
use crate::engine::{LiveThread, Scene};
use crate::legible::plain;
use crate::thread::{Process, Services};

pub fn show(sheet: &mut Sheet) {
    let Sheet { scene, services, .. } = *sheet;
    sheet.add(title("Processes"));
    if scene.threads.iter().all(|live| live.processes.is_empty()) {
        let advice = "A dev server or a watcher that the AI starts shows here, with its output.";
        sheet.add(empty("No process is running", advice));
    }
    for live in &scene.threads {
        for process in &live.processes {
            // Two parts, so that new output does not replace the button under a finger.
            sheet.add(head(scene, live, process));
            let basis = (&process.id, process.command.output_count(), process.command.is_running());
            sheet.add_costly(basis, || Ok(output(services, live, process)));
        }
    }
}

/// Text that scrolls, and starts at its end.
pub fn screen(text: &str) -> Html {
    let text = plain(&text.replace("\r\n", "\n"));
    html! {
        .screen tabindex="0" role="log" aria-live="off" aria-label="Output" {
            @if text.is_empty() { pre .faint { "No output yet." } } @else { pre { (text) } }
        }
    }
}

fn head(scene: &Scene, live: &LiveThread, process: &Process) -> Html {
    let key = project_key(&live.root);
    let is_running = process.command.is_running();
    html! {
        .row.process #(process.id) {
            .grow {
                p { code { b { (plain(&process.title)) } } }
                p .faint {
                    @if is_running { (tag("busy", "running")) } @else { (tag("", "ended")) }
                    " " (project_name(scene, &live.root)) " · "
                    a href=(ConsoleLocation::Within(ProjectPage::Chat, &key, &live.thread_id)) {
                        (chat_name(&live.thread_id))
                    }
                }
            }
            @if is_running { (action("stop_process", &process.id, "Stop")) }
        }
    }
}

fn output(services: &Services, live: &LiveThread, process: &Process) -> Html {
    let mut text = process.recent_output(&live.thread.claim().secrets.fresh_mask());
    for secret in services.recorder.secrets() {
        text = text.replace(secret.expose_secret(), "[secret]");
    }
    html! { .process-output id={ (process.id) "-output" } { (screen(&text)) } }
}
