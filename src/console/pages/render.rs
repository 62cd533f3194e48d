//! Picks the page for a location.

use anyhow::Result;

use super::pieces::{empty, failure, title};
use super::project::ServedProject;
use super::sheet::Sheet;
use super::{access, activity, chat, job, processes, requests};
use crate::auth::PairedBrowser;
use crate::console::location::{ConsoleLocation, ProjectPage};
use crate::history::Span;

/// A page that fails says why, below whatever it has shown.
pub fn render(sheet: &mut Sheet, location: &ConsoleLocation, browser: &PairedBrowser) {
    if let Err(error) = fill(sheet, location, browser) {
        sheet.add(failure(&error));
    }
}

fn fill(sheet: &mut Sheet, location: &ConsoleLocation, browser: &PairedBrowser) -> Result<()> {
    match *location {
        ConsoleLocation::Activity => activity::show(sheet)?,
        ConsoleLocation::Request(id) => requests::show_one(sheet, id),
        ConsoleLocation::Processes => processes::show(sheet),
        ConsoleLocation::Access => access::show(sheet, browser)?,
        ConsoleLocation::Within(page, key, id) => {
            let project = ServedProject::find(sheet.services, sheet.scene, key)?;
            match page {
                ProjectPage::Chat | ProjectPage::WholeChat => {
                    chat::jobs(sheet, &project, id, page)?
                }
                ProjectPage::Changes => chat::changes(sheet, &project, id)?,
                ProjectPage::Job => job::show(sheet, &project, id)?,
                ProjectPage::Undo => job::preview_undo(sheet, &project, id, Span::Job)?,
                ProjectPage::Rewind => job::preview_undo(sheet, &project, id, Span::Since)?,
            }
        }
        ConsoleLocation::Unknown => {
            sheet.add(title("Not found"));
            sheet.add(empty("There is no such page", "The link may have been cut short."));
        }
    }
    Ok(())
}
