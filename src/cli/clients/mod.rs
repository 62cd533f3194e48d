//! The commands that get a client connected.

mod completions;
mod connect;
mod doctor;
mod oauth;
pub mod sign_ins;

#[derive(clap::Subcommand)]
pub enum Command {
    Connect(connect::Connect),
    Oauth(oauth::Oauth),
    Doctor(doctor::Doctor),
    Completions(completions::Completions),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Connect(command) => command.run().await,
            Self::Oauth(command) => command.run(),
            Self::Doctor(command) => command.run().await,
            Self::Completions(command) => command.run(),
        }
    }
}
