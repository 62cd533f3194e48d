//! The one document. It is the same for everyone, and says nothing of this server.

use maud::{DOCTYPE, Html, html};

use super::location::ConsoleLocation;
use crate::auth::LINK_MINUTES;

/// Each tab, its name, and the path of its icon.
const TABS: [(ConsoleLocation, &str, &str); 3] = [
    (ConsoleLocation::Activity, "Activity", "M3 12h4l3-8 4 16 3-8h4"),
    (ConsoleLocation::Processes, "Processes", "M4 6l6 6-6 6M13 18h7"),
    (ConsoleLocation::Access, "Access", "M12 3l8 3v6c0 4-3 8-8 9-5-1-8-5-8-9V6z"),
];

pub fn shell() -> Html {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                meta name="robots" content="noindex";
                title { "notioncode" }
                link rel="icon" href="/console/icon.svg";
                link rel="stylesheet" href="/console/style.css";
                link rel="modulepreload" href="/console/parts.js";
                link rel="modulepreload" href="/console/alerts.js";
                script type="module" src="/console/page.js" {}
            }
            body data-state="starting" {
                (header())
                p #offline role="alert" {
                    b { "Disconnected. " }
                    span #cause {}
                    " This page may be out of date. Trying again…"
                }
                main tabindex="-1" {}
                (entrances())
                p #notice role="status" {}
            }
        }
    }
}

fn header() -> Html {
    html! {
        header {
            a .brand href=(ConsoleLocation::Activity) {
                img src="/console/icon.svg" alt="" width="26" height="26";
                "notioncode"
            }
            nav aria-label="Sections" {
                @for (location, name, icon) in TABS {
                    a href=(location) data-section=(location.section()) {
                        svg viewBox="0 0 24 24" aria-hidden="true" { path d=(icon) {} }
                        (name)
                        @if location == ConsoleLocation::Activity { span #count {} }
                    }
                }
            }
            button #notify .small hidden { "Notify me" }
            span .connection { span .live { "Live" } span .lost { "Offline" } }
        }
    }
}

fn entrances() -> Html {
    html! {
        section #pairing .entrance {
            h1 { "Pair this browser?" }
            p {
                "It will see what the AI does in your projects, and can allow its requests and \
                 undo its changes. Go on only if this device is yours."
            }
            button #pair .primary { "Pair this browser" }
        }
        section #unpaired .entrance {
            h1 { "This browser is not paired" }
            p #refusal .warning role="alert" {}
            p { "Run this on the machine where notioncode runs:" }
            pre { "notioncode console" }
            p .faint {
                "Then open its link here, or scan its QR code. A link works once, for "
                (LINK_MINUTES) " minutes."
            }
        }
        noscript { section .entrance { h1 { "The console needs JavaScript" } } }
    }
}
