// Chat clients get lean text in pages that fit them, and programs get the structured job.
import assert from "node:assert/strict"
import test from "node:test"
import { Client } from "@modelcontextprotocol/client"
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio"
import { ALLOW_ALL, binary, Place, UNTIL_GO } from "../support/place.js"
import { Caller, connectHttp, serve } from "../support/servers.js"
import { App, OAUTH } from "./support.js"

const CHAT_CLIENTS = [
  "Notion",
  "Notion-MCP-Client/1.0",
  "openai-mcp",
  "ChatGPT",
  "claude-ai",
  "Anthropic/ClaudeAI",
  "claude-code",
  "Claude Code (work)",
  "codex-mcp-client",
  "gemini-cli-mcp-client",
  "cursor-vscode",
  "Visual Studio Code - Insiders",
  "opencode",
]
const PROGRAMS = ["notioncode-tests", "notion-sync", "claude-usage-report", "mcp", "node", "語", ""]
const READ = { name: "read", arguments: { filePath: "a.txt" } }
const PNG = Buffer.from(
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==",
  "base64",
)

const isText = (result) => result.structuredContent === undefined

/** A lone call, with no `initialize` before it. */
async function post({ url, place }, { headers, _meta }) {
  const response = await fetch(url, {
    method: "POST",
    headers: {
      authorization: `Bearer ${place.token()}`,
      "content-type": "application/json",
      ...headers,
    },
    body: JSON.stringify({
      jsonrpc: "2.0",
      id: 1,
      method: "tools/call",
      params: { ...READ, _meta },
    }),
  })
  return (await response.json()).result
}

test("a process's output that does not fit the page stays unread", async (t) => {
  const server = await serve(t, { transport: "http", env: ALLOW_ALL })
  const IO = "opencode_process_io"
  const numbers = Array.from({ length: 6501 }, (_, index) => String(100000 + index))
  for (const [name, inBatch, end] of [
    ["codex-mcp-client", false, "sleep 600"],
    ["opencode", false, "exit"],
    ["codex-mcp-client", true, "sleep 600"],
  ]) {
    const chat = new Caller(await connectHttp(server.place, server.url, { name }))
    const command = `read x; seq 100000 106500; ${end}`
    const [process_id] = /proc_\w+/.exec(
      (await chat.call("opencode_process_start", { command })).text,
    )
    const input = { process_id, input: "\n", until: "106500" }
    const long = { tool: "bash", arguments: { command: "seq -f %gx 20000" } }
    const calls = [{ tool: IO, arguments: input }, long]
    let { text } = await (inBatch ? chat.call("opencode_batch", { calls }) : chat.call(IO, input))
    const pages = [text]
    while (text.includes("more bytes did not fit")) {
      text = (await chat.call(IO, { process_id })).text
      pages.push(text)
    }
    assert.ok(pages.length > 1)
    assert.deepEqual(pages.join("\n").match(/^\d{6}$/gm), numbers, name)
  }

  // A match that was left unread does not answer the next input.
  const chat = new Caller(await connectHttp(server.place, server.url, { name: "opencode" }))
  const command = "seq 5000; echo passed; cat >/dev/null"
  const { text } = await chat.call("opencode_process_start", { command, until: "passed" })
  const again = { process_id: /proc_\w+/.exec(text)[0], input: "\n", until: "passed" }
  assert.match((await chat.call(IO, { ...again, wait_seconds: 0 })).text, /wait timed out/)
})

