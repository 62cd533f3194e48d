// Revision 2025-03-26 lets a client send several messages as one array.
import assert from "node:assert/strict"
import { test } from "node:test"
import { ALLOW_ALL, eventually } from "../support/place.js"
import { serve } from "../support/servers.js"
import { post } from "./support.js"

const request = (id, method, params) => ({ jsonrpc: "2.0", id, method, params })
const bash = (id, command) => request(id, "tools/call", { name: "bash", arguments: { command } })
const INITIALIZED = { jsonrpc: "2.0", method: "notifications/initialized" }

test("a batch gets one array of replies", async (t) => {
  const { place, url } = await serve(t, { transport: "http", env: ALLOW_ALL })
  const child = place.start(["serve", place.root])
  const write = (message) => child.stdin.write(`${JSON.stringify(message)}\n`)
  const overStdio = async (message) => {
    child.output.stdout = ""
    write(message)
    await eventually("a line", () => child.output.stdout.endsWith("\n"))
    return JSON.parse(child.output.stdout)
  }
  const overHttp = async (message) => (await post(url, message, place.token())).json()
  const clientInfo = { name: "test", version: "0" }
  await overStdio(
    request(0, "initialize", { protocolVersion: "2025-03-26", capabilities: {}, clientInfo }),
  )
  write([INITIALIZED])
  assert.equal((await post(url, [INITIALIZED], place.token())).status, 202)

  for (const send of [overStdio, overHttp]) {
    const replies = await send([bash(1, "echo one"), INITIALIZED, request("two", "ping"), 7])
    const byId = new Map(replies.map((reply) => [reply.id ?? null, reply]))
    assert.equal(replies.length, 3)
    assert.equal(byId.get(1).result.content[0].text, "one\n")
    assert.deepEqual([byId.get("two").result, byId.get(null).error.code], [{}, -32600])

    // Large messages are parsed and written on another OS thread.
    const large = request(5, "ping", { _meta: { padding: "é".repeat(500_000) } })
    assert.deepEqual(await send(large), { jsonrpc: "2.0", id: 5, result: {} })
    const long = (id) => bash(id, "printf '%30000s' | tr ' ' x")
    const many = await send([large, long(6), long(7), long(8), INITIALIZED])
    assert.deepEqual(many.map((reply) => reply.id).sort(), [5, 6, 7, 8])
    assert.equal(many.find((reply) => reply.id === 8).result.content[0].text, "x".repeat(30_000))

    for (const length of [0, 33]) {
      assert.match(
        (await send(Array.from({ length }, (_, id) => request(id, "ping")))).error.message,
        /1 to 32/,
      )
    }
  }

  const cancel = { jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId: 3 } }
  const replies = await overStdio([bash(3, "sleep 600"), request(4, "ping"), cancel])
  assert.deepEqual(replies, [{ jsonrpc: "2.0", id: 4, result: {} }])
})
