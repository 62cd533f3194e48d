//! The reading of git's settings, against git itself.

use std::process::Command;

use proptest::prelude::*;

use crate::protected::git_config::{Setting, parse};
use crate::protected::git_settings::runs_nothing;

const PIECES: &[&str] = &[
    "[core]",
    "[A.b]",
    "[a \"B\\\"c\"]",
    "\n",
    "\n",
    "\r\n",
    "\r",
    "\nkey = ",
    "\nKey-2=",
    "\nflag",
    " ",
    "\t",
    "x",
    "é",
    "\"",
    "\"y;z\"",
    "\\\n",
    "\\n",
    "\\\\",
    "\\",
    "#",
    ";",
    "[",
    "]",
    "=",
];

fn read_with_git(text: &str) -> Option<Vec<Setting>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let mut git = Command::new("git");
    let output = git.args(["config", "--list", "-z", "--file"]).arg(file.path()).output().unwrap();
    let setting = |entry: &str| match entry.split_once('\n') {
        Some((key, value)) => Setting { key: key.into(), value: Some(value.into()) },
        None => Setting { key: entry.into(), value: None },
    };
    let listed = String::from_utf8(output.stdout).unwrap();
    output.status.success().then(|| listed.split_terminator('\0').map(setting).collect())
}

/// Git before 2.45 turned each unquoted blank in a value into a space.
fn with_plain_blanks(settings: Option<Vec<Setting>>) -> Option<Vec<Setting>> {
    let plain = |Setting { key, value }| Setting {
        key,
        value: value.map(|value| value.replace(['\t', '\r'], " ")),
    };
    Some(settings?.into_iter().map(plain).collect())
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn settings_are_read_as_git_reads_them(
        pieces in prop::collection::vec(prop::sample::select(PIECES), 0..10),
    ) {
        let text = format!("[s]\nk = {}", pieces.concat());
        let ours = with_plain_blanks(parse(text.as_bytes()));
        prop_assert_eq!(ours, with_plain_blanks(read_with_git(&text)), "{:?}", text);
    }
}

#[test]
fn only_listed_settings_are_harmless() {
    let is_harmless = |line: &str| {
        let (key, value) = line.split_once('=').unwrap();
        runs_nothing(&Setting { key: key.into(), value: Some(value.into()) })
    };
    let harmless = "user.name=a branch.a.b.merge=x remote.o.url=https://example.com/a::b \
        remote.o.url=host:a submodule.a.update=rebase core.fsmonitor=false color.diff.new=red";
    let potent = "core.pager=x alias.a=status remote.o.uploadpack=x remote.o.url=odd://a \
        remote.o.url=-oProxyCommand=x branch.a.remote=ext::x branch.a.mergeoptions=-sx \
        submodule.a.update=!x filter.lfs.clean=x diff.a.textconv=x user.a.b=x unknown.key=x \
        rebase.instructionformat=x gc.recentobjectshook=x credential.helper=x bare=x";
    assert_eq!(harmless.split_whitespace().find(|line| !is_harmless(line)), None);
    assert_eq!(potent.split_whitespace().find(|line| is_harmless(line)), None);
}
