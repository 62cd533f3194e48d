// What the fakes of Notion's two APIs share: a loopback server, strictness, scripted faults and an
// MCP client.
import { once } from "node:events"
import { createServer } from "node:http"
import { setImmediate } from "node:timers/promises"
import { Client } from "@modelcontextprotocol/sdk/client/index.js"
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js"

/** An error reply that a correct client can meet. */
export class Refusal extends Error {
  constructor(status, code, message) {
    super(message)
    Object.assign(this, { status, code })
  }
}

/** A request that breaks the protocol. It gets HTTP 400, and `close` throws. */
class Violation extends Refusal {}

export function demand(condition, rule) {
  if (!condition) throw new Violation(400, "validation_error", rule)
}

export class Fake {
  /** Requests by call name. */
  counts = {}
  violations = []
  /**
   * Each message taken: `{text, conversation, attachments, results, stopped}`, and `model` and
   * `effort` on the web API.
   */
  turns = []
  #scripts = []
  #faults = []
  #gates = new Map()
  #seed = 1
  #server = createServer((request, response) => this.#serve(request, response))

  async start() {
    await once(this.#server.listen(0, "127.0.0.1"), "listening")
    this.origin = `http://127.0.0.1:${this.#server.address().port}`
    return this
  }

  /** Throws if any request broke the protocol. */
  close() {
    this.#server.close()
    this.#server.closeAllConnections()
    if (this.violations.length > 0)
      throw new Error(`Protocol violations:\n${this.violations.join("\n")}`)
  }

  /**
   * Queues a turn. A message takes the first script whose `when` it contains, or which has no
   * `when`. `steps` holds `{text}` (a string, or fragments), `{tool, arguments}` (the prompt's
   * scope is added), `{wait: gate}`, `{cut: true}` (drops the connection; the turn goes on), and
   * the steps that each fake describes.
   */
  script(script) {
    this.#scripts.push(script)
  }

  /**
   * Answers the next such call with `{status, body?, headers?}`. With `accepted`, the call also
   * takes effect.
   */
  fail(call, fault) {
    this.#faults.push({ call, ...fault })
  }

  /** Lets turns pass `{wait: name}`. */
  open(name) {
    this.gate(name).open()
  }

  gate(name) {
    if (!this.#gates.has(name)) {
      const gate = {}
      gate.opened = new Promise((resolve) => Object.assign(gate, { open: resolve }))
      this.#gates.set(name, gate)
    }
    return this.#gates.get(name)
  }

  takeScript(text) {
    const index = this.#scripts.findIndex(({ when }) => text.includes(when ?? ""))
    demand(index >= 0, `no turn is scripted for: ${text.slice(0, 200)}`)
    return this.#scripts.splice(index, 1)[0]
  }

  /** Runs a turn apart from its request, as Notion does. */
  detach(turn) {
    turn.catch((error) => this.violations.push(`a turn failed: ${error.stack}`))
  }

  /** Writes in pieces of seeded sizes, which may end inside a character. */
  async trickle(response, text) {
    for (
      let rest = Buffer.from(text);
      rest.length > 0 && !response.destroyed && !response.writableEnded;
    ) {
      this.#seed = (this.#seed * 48271) % 2147483647
      const size = 1 + (this.#seed % Math.max(64, text.length))
      response.write(rest.subarray(0, size))
      rest = rest.subarray(size)
      await setImmediate()
    }
  }

  /** Breaks the connection once what was written has left. */
  async cut(response) {
    if (response.socket) await new Promise((resolve) => response.socket.end(resolve))
    response.destroy()
  }

  async #serve(request, response) {
    const call = this.callName(request)
    this.counts[call] = (this.counts[call] ?? 0) + 1
    try {
      const bytes = Buffer.concat(await request.toArray())
      demand(
        !/mozilla|chrome|safari/i.test(request.headers["user-agent"] ?? "mozilla"),
        "a client names itself honestly",
      )
      const index = this.#faults.findIndex((fault) => fault.call === call)
      if (index >= 0) {
        const [{ status, headers, body = {}, accepted }] = this.#faults.splice(index, 1)
        response
          .writeHead(status, headers)
          .end(typeof body === "string" ? body : JSON.stringify(body))
        if (!accepted) return
      }
      const type = request.headers["content-type"] ?? ""
      let body = {}
      if (type.startsWith("multipart/"))
        body = await new Response(bytes, { headers: { "content-type": type } }).formData()
      else if (request.method === "POST") {
        demand(type === "application/json", "a body is JSON")
        body = JSON.parse(bytes)
      }
      const reply = await this.handle(call, body, request, response)
      if (reply !== undefined) send(response, 200, reply)
    } catch (error) {
      if (error.code === "ECONNRESET") return
      if (error instanceof Violation || !(error instanceof Refusal))
        this.violations.push(`${call}: ${error.message}`)
      send(response, error.status ?? 400, this.errorBody(error))
    }
  }
}

function send(response, status, body) {
  if (!response.headersSent)
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body))
}

/** Runs `use` with the official client, connected to `{url, headers}` on loopback. */
export async function withMcp({ url, headers }, use) {
  demand(new URL(url).hostname === "127.0.0.1", "the fake calls only servers on loopback")
  const client = new Client({ name: "fake-notion", version: "1.0.0" })
  try {
    await client.connect(
      new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }),
    )
    return await use(client)
  } finally {
    await client.close()
  }
}

/**
 * Calls a tool as a model would, copying the scope from its prompt. `arguments` may be a function
 * of earlier results.
 */
export async function callTool(server, turn, step) {
  const scope = Object.fromEntries(
    [...turn.text.matchAll(/^((?:env|thread|turn)_id): (\S+)$/gm)].map((line) => line.slice(1)),
  )
  const own =
    typeof step.arguments === "function" ? step.arguments(turn.results) : (step.arguments ?? {})
  const isFlat = step.tool.startsWith("opencode_") || !scope.turn_id
  const call = {
    name: step.tool,
    arguments: isFlat ? { ...scope, ...own } : { ...scope, arguments: own },
  }
  const result = await withMcp(server, (client) =>
    client.callTool(call, undefined, { timeout: 60_000 }),
  ).catch((error) => ({
    isError: true,
    content: [{ type: "text", text: error.message }],
  }))
  turn.results.push(result)
  return result
}
