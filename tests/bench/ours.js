// notioncode on its three interfaces, with the default guards, sandbox and history.
import { randomUUID } from "node:crypto"
import { ALLOW_ALL, binary } from "../support/place.js"
import { Daemon as Address } from "../support/servers.js"
import { Client, succeeded } from "./client.js"
import { connectOnPort, launch, nextPort, TOKEN, whenUp } from "./launch.js"
import { Http, Pipe } from "./wire.js"

const SETTINGS = { ...ALLOW_ALL, OPENCODE_MCP_TOKEN: TOKEN }
/** Well within a lease. */
const RENEW_MS = 15_000

/**
 * Our tools, and the verbs that the peers have too. On the shared daemon, `ids` go round each call.
 */
class Tools {
  constructor(client, ids) {
    Object.assign(this, { client, ids })
  }

  attempt(name, input) {
    if (!this.ids) return this.client.attempt(name, input)
    return this.client.attempt(name, {
      ...this.ids,
      ...(name.startsWith("opencode_") ? input : { arguments: input }),
    })
  }

  async call(name, input) {
    const reply = succeeded(await this.attempt(name, input))
    if (reply.job_id && reply.status !== "completed")
      throw new Error(`not completed: ${reply.text}`)
    return reply
  }

  read = (file, lines) =>
    this.call("read", { filePath: file.path, offset: lines?.first, limit: lines?.count })
  edit = (file, oldString, newString) =>
    this.call("edit", { filePath: file.path, oldString, newString })
  write = (file, content) => this.call("write", { filePath: file.path, content })
  search = (folder, pattern) => this.call("grep", { path: folder.path, pattern })
  glob = (folder, name) => this.call("glob", { path: folder.path, pattern: `**/${name}` })
  shell = (command) => this.call("bash", { command })
}

export class Daemon {
  static async start(scope, place, env, program = binary) {
    const child = launch(scope, place, [program, "daemon", "--idle-exit", "never"], {
      ...SETTINGS,
      ...env,
    })
    await whenUp(child, () => Address.find(place)?.pid === child.pid)
    const { mcp_url, control_url } = Address.find(place)
    const wire = new Http(control_url, place.token("control-token"))
    return Object.assign(new Daemon(), {
      scope,
      child,
      wire,
      client: await Client.connect(new Http(mcp_url, TOKEN)),
    })
  }

  control(op, fields) {
    return this.wire.send({ op, ...fields })
  }

  async counts() {
    return (await this.control("status")).counts
  }

  async claim(root, env_id = randomUUID()) {
    const owner = new Owner(this, env_id)
    await this.control("claim", { ...owner.ids, root })
    // A lost lease shows in the next call.
    owner.renewal = setInterval(() => owner.events().catch(() => {}), RENEW_MS)
    this.scope.after(() => clearInterval(owner.renewal))
    return owner
  }
}

class Owner {
  #cursor = 0

  constructor(daemon, env_id) {
    Object.assign(this, { daemon, ids: { owner_id: randomUUID(), env_id } })
  }

  /** The tools of a new turn, with `end()`. */
  async begin(thread_id = randomUUID()) {
    const ids = { env_id: this.ids.env_id, thread_id, turn_id: randomUUID() }
    const send = (op) => this.daemon.control(op, { ...this.ids, ...ids })
    await send("begin")
    return Object.assign(new Tools(this.daemon.client, ids), { end: () => send("end") })
  }

  async events() {
    const { owner_id } = this.ids
    const batch = await this.daemon.control("events", {
      owner_id,
      cursor: this.#cursor,
      wait_seconds: 0,
    })
    this.#cursor = batch.cursor
    return batch.events
  }

  release() {
    clearInterval(this.renewal)
    return this.daemon.control("release", { owner_id: this.ids.owner_id })
  }
}

// A contender's `start` returns once the tools are listed, with the `child` and with `open()`,
// which gives the verbs.

export const stdio = {
  name: "notioncode, stdio",
  async start(scope, place, root, env, program = binary) {
    const child = launch(scope, place, [program, "serve", root], { ...SETTINGS, ...env })
    const client = await Client.connect(new Pipe(child))
    return { child, open: () => new Tools(client) }
  },
}

export const http = {
  name: "notioncode, HTTP",
  async start(scope, place, root, env) {
    const port = nextPort()
    const child = launch(scope, place, [binary, "serve", root, "--http", `--port=${port}`], {
      ...SETTINGS,
      ...env,
    })
    const client = await connectOnPort(child, port)
    return { child, open: () => new Tools(client) }
  },
}

export const shared = {
  name: "notioncode, daemon",
  async start(scope, place, root, env, program) {
    const daemon = await Daemon.start(scope, place, env, program)
    return { child: daemon.child, open: async () => (await daemon.claim(root)).begin() }
  },
}

export const OURS = [stdio, http, shared]
