//! `notioncode completions`

use std::io::{self, Write};

use anyhow::Result;
use clap_complete::Shell;

/// Print the completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  source <(notioncode completions bash)\n  \
                        notioncode completions fish > ~/.config/fish/completions/notioncode.fish")]
pub struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn run(self, mut command_line: clap::Command) -> Result<()> {
        // The generator would panic at a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command_line, "notioncode", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}
