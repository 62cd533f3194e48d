//! `notioncode setup`

use std::path::PathBuf;

use anyhow::Result;

use super::terminal::say;
use crate::runtime::{self, pin};
use crate::thread::runtime_location;

/// Install and verify the pinned OpenCode and Bun, or repair them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  notioncode setup --from /media/packages")]
pub struct Setup {
    /// Take the npm tarballs from this folder instead of downloading them
    #[arg(long, value_name = "DIR")]
    from: Option<PathBuf>,
}

impl Setup {
    pub fn run(self) -> Result<()> {
        let location = runtime_location(&super::settings()?);
        runtime::setup(&location, self.from.as_deref())?;
        Ok(say(format!(
            "OpenCode {} and Bun {} are verified in {}.",
            pin().version,
            pin().bun,
            location.dir.display()
        ))?)
    }
}
