//! All that has been let in or allowed for good, each with a way to revoke it.

use anyhow::Result;
use maud::{Html, html};
use serde_json::json;

use super::pieces::{action, empty, heading, project_name, tag, time, title};
use super::sheet::Sheet;
use crate::auth::oauth::{Authority, OauthClient};
use crate::auth::{PairedBrowser, Pairing, hash};
use crate::config::{GrantFile, StoredGrant};
use crate::engine::Scene;
use crate::legible::plain;

pub fn show(sheet: &mut Sheet, own: &PairedBrowser) -> Result<()> {
    sheet.add(title("Access"));
    let services = sheet.services;
    let authority = Authority::new(services.store.clone());
    let browsers = Pairing::new(&services.store).browsers()?;
    sheet.add(section("browsers", "Paired browsers", browser_rows(&browsers, own)));
    sheet.add(section("clients", "Connected clients", client_rows(&authority)?));
    let grants = GrantFile::in_state(&services.settings.paths.state).read()?;
    sheet.add(section("grants", "Always allowed", grant_rows(sheet.scene, &grants)));
    Ok(())
}

/// A grant has no id of its own. This owes nothing to a variable's value.
pub fn grant_key(stored: &StoredGrant) -> String {
    hash(&json!([stored.project, stored.grant]).to_string())
}

fn section(id: &str, name: &str, rows: Html) -> Html {
    html! { section #(id) { (heading(name)) (rows) } }
}

fn browser_rows(browsers: &[PairedBrowser], own: &PairedBrowser) -> Html {
    html! {
        @for browser in browsers {
            .row {
                .grow {
                    b { (browser.name) }
                    @if browser.id == own.id { " " (tag("good", "this browser")) }
                    p .faint {
                        (browser.origin) " · paired " (time(browser.paired_at))
                        " · seen " (time(browser.seen_at))
                    }
                }
                (action("revoke_browser", &browser.id, "Revoke"))
            }
        }
    }
}

fn client_rows(authority: &Authority) -> Result<Html> {
    let grants = authority.grants()?;
    let registered = authority.clients()?;
    Ok(html! {
        @for grant in &grants {
            .row {
                .grow {
                    b { bdi { (plain(&grant.client_name)) } }
                    p .faint { "May " (grant.scope.meaning()) }
                    p .faint { (plain(&grant.redirect_uri)) " · since " (time(grant.created_at)) }
                }
                (action("revoke_client", &grant.id, "Revoke"))
            }
        }
        @for OauthClient { id, registration } in &registered {
            .row {
                .grow {
                    b { bdi { (plain(&registration.name)) } } " " (tag("", "registered"))
                    p .faint { "May ask to " (registration.scope.meaning()) }
                }
                (action("revoke_client", id, "Revoke"))
            }
        }
        @if grants.is_empty() && registered.is_empty() {
            (empty("No client has signed in", "One that signs in with OAuth shows here."))
        }
    })
}

fn grant_rows(scene: &Scene, grants: &[StoredGrant]) -> Html {
    html! {
        @for stored in grants {
            .row {
                .grow {
                    code { b { (plain(&stored.grant.to_string())) } }
                    @match &stored.project {
                        Some(root) => p .faint title=(root.display()) {
                            "In " (project_name(scene, root))
                        },
                        None => p .faint { "In every project" },
                    }
                }
                (action("revoke_grant", &grant_key(stored), "Revoke"))
            }
        }
        @if grants.is_empty() {
            (empty("Nothing is granted", "What you answer with “Always” shows here."))
        }
    }
}
