// The versions of the peers and of the workloads, and where they are installed.
import path from "node:path"
import { repository } from "../support/place.js"

export const PYTHON_PACKAGES = ["coding-tools-mcp==0.5.0"]
export const NPM_PACKAGES = [
  "@wonderwhy-er/desktop-commander@0.3.5",
  "@modelcontextprotocol/server-filesystem@2026.8.31",
]

export const WORKLOADS = {
  npm: { "@modelcontextprotocol/sdk": "1.32.3", prettier: "3.10.3", typescript: "5.9.3" },
  crates: { memchr: "=2.8.4", semver: "=1.0.28" },
  /** The wheel of toolz holds its test suite. */
  python: ["pytest==9.2.0", "toolz==1.2.0"],
}

export const workloadFolder = path.join(repository, "target/bench-workloads")
export const peerFolder = path.join(repository, "target/bench-peers")
export const venvProgram = (name) => path.join(peerFolder, "venv/bin", name)
