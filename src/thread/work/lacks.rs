//! Reads from a command's complaint that it lacks a credential or a variable, and says what helps.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use crate::sandbox::Confinement;

/// A program complains last.
const SEARCHED_BYTES: usize = 8 << 10;

const CREDENTIAL: &str = concat!(
    r"Permission denied \((publickey|password|keyboard)|Host key verification failed",
    r"|could not read (Username|Password) for|Authentication failed for",
    r"|terminal prompts disabled|Could not read from remote repository",
    r"|(failed|unable) to sign the (data|tag)|gpg: .*No secret key|Couldn't load public key",
    r"|either user\.signingkey|connection to your authentication agent|gh auth login|ENEEDAUTH",
    r"|connect to the [Dd]ocker (daemon|API)|docker\.sock|Unable to locate credentials",
);
const NAME: &str = r#"["'`$]?\b([A-Z][A-Z0-9]*_[A-Z0-9_]+)\b["'`]?"#;
const BEFORE_NAME: &str =
    "KeyError: |key not found: |[Vv]ariables?(?: not found| not set)?:? |[Mm]issing:? ";
const AFTER_NAME: &str = concat!(
    ":? (?:(?:env|environment|var|variable|is|was) )*",
    "(?:not (?:set|defined|found|present)|missing|required|unset|undefined|must be set",
    "|unbound variable|parameter (?:null or )?not set)",
);

pub fn hint(output: &[u8], confinement: &Confinement) -> Option<String> {
    static CREDENTIALS: LazyLock<Regex> = LazyLock::new(|| compile(CREDENTIAL));
    static VARIABLES: LazyLock<Regex> =
        LazyLock::new(|| compile(&format!("(?:{BEFORE_NAME}){NAME}|{NAME}{AFTER_NAME}")));
    let end = &output[output.len().saturating_sub(SEARCHED_BYTES)..];
    if end.is_empty() {
        return None;
    }
    if CREDENTIALS.is_match(end) {
        let advice = "The sandbox has none of the user's keys, logins or Docker. Run this one \
                      command with opencode_unsandboxed, which asks the user.";
        return Some(advice.to_owned());
    }
    let found = VARIABLES.captures_iter(end).filter_map(|found| found.get(1).or(found.get(2)));
    let mut names = found.map(|name| String::from_utf8_lossy(name.as_bytes()));
    let name = names.find(|name| !confinement.has_variable(name))?;
    Some(format!(
        "Commands get few of the user's variables. If their shell has {name}, ask them to run \
         `notioncode allow env {name}`."
    ))
}

fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the pattern is valid")
}
