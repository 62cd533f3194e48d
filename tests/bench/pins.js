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

/**
 * The projects of `tasks`. A package from npm lacks its authors' own test set-up, so it is given a
 * `test` script and the `tools` and `files` for that.
 */
export const PROJECTS = {
  toolz: { version: "1.2.0", isPython: true, tools: ["pytest==9.2.0"] },
  immer: {
    version: "11.2.26",
    tools: ["typescript@7.1.2"],
    files: { "src/types/process.d.ts": "declare const process: {env: {NODE_ENV?: string}}\n" },
    test:
      "tsc --lib es2020,dom --module node20 --outDir build src/immer.ts src/types/*.d.ts" +
      " && node --test",
  },
  minimist: { version: "1.2.8", tools: ["tape@5.12.0"], test: "tape 'test/*.js'" },
  "http-server": { version: "14.1.1", tools: [] },
}

export const projectFolder = path.join(repository, "target/bench-projects")
export const crateFolder = path.join(repository, "target/bench-crates")
export const baselineRuntime = path.join(repository, "target/baseline-runtime")
export const workloadFolder = path.join(repository, "target/bench-workloads")
export const peerFolder = path.join(repository, "target/bench-peers")
export const venvProgram = (name) => path.join(peerFolder, "venv/bin", name)
