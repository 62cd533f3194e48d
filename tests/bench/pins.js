// The versions of the peers, and where they are installed.
import path from "node:path"
import { repository } from "../support/place.js"

export const PYTHON_PACKAGES = ["coding-tools-mcp==0.5.0"]
export const NPM_PACKAGES = [
  "@wonderwhy-er/desktop-commander@0.3.5",
  "@modelcontextprotocol/server-filesystem@2026.8.31",
]

export const peerFolder = path.join(repository, "target/bench-peers")
export const peerNode = process.env.NOTIONCODE_BENCH_NODE ?? process.execPath
export const venvProgram = (name) => path.join(peerFolder, "venv/bin", name)
