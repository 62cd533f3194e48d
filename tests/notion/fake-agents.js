// A strict fake of Notion's Agents API.
//
// A script's further steps are `{thinking}`, `{timeout: true}` (ends the stream; the turn goes on),
// `{usage}`, and `{status, ...}` (ends the turn with these fields).
import { randomUUID } from "node:crypto"
import { callTool, demand, Fake, Refusal } from "./fake.js"

export const ACCESS_TOKEN = "ntn_fakeaccesstoken"
const isRunning = ({ status }) => ["queued", "in_progress"].includes(status)
const now = () => new Date().toISOString()

export class FakeAgents extends Fake {
  token = ACCESS_TOKEN
  /** A connection's token cannot reach the personal agent. */
  isPersonalToken = true
  /** `{name, url, headers, settings?}`: the server that the user added by hand. */
  server
  /** Whether a resumed stream repeats the event that it resumes from. */
  inclusiveReplay = true
  /** Small, so that clients must turn pages. */
  pageSize = 2
  #sessions = new Map()
  #uploads = new Map()

  get base() {
    return `${this.origin}/v1`
  }

  /** The environment that points notioncode at this fake. */
  get env() {
    return { NOTION_API_BASE: this.base, NOTION_TOKEN_V2: this.token }
  }

  /** What Notion remembers, as JSON. */
  saved() {
    return [...this.#sessions.values()].map(({ record, events }) => ({ record, events }))
  }

  restore(saved) {
    for (const { record, events } of saved)
      this.#sessions.set(record.id, {
        record,
        events,
        streams: new Set(),
        queue: Promise.resolve(),
      })
  }

  callName = ({ method, url }) =>
    `${method} ${url.replace("/v1", "").replace(/[0-9a-f-]{36}/, "{id}")}`
  errorBody = ({ status, code, message }) => ({ object: "error", status, code, message })

  handle(call, body, { url, headers }, response) {
    if (headers.authorization !== `Bearer ${this.token}`)
      throw new Refusal(401, "unauthorized", "API token is invalid.")
    demand(
      headers["notion-version"] === "2026-03-11" && !headers.cookie,
      "the version is sent, and no cookie",
    )
    demand(Object.hasOwn(this.#calls, call), "the route exists")
    const stream = headers.accept === "text/event-stream" ? response : undefined
    return this.#calls[call](body, url.split("/")[3], stream)
  }

  #calls = {
    "GET /users/me": () => ({ object: "user", id: randomUUID(), name: "Test User" }),
    "GET /agents/notion_ai": () => {
      this.#reachAgent()
      const account = this.server && {
        type: "mcp_server",
        server_host: new URL(this.server.url).host,
      }
      const connections = account
        ? [{ type: "custom_mcp_server", name: this.server.name, account, ...this.server.settings }]
        : []
      return {
        object: "agent",
        id: "notion_ai",
        agent_type: "notion_ai",
        status: "active",
        connections,
      }
    },
    "POST /sessions": (body, _, stream) =>
      "continue_from" in body ? this.#resume(body, stream) : this.#send(body, stream),
    "GET /sessions/{id}": (_, id) => this.#session(id).record,
    "POST /sessions/query": (query) =>
      this.#page(
        "session",
        [...this.#sessions.values()].map(({ record }) => record).reverse(),
        query,
      ),
    "POST /sessions/{id}/events/query": ({ filter, sorts, ...query }, id) => {
      demand(
        !filter || filter.event_type?.equals || Number.isInteger(filter.number?.greater_than),
        "the filter is known",
      )
      const matches = (event) =>
        !filter ||
        event.type === filter.event_type?.equals ||
        event.sequence > filter.number?.greater_than
      const events = this.#session(id)
        .events.filter(matches)
        .map(({ usage: _, ...event }) => event)
      return this.#page(
        "session_event",
        sorts?.[0].direction === "descending" ? events.reverse() : events,
        query,
      )
    },
    "POST /sessions/{id}/cancel": async ({ event_id }, id) => {
      const session = this.#session(id)
      const current = session.events.slice(
        session.events.findLastIndex(({ type }) => type === "user.message"),
      )
      if (
        isRunning(session.record) &&
        (!event_id || current.some((event) => event.id === event_id))
      ) {
        session.turn.stopped = true
        await this.#finish(session, { status: "canceled" })
      }
      return session.record
    },
    "POST /file_uploads": ({ filename, content_type }) => {
      demand(filename && content_type, "an upload has a name and a type")
      const id = randomUUID()
      this.#uploads.set(id, undefined)
      return { object: "file_upload", id, status: "pending" }
    },
    "POST /file_uploads/{id}/send": async (form, id) => {
      demand(this.#uploads.has(id), "an upload is created first")
      this.#uploads.set(id, await form.get("file").text())
      return { object: "file_upload", id, status: "uploaded" }
    },
  }

  #reachAgent() {
    if (!this.isPersonalToken)
      throw new Refusal(404, "object_not_found", "Could not find the agent.")
  }

  #session(id) {
    if (!this.#sessions.has(id))
      throw new Refusal(404, "object_not_found", "Could not find the session.")
    return this.#sessions.get(id)
  }

  #page(type, all, { start_cursor, page_size = 100 }) {
    demand(start_cursor !== null && page_size <= 100, "paging fields are valid")
    const start = Number(start_cursor ?? 0)
    const end = start + (type === "session" ? page_size : Math.min(page_size, this.pageSize))
    const has_more = end < all.length
    return {
      object: "list",
      type,
      results: all.slice(start, end),
      has_more,
      next_cursor: has_more ? String(end) : null,
    }
  }

  async #send(
    { agent_id, session_id, message, metadata = null, attachments = [], ...rest },
    stream,
  ) {
    demand(
      Object.keys(rest).length === 0 && (session_id ? !agent_id : agent_id === "notion_ai"),
      "the body has one form",
    )
    demand(
      typeof message === "string" && message.length <= 10_000,
      "a message has at most 10,000 units",
    )
    this.#reachAgent()
    const files = attachments.map(({ name, file_upload }) => ({
      name,
      content: this.#uploads.get(file_upload.id),
    }))
    demand(
      files.every(({ content }) => content),
      "an attachment was uploaded",
    )
    const id = session_id ?? randomUUID()
    const record = {
      object: "session",
      id,
      agent_id,
      title: "A chat",
      created_at: now(),
      updated_at: now(),
    }
    if (!session_id)
      this.#sessions.set(id, { record, events: [], streams: new Set(), queue: Promise.resolve() })
    const session = this.#session(id)
    demand(!isRunning(session.record), "no message is sent during a turn")
    demand(
      !metadata?.turn_id ||
        session.events.every((event) => event.metadata?.turn_id !== metadata.turn_id),
      "no resend",
    )
    const script = this.takeScript(message)
    session.turn = {
      text: message,
      conversation: id,
      attachments: files,
      results: [],
      stopped: false,
    }
    this.turns.push(session.turn)
    session.record.status = "queued"
    const queued = { ...session.record }
    if (stream) this.#listen(session, stream, [])
    await this.#commit(session, {
      type: "user.message",
      content: [{ type: "text", text: message }],
      metadata,
    })
    this.detach(this.#play(session, session.turn, script))
    if (!stream) return queued
  }

  #resume({ session_id, continue_from, ...rest }, stream) {
    demand(stream && Object.keys(rest).length === 0, "continue_from stands alone, and streams")
    const session = this.#session(session_id)
    const index = session.events.findIndex(({ id }) => id === continue_from)
    demand(index >= 0, "continue_from names a committed event")
    this.#listen(session, stream, session.events.slice(this.inclusiveReplay ? index : index + 1))
    if (!isRunning(session.record)) this.#endStreams(session)
  }

  #listen(session, stream, replay) {
    if (!stream.headersSent) stream.writeHead(200, { "content-type": "text/event-stream" })
    session.streams.add(stream)
    this.#broadcast(session, { type: "session.snapshot", session: session.record }, [stream])
    for (const event of replay)
      this.#broadcast(session, { type: "event.committed", event }, [stream])
  }

  async #play(session, turn, { steps }) {
    session.record.status = "in_progress"
    let usage
    for (const step of steps) {
      if (step.wait) await this.gate(step.wait).opened
      if (turn.stopped) return
      if (step.cut) for (const stream of session.streams) await this.cut(stream)
      if (step.timeout)
        await this.#endStreams(session, {
          type: "stream.timeout",
          message: "The stream timed out.",
        })
      if (step.thinking)
        await this.#commit(session, {
          type: "agent.thinking",
          content: [{ type: "text", text: step.thinking }],
        })
      if (step.text) await this.#say(session, [step.text].flat())
      if (step.tool) await this.#useTool(session, turn, step)
      if (step.status) return this.#finish(session, step)
      usage = step.usage ?? usage
    }
    if (!turn.stopped) await this.#finish(session, { status: "completed", usage })
  }

  async #say(session, fragments) {
    const part = { type: "text", text: '<lang primary="en-US"/>' }
    const preview = this.#event(session, { type: "agent.message", content: [part] })
    for (const fragment of fragments) {
      part.text += fragment
      await this.#broadcast(session, { type: "event.provisional", event: preview })
    }
    await this.#commit(session, { type: "agent.message", content: [part] })
  }

  async #useTool(session, turn, step) {
    demand(this.server, "a turn can reach its tools")
    const { id } = await this.#commit(session, {
      type: "agent.tool_use",
      tool_name: "callFunction",
    })
    const { isError = false } = await callTool(this.server, turn, step)
    if (turn.stopped) return
    await this.#commit(session, {
      type: "agent.tool_result",
      tool_use_id: id,
      tool_name: "callFunction",
      is_error: isError,
    })
  }

  #finish(session, { usage, ...state }) {
    Object.assign(session.record, state)
    this.#commit(session, { type: "session.status", usage, ...state })
    return this.#endStreams(session)
  }

  #event(session, fields) {
    return {
      object: "session_event",
      id: randomUUID(),
      session_id: session.record.id,
      created_at: now(),
      ...fields,
    }
  }

  async #commit(session, fields) {
    // Sequences have gaps, as the real ones may.
    const event = this.#event(session, { sequence: 2 * session.events.length + 1, ...fields })
    session.events.push(event)
    await this.#broadcast(session, { type: "event.committed", event })
    return event
  }

  async #endStreams(session, frame) {
    const streams = [...session.streams]
    session.streams.clear()
    frame ??= {
      type: "stream.end",
      status: session.record.status,
      last_sequence: session.events.at(-1).sequence,
    }
    await this.#broadcast(session, { ...frame, session_id: session.record.id }, streams)
    for (const stream of streams) stream.end()
  }

  /** Frames are queued, so that the pieces of two never mix. */
  #broadcast(session, frame, streams = [...session.streams]) {
    const text = `: keep-alive\r\nevent: ${frame.type}\r\ndata: ${JSON.stringify(frame)}\r\n\r\n`
    session.queue = session.queue.then(() =>
      Promise.all(streams.map((stream) => this.trickle(stream, text))),
    )
    return session.queue
  }
}
