//! The order in which the steps of a change are carried out.

use std::collections::HashSet;
use std::path::Path;

use super::step::{Step, same_content};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    MakeFolder,
    Stage,
    /// Flushes all that is staged beneath the step's base.
    Flush,
    Install,
    Delete,
    RemoveFolder,
    /// For a file that could not be replaced. Otherwise it does nothing.
    Overwrite,
    SetMode,
}

/// In the order in which they run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    MakeFolders,
    Stage,
    Flush,
    /// Before the deletions, so that a moved file always has a name.
    Install,
    Delete,
    RemoveFolders,
    /// Where a file had to make way.
    MakeLateFolders,
    /// Where a file or a folder had to make way.
    InstallLate,
    /// After the deletions, because it also changes the other names of a file.
    Overwrite,
    SetModes,
}

pub(super) struct Schedule<'a> {
    steps: &'a [Step],
    /// The paths at which a file becomes a folder, or a folder a file.
    swapped: HashSet<&'a Path>,
}

impl<'a> Schedule<'a> {
    pub fn new(steps: &'a [Step]) -> Self {
        let paths = |is_folder: bool| {
            let of_class = steps.iter().filter(move |step| step.is_folder() == is_folder);
            of_class.map(|step| step.place.path.as_path())
        };
        let folders: HashSet<_> = paths(true).collect();
        let swapped = paths(false).filter(|path| folders.contains(path)).collect();
        Self { steps, swapped }
    }

    /// The nearest folder above the step that is one all through the change.
    pub fn staging_folder(&self, step: &'a Step) -> &'a Path {
        let path = self.outermost_swap(step).unwrap_or(&step.place.path);
        path.parent().unwrap_or(path)
    }

    /// Each action with the position of its step.
    pub fn actions(&self, flushes: bool) -> Vec<(Action, usize)> {
        let mut planned = Vec::new();
        let mut bases = HashSet::new();
        for (position, step) in self.steps.iter().enumerate() {
            let depth = step.place.path.components().count() as isize;
            for (phase, action) in self.needs(step) {
                // Folders are made from the top. They are removed, and closed, from the bottom.
                let rank = match action {
                    Action::MakeFolder => depth,
                    Action::RemoveFolder | Action::SetMode => -depth,
                    _ => 0,
                };
                planned.push(((phase, rank), action, position));
                if flushes && action == Action::Stage && bases.insert(&step.place.base) {
                    planned.push(((Phase::Flush, 0), Action::Flush, position));
                }
            }
        }
        planned.sort_by_key(|(order, ..)| *order);
        planned.into_iter().map(|(_, action, position)| (action, position)).collect()
    }

    fn needs(&self, step: &'a Step) -> Vec<(Phase, Action)> {
        let (making, installing) = match self.outermost_swap(step) {
            Some(_) => (Phase::MakeLateFolders, Phase::InstallLate),
            None => (Phase::MakeFolders, Phase::Install),
        };
        let set_mode = (Phase::SetModes, Action::SetMode);
        let stage = (Phase::Stage, Action::Stage);
        let install = (installing, Action::Install);
        match (step.is_folder(), step.before, step.after) {
            (true, None, _) => vec![(making, Action::MakeFolder), set_mode],
            (true, _, None) => vec![(Phase::RemoveFolders, Action::RemoveFolder), set_mode],
            (true, ..) => vec![set_mode],
            _ if !step.has_effect() => Vec::new(),
            _ if same_content(step.before, step.after) => vec![set_mode],
            (_, _, None) => vec![(Phase::Delete, Action::Delete)],
            (_, None, _) => vec![stage, install],
            _ => vec![stage, install, (Phase::Overwrite, Action::Overwrite)],
        }
    }

    fn outermost_swap(&self, step: &'a Step) -> Option<&'a Path> {
        if self.swapped.is_empty() {
            return None;
        }
        step.place.path.ancestors().filter(|path| self.swapped.contains(path)).last()
    }
}
