//! How much a model may do in a project without being asked.

use serde::Serialize;

/// From the laxest to the strictest. None of them answers a request that needs a person.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    /// Edits, commands and fetches run at once, unless a rule says otherwise.
    Auto,
    #[default]
    Ask,
    /// No file is changed and no program is started, whatever the rules and grants say.
    ReadOnly,
}

impl Policy {
    pub const VARIABLE: &str = "OPENCODE_MCP_POLICY";
    /// The default comes first.
    pub(super) const CHOICES: [(&str, Self); 3] =
        [("ask", Self::Ask), ("auto", Self::Auto), ("read-only", Self::ReadOnly)];

    /// The flag of a starter that uses `auto`, unless its user has chosen or the environment says.
    pub fn auto_unless(chosen: Option<String>) -> (&'static str, Option<String>) {
        let is_set = std::env::var(Self::VARIABLE).is_ok_and(|text| !text.trim().is_empty());
        (Self::VARIABLE, chosen.or_else(|| (!is_set).then(|| "auto".to_owned())))
    }

    /// Whether `given` must yield to `set`. It yields to a misspelling too, which is then reported.
    pub(super) fn is_laxer(given: &str, set: &str) -> bool {
        let is_outdone = |given| Self::named(set).is_none_or(|set| given < set);
        !set.trim().is_empty() && Self::named(given).is_some_and(is_outdone)
    }

    fn named(text: &str) -> Option<Self> {
        let found = Self::CHOICES.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
        found.map(|(_, policy)| *policy)
    }
}
