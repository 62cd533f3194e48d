// A user who has logged in to a fake Notion and set a public URL, and the daemon's chat as the
// plugin calls it.
import assert from "node:assert/strict"
import { createInterface } from "node:readline"
import { Readable } from "node:stream"
import { freePort } from "../clients/support.js"
import { FakeWeb } from "../notion/fake-web.js"
import { binary, gone, isAlive, Place } from "../support/place.js"
import { Daemon } from "../support/servers.js"

/**
 * Returns `{place, notion, run}`. `run` must succeed, and gives its output. The public URL is the
 * daemon's own.
 */
export async function setUp(
  test,
  { notion = new FakeWeb(), login = true, program = binary, env, files } = {},
) {
  await notion.start()
  const port = await freePort()
  const ours = { OPENCODE_MCP_PORT: port, OPENCODE_NOTION_MCP_URL: `http://127.0.0.1:${port}/mcp` }
  const place = new Place(test, { files, env: { ...ours, NOTION_API_BASE: notion.base, ...env } })
  place.defer(() => notion.close())
  place.defer(() => stopDaemon(place))
  const run = async (args, options) => {
    const { code, stdout, stderr } = await place.run(args, { program, ...options })
    assert.equal(code, 0, stderr)
    return stdout
  }
  if (login) await run(["login"], { input: notion.token })
  return { place, notion, run }
}

export async function stopDaemon(place, signal = "SIGTERM") {
  const pid = Daemon.find(place)?.pid
  if (!pid || !isAlive(pid)) return
  process.kill(pid, signal)
  await gone(pid)
}

/** Gives a function that tells which requests Notion has had since. */
export function counting(notion) {
  const before = { ...notion.counts }
  const added = () =>
    Object.entries(notion.counts).map(([call, count]) => [call, count - (before[call] ?? 0)])
  return () => Object.fromEntries(added().filter(([, count]) => count > 0))
}

let count = 0

/** What the plugin does, without OpenCode. */
export class Owner {
  static async start({ place, run }, options) {
    const attachment = JSON.parse(
      await run(["plugin", "start", `owner${++count}`, place.root], options),
    )
    return Object.assign(new Owner(), attachment)
  }

  post(op, fields, signal) {
    const body = JSON.stringify({ op, ...this.common, ...fields })
    return fetch(this.control_url, {
      method: "POST",
      headers: { authorization: `Bearer ${this.token}` },
      body,
      signal,
    })
  }

  /** Gives the turn's stream parts as they come. */
  async *stream(session_id, text, { message_id = `message${++count}`, signal, ...fields } = {}) {
    const messages = [{ id: message_id, parts: [{ type: "text", text }] }]
    const request = { session_id, message_id, agent: "notion", model: "chat", messages, ...fields }
    const response = await this.post("chat_turn", request, signal)
    if (!response.ok) assert.fail(await response.text())
    for await (const line of createInterface({ input: Readable.fromWeb(response.body) }))
      yield JSON.parse(line)
  }

  /** A whole turn: `{parts, text, last}`. */
  async say(...input) {
    const parts = []
    for await (const part of this.stream(...input)) parts.push(part)
    const text = parts
      .map((part) => (part.type === "text-end" ? "\n" : (part.delta ?? "")))
      .join("")
    return { parts, text: text.trim(), last: parts.at(-1) }
  }
}
