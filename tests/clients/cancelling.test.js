// Before revision 2026-07-28, an HTTP client cancels by a notification in a request of its own.
import assert from "node:assert/strict"
import { test } from "node:test"
import { ALLOW_ALL, gone, UNTIL_GO } from "../support/place.js"
import { serve } from "../support/servers.js"

test("a notification cancels that client's call and no other, even after a drop", async (t) => {
  const server = await serve(t, { transport: "http", env: ALLOW_ALL })
  const { place, url } = server
  function send(headers, message, signal) {
    const all = { ...headers, "content-type": "application/json", "x-mcp-token": place.token() }
    const body = JSON.stringify({ jsonrpc: "2.0", ...message })
    return fetch(url, { method: "POST", headers: all, body, signal })
  }
  async function openSession() {
    const clientInfo = { name: "codex-mcp-client", version: "0" }
    const params = { protocolVersion: "2025-06-18", capabilities: {}, clientInfo }
    const { headers } = await send({}, { id: 0, method: "initialize", params })
    return { "mcp-session-id": headers.get("mcp-session-id") }
  }
  async function begin(session, id, name, { drops } = {}) {
    const command = `echo $$ > ${name}; ${UNTIL_GO}`
    const call = { id, method: "tools/call", params: { name: "bash", arguments: { command } } }
    const connection = new AbortController()
    send(session, call, connection.signal).catch(() => {})
    const pid = await place.pid(name)
    if (drops) connection.abort()
    return pid
  }

  const [mine, theirs] = [await openSession(), await openSession()]
  await begin(theirs, 1, "theirs")
  await begin(mine, "1", "only-dropped", { drops: true })
  const pids = [await begin(mine, 1, "waiting"), await begin(mine, 2, "dropped", { drops: true })]
  for (const params of [undefined, [], { requestId: {} }, { requestId: 1 }, { requestId: 2 }]) {
    await (await send(mine, { method: "notifications/cancelled", params })).text()
  }
  await gone(...pids)

  place.write("go", "")
  const { jobs } = await server.call("opencode_job_list")
  const ended = await Promise.all(jobs.map((job) => server.settled(job)))
  assert.deepEqual(
    ended.map(({ status }) => status),
    ["completed", "completed", "cancelled", "cancelled"],
  )
})
