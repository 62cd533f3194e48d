// Real servers, reached through the official MCP client.
import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"
import { Client } from "@modelcontextprotocol/sdk/client/index.js"
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js"
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js"
import { binary, descendants, eventually, Place } from "./place.js"

export const TRANSPORTS = ["stdio", "http"]

/** Calls tools. On the shared daemon it puts each call in its envelope. */
export class Caller {
  constructor(client, scope) {
    this.client = client
    this.scope = scope
  }

  /** The structured result, with `text`, `isError` and `content` beside its fields. */
  async call(name, input = {}, options = undefined) {
    const wrap = this.scope && !name.startsWith("opencode_")
    const request = { name, arguments: { ...this.scope, ...(wrap ? { arguments: input } : input) } }
    const { structuredContent, content, isError } = await this.client.callTool(
      request,
      undefined,
      options,
    )
    return { ...structuredContent, text: content[0].text, isError, content }
  }

  /** A call that must complete. */
  async ok(name, input) {
    const job = await this.call(name, input)
    assert.equal(job.status, "completed", job.text)
    return job
  }

  /** A call that must be refused or fail, in words that match. */
  async fails(name, input, words) {
    const job = await this.call(name, input)
    assert.equal(job.isError, true, job.text)
    assert.match(job.text, words)
    return job
  }

  /** A call that must stop for this permission. */
  async asks(name, input, permission) {
    const job = await this.call(name, input)
    assert.equal(job.permission?.permission, permission, job.text)
    return job
  }

  reply(job, reply = "once") {
    return this.call("opencode_permission_reply", {
      job_id: job.job_id,
      permission_id: job.permission.id,
      reply,
    })
  }

  /** Polls a job until it is over. */
  settled({ job_id }) {
    return eventually(`${job_id} to end`, async () => {
      const job = await this.call("opencode_job_result", { job_id, wait_seconds: 5 })
      return (job.isError || job.status === "completed") && job
    })
  }

  /** The output of a command that must exit 0. */
  async sh(command) {
    const job = await this.ok("bash", { command })
    assert.equal(job.result.metadata.exit, 0, job.text)
    return job.result.output
  }
}

export function patch(...lines) {
  return { patchText: ["*** Begin Patch", ...lines, "*** End Patch"].join("\n") }
}

async function connect(place, transport, capabilities = {}, name = "notioncode-tests") {
  const client = new Client({ name, version: "0" }, { capabilities })
  await client.connect(transport)
  place.defer(() => client.close())
  return client
}

export function connectHttp(
  place,
  url,
  { token = place.env.OPENCODE_MCP_TOKEN ?? place.token(), capabilities, name } = {},
) {
  const requestInit = { headers: { authorization: `Bearer ${token}` } }
  return connect(
    place,
    new StreamableHTTPClientTransport(new URL(url), { requestInit }),
    capabilities,
    name,
  )
}

async function whenReady(child, what, check) {
  return eventually(what, () => {
    assert.equal(child.exitCode, null, child.output.stderr)
    return check()
  })
}

/**
 * A standalone server: a `Caller` with `place`, `pid`, `workerPid()` and, over HTTP, `url` and
 * `child`. `launch` wraps the command line, to run it as another user or in a namespace.
 */
export async function serve(
  test,
  { transport = "stdio", place, root, capabilities, launch = (line) => line, ...options } = {},
) {
  const here = place ?? new Place(test, options)
  const env = { ...here.env, ...options.env }
  const [program, ...args] = launch([binary, "serve", root ?? here.root])
  let server
  if (transport === "stdio") {
    const defined = Object.fromEntries(
      Object.entries(env).filter(([, value]) => value !== undefined),
    )
    const pipe = new StdioClientTransport({ command: program, args, env: defined, cwd: here.root })
    server = Object.assign(new Caller(await connect(here, pipe, capabilities)), { pid: pipe.pid })
  } else {
    const child = here.start([...args, "--http"], { env, program })
    const url = await whenReady(
      child,
      "the server's URL",
      () => /http:\S+\/mcp/.exec(child.output.stderr)?.[0],
    )
    const client = await connectHttp(here, url, { token: env.OPENCODE_MCP_TOKEN, capabilities })
    server = Object.assign(new Caller(client), { pid: child.pid, child, url })
  }
  return Object.assign(server, { place: here, workerPid: () => workerBelow(server.pid) })
}

export function workerBelow(pid) {
  return eventually("a worker", () => descendants(pid).find(({ name }) => name === "bun")?.pid)
}

/** The shared daemon of a place, as `daemon.json` describes it. */
export class Daemon {
  #client
  #count = 0

  static async start(test, { place, args = ["--idle-exit", "never"], ...options } = {}) {
    const here = place ?? new Place(test, options)
    const child = here.start(["daemon", ...args], { env: options.env })
    await whenReady(child, "daemon.json", () => Daemon.find(here)?.pid === child.pid)
    return Object.assign(Daemon.find(here), { child })
  }

  /** For a daemon that something else started. */
  static find(place) {
    const file = path.join(place.state, "daemon.json")
    return fs.existsSync(file)
      ? Object.assign(new Daemon(), { place }, JSON.parse(fs.readFileSync(file)))
      : undefined
  }

  /** The answer's fields, and its HTTP `code`. */
  async control(op, fields = {}, options = {}) {
    const headers = { authorization: `Bearer ${this.place.token("control-token")}` }
    const body = JSON.stringify({ op, ...fields })
    const response = await fetch(this.control_url, { method: "POST", headers, body, ...options })
    return { code: response.status, ...(await response.json()) }
  }

  async must(op, fields) {
    const answer = await this.control(op, fields)
    assert.equal(answer.code, 200, answer.error)
    return answer
  }

  client() {
    this.#client ??= connectHttp(this.place, this.mcp_url)
    return this.#client
  }

  /** Returns `{owner_id, env_id}`. */
  async claim({
    root = this.place.root,
    permissions = { edit: "allow", bash: "allow" },
    ...fields
  } = {}) {
    const { owner_id = `owner${++this.#count}`, env_id = `env-${path.basename(root)}` } = fields
    await this.must("claim", { ...fields, owner_id, env_id, root, permissions })
    return { owner_id, env_id }
  }

  /** Returns a `Caller` in the new turn, with `end()`. */
  async begin(
    { owner_id, env_id },
    thread_id = `thread${++this.#count}`,
    turn_id = `turn${++this.#count}`,
  ) {
    const scope = { env_id, thread_id, turn_id }
    await this.must("begin", { owner_id, ...scope })
    return Object.assign(new Caller(await this.client(), scope), {
      end: () => this.must("end", { owner_id, ...scope }),
    })
  }

  /** A thread's entry in the status. */
  async thread({ scope }) {
    const { projects } = await this.must("status")
    return projects
      .find(({ env_id }) => env_id === scope.env_id)
      ?.threads.find(({ thread_id }) => thread_id === scope.thread_id)
  }
}
