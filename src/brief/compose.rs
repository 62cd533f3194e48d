//! Puts the brief together.

use super::files::ProjectFiles;
use super::instructions::{RootInstructions, skills, users_instructions};
use super::section::{Section, quoted};
use super::terms::Leeway;
use super::{building, git, terms, tree};
use crate::config::Settings;
use crate::tools::{clip, fair_shares};

/// 8 KiB, less room for the ids that go with the opening of a shared project.
pub const BRIEF_BYTES: usize = (8 << 10) - 512;
const COMMAND_BYTES: usize = 100;

pub struct BriefRequest {
    /// A chat has the instructions and skills from its host already.
    pub with_instructions: bool,
    /// The id and command line of each that is running.
    pub processes: Vec<(String, String)>,
    pub budget: usize,
    pub edits: Leeway,
    pub commands: Leeway,
}

/// Blocks, for about a second at most.
pub fn compose(files: &ProjectFiles, settings: &Settings, request: &BriefRequest) -> String {
    let mut sections = vec![
        Some(Section::line(format!("Project: {}", quoted(files.root.as_os_str())))),
        Some(terms::describe(settings, request.edits, request.commands)),
        git::describe(files),
        tree::describe(files),
        building::describe(files),
        processes(&request.processes),
    ];
    if request.with_instructions {
        sections.push(skills(files, settings));
        sections.push(users_instructions(files, &settings.paths));
        sections.push(RootInstructions::find(files).map(|found| found.section));
    }
    let sections = sections.into_iter().flatten();
    let sections: Vec<_> = sections.map(|section| section.masked(&files.mask)).collect();
    let needs: Vec<_> = sections.iter().map(Section::size).collect();
    let shares = fair_shares(&needs, request.budget);
    let shown = sections.iter().zip(shares).map(|(section, share)| section.within(share));
    shown.collect::<Vec<_>>().join("\n")
}

fn processes(running: &[(String, String)]) -> Option<Section> {
    let line = |(id, command): &(String, String)| {
        format!("{id}: {}", clip(&command.replace(char::is_control, " "), COMMAND_BYTES))
    };
    Section::list("Running processes:", running.iter().map(line), "Use opencode_job_list")
}
