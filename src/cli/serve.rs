//! `notioncode serve`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use tracing::Level;

use super::{Listen, logging};
use crate::mcp::serve_stdio;
use crate::server::Server;
use crate::thread::Mode;

/// Serve one project's tools, on stdio or HTTP
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  notioncode serve ~/code/app\n  notioncode serve ~/code/app --http \
        --port 9000"
)]
pub struct Serve {
    /// The project's folder [default: OPENCODE_MCP_ROOT]
    root: Option<PathBuf>,
    /// Serve Streamable HTTP instead of stdio
    #[arg(long)]
    http: bool,
    #[command(flatten)]
    listen: Listen,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        let settings = self.listen.settings()?;
        let root = self.root.or(settings.root.clone());
        let root = root.context(
            "no project was given; run `notioncode serve DIR`, or set OPENCODE_MCP_ROOT",
        )?;
        let root = settings.check_root(&root)?;
        logging::start(settings.log.unwrap_or(Level::WARN), None)?;
        let token = match settings.token {
            Some(_) => "OPENCODE_MCP_TOKEN".to_owned(),
            None => settings.paths.state.join("mcp-token").display().to_string(),
        };

        let mut server = Server::open(settings, Mode::Standalone, self.http).await?;
        let scope = server.engine.serve_alone(&root)?;
        let toolbox = server.announce(Some(scope))?;
        let Some(url) = server.address.mcp_url.clone() else {
            return server.run(serve_stdio(toolbox)).await;
        };
        let services = server.engine.services.clone();
        let _ = writeln!(
            io::stderr(),
            "Serving {} at {url}\nThe bearer token is in {token}.\nSandbox: {}.",
            root.display(),
            services.level
        );
        // Nobody but the operator can mend a failed setup, and the operator is here.
        let set_up_and_wait = async {
            services.runtime().await?;
            std::future::pending().await
        };
        server.run(set_up_and_wait).await
    }
}
