//! A server that is a child of `doctor`, and as much of an MCP client as a trial needs.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::config::VERSION;

/// A server that is stuck on the project's file system cannot end by itself.
const TIME_TO_END: Duration = Duration::from_secs(20);

pub struct TrialServer {
    child: Child,
    requests: ChildStdin,
    replies: Lines<BufReader<ChildStdout>>,
    last_id: u64,
}

impl TrialServer {
    pub fn start(command: &mut Command) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().context("cannot start a server")?;
        let requests = child.stdin.take().expect("it is piped");
        let replies = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        Ok(Self { child, requests, replies, last_id: 0 })
    }

    pub async fn greet(&mut self) -> Result<()> {
        let client = json!({"name": "notioncode-doctor", "version": VERSION});
        let hello =
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
        self.request("initialize", hello).await?;
        self.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await
    }

    /// The text of a call that must complete.
    pub async fn call(&mut self, tool: &str, input: Value) -> Result<String> {
        let mut call = json!({"name": tool, "arguments": input});
        loop {
            let reply = self.request("tools/call", call).await?;
            let text = reply["content"][0]["text"].as_str().unwrap_or_default();
            let job = &reply["structuredContent"];
            match job["status"].as_str() {
                Some("completed") => return Ok(text.to_owned()),
                Some("running") => {}
                _ => bail!("`{tool}` did not complete: {text}"),
            }
            let wait = json!({"job_id": job["job_id"], "wait_seconds": 5});
            call = json!({"name": "opencode_job_result", "arguments": wait});
        }
    }

    /// Waits for it to clear up. Returns the last line that it logged, in brackets, or nothing.
    pub async fn stop(self) -> String {
        drop(self.requests);
        let ended = tokio::time::timeout(TIME_TO_END, self.child.wait_with_output()).await;
        let Ok(Ok(output)) = ended else { return String::new() };
        let log = String::from_utf8_lossy(&output.stderr);
        log.lines().last().map(|line| format!(" ({line})")).unwrap_or_default()
    }

    async fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        self.last_id += 1;
        let id = self.last_id;
        self.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})).await?;
        loop {
            let line = self.replies.next_line().await?.context("the server ended")?;
            let mut message: Value = serde_json::from_str(&line)?;
            if let Some(refusal) = message["error"]["message"].as_str() {
                bail!("the server refused `{method}`: {refusal}");
            }
            if message["id"] == id {
                return Ok(message["result"].take());
            }
        }
    }

    async fn send(&mut self, message: Value) -> Result<()> {
        let line = format!("{message}\n");
        self.requests.write_all(line.as_bytes()).await.context("the server ended")
    }
}
