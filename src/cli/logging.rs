//! Logs go to stderr, because stdout may be the MCP transport, or to a file of bounded size.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result};
use file_rotate::compression::Compression;
use file_rotate::suffix::AppendCount;
use file_rotate::{ContentLimit, FileRotate};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

use crate::store::private_dir;

/// One older file is kept as well.
const FILE_BYTES: usize = 4 << 20;

pub fn start(level: Level, state_dir: Option<&Path>) -> Result<()> {
    let writer = match state_dir {
        None => BoxMakeWriter::new(std::io::stderr),
        Some(folder) => {
            private_dir(folder)?;
            let mut options = OpenOptions::new();
            options.read(true).append(true).create(true).mode(0o600);
            let path = folder.join("daemon.log");
            let limit = ContentLimit::BytesSurpassed(FILE_BYTES);
            BoxMakeWriter::new(Mutex::new(FileRotate::new(
                path,
                AppendCount::new(1),
                limit,
                Compression::None,
                Some(options),
            )))
        }
    };
    // Libraries log whole requests, so only our own lines are kept.
    let filter = Targets::new().with_target("notioncode", level);
    let format = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry()
        .with(format)
        .with(filter)
        .try_init()
        .context("cannot start logging")
}