test("replies over HTTP", async (t) => {
  const long = Array.from({ length: 4500 }, (_, index) => `"${index + 1}" é ${"x".repeat(30)}\n`)
  const files = {
    "a.txt": "one\n</content>\n",
    "src/b.txt": "one\n",
    "dot.png": PNG,
    "long.txt": long.join(""),
    "short.txt": long.map((_, index) => `"${index + 1}"\n`).join(""),
    "deep/long.txt": long.join(""),
    "deep/AGENTS.md": "Indent with tabs.\n",
  }
  const permissions = JSON.stringify({ bash: { "*": "allow", "touch asked": "ask" } })
  const env = { OPENCODE_MCP_PERMISSIONS: permissions }
  const server = await serve(t, { transport: "http", files, env })
  const { place, url } = server
  const as = async (name, options) =>
    new Caller(await connectHttp(place, url, { name, ...options }))
  const claude = await as("claude-code")

  await t.test("the name given in initialize holds for later calls", async () => {
    for (const name of [...CHAT_CLIENTS, ...PROGRAMS]) {
      const { client } = await as(name)
      assert.equal(isText(await client.callTool(READ)), CHAT_CLIENTS.includes(name), name)
    }
    const { client } = await as("opencode", { capabilities: { elicitation: {} } })
    assert.ok(isText(await client.callTool(READ)))
  })

  await t.test("a call with no session is known by its User-Agent or its _meta", async () => {
    for (const agent of ["Claude-User", "openai-mcp/1.0.0", "Cursor/2.1.0 (linux x64)"]) {
      assert.ok(isText(await post(server, { headers: { "user-agent": agent } })), agent)
    }
    assert.ok(isText(await post(server, { _meta: { "openai/session": "1" } })))
    assert.ok(!isText(await post(server, { headers: { "user-agent": "curl/8.14.1" } })))
  })

  await t.test("text leaves out what the model knows", async () => {
    const text = async (name, input) => (await claude.call(name, input)).text
    assert.equal(
      await text("read", READ.arguments),
      "1: one\n2: </content>\n\n(End of file - total 2 lines)",
    )
    assert.equal(await text("read", { filePath: "src" }), "b.txt\n\n(1 entries)")
    assert.equal(await text("glob", { pattern: "**/b.txt" }), "src/b.txt")
    assert.match(await text("grep", { pattern: "one", path: "src" }), /^src\/b\.txt:\n {2}Line 1/m)
    assert.equal(await text("bash", { command: "echo no; exit 3" }), "no\nExit status 3.")
    const { content } = await claude.call("read", { filePath: "dot.png" })
    assert.deepEqual([content[1].type, content[1].data], ["image", PNG.toString("base64")])
  })

  await t.test("text alone is enough to answer a request and to find a job", async () => {
    const pending = async () => (await claude.call("opencode_permissions_pending")).text
    assert.equal(await pending(), "No request is waiting.")
    const { text } = await claude.call("bash", { command: "touch asked" })
    const [, job_id, permission_id] = /job_id (job_\w{13}), permission_id (per_\w{13})\.$/.exec(
      text,
    )
    assert.equal(await pending(), text)
    await claude.call("opencode_permission_reply", { job_id, permission_id, reply: "once" })
    assert.ok(place.exists("asked"))
    const list = await claude.call("opencode_job_list")
    assert.equal(list.text.split("\n").at(-1), `${job_id} bash completed, exit 0: touch asked`)
  })

  await t.test("a program finds the next step in `next`", async () => {
    const job = await server.asks("bash", { command: "touch asked" }, "bash")
    assert.equal(job.next, job.text.split("\n").at(-1))
    assert.match(job.next, /opencode_permission_reply/)
    assert.equal((await server.reply(job)).next, undefined)
  })

  for (const [name, filePath, bytes, lines] of [
    ["codex-mcp-client", "long.txt", 40000, Infinity],
    ["gemini-cli-mcp-client", "long.txt", 40000, Infinity],
    ["opencode", "short.txt", 51200, 2000],
    ["claude-code", "long.txt", 65536, Infinity],
  ]) {
    await t.test(`${name} pages through a file with no gap`, async () => {
      const caller = await as(name)
      const seen = []
      for (let offset = 1; offset;) {
        const { text } = await caller.call("read", { filePath, offset })
        assert.ok(Buffer.byteLength(JSON.stringify(text)) <= bytes)
        assert.ok(text.split("\n").length <= lines)
        seen.push(...text.matchAll(/^\d+: (.*)$/gm).map(([, line]) => `${line}\n`))
        offset = Number(/offset=(\d+)/.exec(text)?.[1])
      }
      assert.equal(seen.join(""), files[filePath])
      const { text } = await caller.call("bash", { command: `cat ${filePath}; exit 3` })
      assert.ok(Buffer.byteLength(text) <= bytes && text.split("\n").length <= lines)
      assert.match(text, /Full output saved to: .*"4500".*Exit status 3\.$/s)
    })
  }

  await t.test("what is cut from a command's output for a client can be read", async () => {
    const gemini = await as("gemini-cli")
    const { text } = await gemini.call("bash", { command: "head -n 1000 long.txt" })
    const [, filePath] = /cut to fit the reply\. All of it is in (.*)\]/.exec(text)
    assert.equal(place.read(filePath), long.slice(0, 1000).join(""))
    assert.match((await gemini.call("read", { filePath, offset: 20 })).text, /^20: "20"/)
  })

  await t.test("a page that is cut keeps its folder's instructions", async () => {
    const { text } = await (await as("codex")).call("read", { filePath: "deep/long.txt" })
    assert.match(text, /Cut to fit the reply\. Use offset=\d+.*Indent with tabs/s)
  })
})

test("a client is known on stdio in both kinds of revision", async (t) => {
  const place = new Place(t, { files: { "a.txt": "one\n" } })
  for (const [mode, name, replies, wanted] of [
    ["legacy", "codex-mcp-client", undefined, true],
    ["auto", "claude-code", undefined, true],
    ["auto", "claude-code", "structured", false],
    ["legacy", "script", "TEXT", true],
  ]) {
    const env = { ...place.env, OPENCODE_MCP_REPLIES: replies }
    const client = new Client({ name, version: "0" }, { versionNegotiation: { mode } })
    const args = ["serve", place.root]
    await client.connect(new StdioClientTransport({ command: binary, args, env }))
    place.defer(() => client.close())
    assert.equal(isText(await client.callTool(READ)), wanted, `${name} ${replies}`)
    assert.equal(isText(await client.callTool({ name: "nothing", arguments: {} })), wanted)
  }
})

test("a command that is stopped is not said to be aborted by the user", async (t) => {
  const env = {
    ...ALLOW_ALL,
    OPENCODE_MCP_JOB_TIMEOUT_SECONDS: "5",
    OPENCODE_MCP_WAIT_MAX_SECONDS: "0",
  }
  const server = await serve(t, { env, files: { ".vscode/tasks.json": "{}" } })
  const start = (command) => server.call("bash", { command })
  const held = await start("echo begun; echo x > .vscode/tasks.json")
  const late = await start(`echo begun; ${UNTIL_GO}`)
  const cancelled = await start(`echo $$ > pid; ${UNTIL_GO}`)
  await server.place.pid("pid")
  await server.call("opencode_job_cancel", { job_id: cancelled.job_id })
  for (const [job, words] of [
    [held, /^begun\n.*Nobody answered/s],
    [late, /^begun\nThe job timed out/],
    [cancelled, /^\(no output\)\nThe job was cancelled/],
  ]) {
    const { text } = await server.settled(job)
    assert.match(text, words)
    assert.doesNotMatch(text, /abort|shell_metadata/)
  }
})

test("an OAuth client is known by the name that it registered", async (t) => {
  const server = await serve(t, { transport: "http", env: OAUTH, files: { "a.txt": "one\n" } })
  const app = await App.register(server, { client_name: "ChatGPT" })
  const headers = { authorization: `Bearer ${(await app.signIn()).access_token}` }
  assert.ok(isText(await post(server, { headers })))
})
