//! The console's pages, as the fragment of its URL names them.

use std::fmt;
use std::path::Path;

use crate::auth::hash;

const PROJECT_KEY_CHARACTERS: usize = 10;

/// Every field is a [`crate::scope::Id`] or the like, and so needs no escaping in a URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConsoleLocation<'a> {
    Activity,
    Request(&'a str),
    Processes,
    Access,
    /// The page, the project's key, and the id of a thread or a job.
    Within(ProjectPage, &'a str, &'a str),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProjectPage {
    Chat,
    /// The same, with the older jobs too.
    WholeChat,
    Changes,
    Job,
    Undo,
    Rewind,
}

const PROJECT_PAGES: [(&str, ProjectPage); 6] = [
    ("chat", ProjectPage::Chat),
    ("whole-chat", ProjectPage::WholeChat),
    ("changes", ProjectPage::Changes),
    ("job", ProjectPage::Job),
    ("undo", ProjectPage::Undo),
    ("rewind", ProjectPage::Rewind),
];

/// Names a project without its path, which stays out of the browser's history.
pub fn project_key(root: &Path) -> String {
    hash(&root.to_string_lossy())[..PROJECT_KEY_CHARACTERS].to_owned()
}

impl<'a> ConsoleLocation<'a> {
    pub fn parse(fragment: &'a str) -> Self {
        let words: Vec<_> = fragment.split(['#', '/']).filter(|word| !word.is_empty()).collect();
        match words[..] {
            [] => Self::Activity,
            ["request", id] => Self::Request(id),
            ["processes"] => Self::Processes,
            ["access"] => Self::Access,
            [name, project, id] => match PROJECT_PAGES.iter().find(|(known, _)| *known == name) {
                Some((_, page)) => Self::Within(*page, project, id),
                None => Self::Unknown,
            },
            _ => Self::Unknown,
        }
    }

    pub fn section(self) -> &'static str {
        match self {
            Self::Processes => "processes",
            Self::Access => "access",
            _ => "activity",
        }
    }
}

impl fmt::Display for ConsoleLocation<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Activity => write!(formatter, "#/"),
            Self::Request(id) => write!(formatter, "#/request/{id}"),
            Self::Processes => write!(formatter, "#/processes"),
            Self::Access => write!(formatter, "#/access"),
            Self::Within(page, project, id) => {
                let name = PROJECT_PAGES.iter().find(|(_, known)| known == page);
                write!(formatter, "#/{}/{project}/{id}", name.map_or("", |(name, _)| name))
            }
            Self::Unknown => write!(formatter, "#/unknown"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_location_reads_back_as_itself(
            fragment in "#?(/(request|processes|access|chat|whole-chat|changes|job|undo|rewind\
                         |\\PC{0,3})){0,4}",
        ) {
            let location = ConsoleLocation::parse(&fragment);
            let written = location.to_string();
            prop_assert_eq!(ConsoleLocation::parse(&written), location);
        }
    }
}
