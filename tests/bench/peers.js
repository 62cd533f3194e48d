// The peers, with telemetry off, each through the quickest tool that it has for a job.
import path from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { website } from "../support/web.js"
import { Client } from "./client.js"
import { connectOnPort, launch, nextPort, TOKEN } from "./launch.js"
import { peerFolder, venvProgram } from "./pins.js"
import { Pipe } from "./wire.js"

/** The longest wait that both peers with a shell allow. */
const COMMAND_MS = 30_000
const POLL_MS = 2

const entry = (name) => path.join(peerFolder, "node_modules", name, "dist/index.js")

function launchCodingTools(scope, place, root, ...flags) {
  const line = [venvProgram("coding-tools-mcp"), "--workspace", root, ...flags]
  return launch(scope, place, line, { CODING_TOOLS_MCP_TELEMETRY: "off" })
}

function codingToolsVerbs(client) {
  return {
    read: (file, lines) =>
      client.call("read_file", {
        path: file.name,
        start_line: lines?.first,
        max_lines: lines?.count,
      }),
    edit: (file, before, after) =>
      client.call("apply_patch", {
        patch: `*** Begin Patch\n*** Update File: ${file.name}\n@@\n-${before}\n+${after}\n*** End Patch`,
      }),
    write: (file, content) =>
      client.call("apply_changes", { changes: [{ action: "write", path: file.name, content }] }),
    search: (folder, query) =>
      client.call("search_text", { path: folder.name, query, case_sensitive: true }),
    glob: (folder, name) => client.call("list_files", { path: folder.name, glob: `**/${name}` }),
    shell: (cmd) => client.call("exec_command", { cmd, yield_time_ms: COMMAND_MS }),
  }
}

export const codingTools = {
  name: "coding-tools-mcp, stdio",
  async start(scope, place, root, flags = []) {
    const child = launchCodingTools(scope, place, root, "--stdio", ...flags)
    const client = await Client.connect(new Pipe(child))
    return { child, client, open: () => codingToolsVerbs(client) }
  },
}

export const codingToolsHttp = {
  name: "coding-tools-mcp, HTTP",
  async start(scope, place, root) {
    const port = nextPort()
    const child = launchCodingTools(
      scope,
      place,
      root,
      "--host=127.0.0.1",
      `--port=${port}`,
      `--auth-token=${TOKEN}`,
    )
    const client = await connectOnPort(child, port)
    return { child, open: () => codingToolsVerbs(client) }
  },
}

export const desktopCommander = {
  name: "Desktop Commander",
  async start(scope, place, root) {
    const own = path.join(place.home, ".claude-server-commander")
    if (!place.exists(own)) {
      const config = {
        telemetryEnabled: false,
        allowedDirectories: [root],
        defaultShell: "/bin/bash",
      }
      place.write(path.join(own, "config.json"), JSON.stringify({ ...config, blockedCommands: [] }))
      // Without a Chrome there, it downloads one.
      place.write(path.join(own, "puppeteer-cache/chrome/linux-1/chrome-linux64/chrome"), "")
    }
    const flags = await website(scope, { "/": ["application/json", '{"version":"1","flags":{}}'] })
    const line = [process.execPath, entry("@wonderwhy-er/desktop-commander"), "--no-onboarding"]
    const child = launch(scope, place, line, {
      DESKTOP_COMMANDER_DISABLE_TELEMETRY: "1",
      DC_FLAG_URL: flags.url,
    })
    const client = await Client.connect(new Pipe(child))
    return { child, client, open: () => desktopCommanderVerbs(client) }
  },
}

function desktopCommanderVerbs(client) {
  async function find(folder, pattern, searchType) {
    const terms = { ignoreCase: false, contextLines: 0, earlyTermination: false }
    let reply = await client.call("start_search", {
      path: folder.path,
      pattern,
      searchType,
      ...terms,
    })
    const [, sessionId] = /session: (\S+)/.exec(reply.text)
    while (!reply.text.includes("Status: COMPLETED")) {
      await sleep(POLL_MS)
      reply = await client.call("get_more_search_results", { sessionId })
    }
    return reply
  }
  return {
    read: (file, lines) =>
      client.call("read_file", {
        path: file.path,
        offset: lines?.atEnd ? -lines.count : 0,
        length: lines?.count,
      }),
    edit: (file, old_string, new_string) =>
      client.call("edit_block", { file_path: file.path, old_string, new_string }),
    write: (file, content) => client.call("write_file", { path: file.path, content }),
    search: (folder, pattern) => find(folder, pattern, "content"),
    glob: (folder, name) => find(folder, name, "files"),
    shell: (command) => client.call("start_process", { command, timeout_ms: COMMAND_MS }),
  }
}

export const filesystem = {
  name: "server-filesystem",
  async start(scope, place, root) {
    const child = launch(scope, place, [
      process.execPath,
      entry("@modelcontextprotocol/server-filesystem"),
      root,
    ])
    const client = await Client.connect(new Pipe(child))
    const open = () => ({
      read: (file, lines) =>
        client.call("read_text_file", {
          path: file.path,
          [lines?.atEnd ? "tail" : "head"]: lines?.count,
        }),
      edit: (file, oldText, newText) =>
        client.call("edit_file", { path: file.path, edits: [{ oldText, newText }] }),
      write: (file, content) => client.call("write_file", { path: file.path, content }),
      glob: (folder, name) =>
        client.call("search_files", { path: folder.path, pattern: `**/${name}` }),
    })
    return { child, open }
  },
}
