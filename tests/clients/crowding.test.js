// What one client, thread or other program does must not stall the rest.
import assert from "node:assert/strict"
import { once } from "node:events"
import fs from "node:fs"
import net from "node:net"
import { test } from "node:test"
import { countsReach, startDaemon, whileDatabaseIsBusy } from "../daemon/support.js"
import { eventually, Place, UNTIL_GO } from "../support/place.js"
import { Caller, connectHttp } from "../support/servers.js"
import { App, OAUTH } from "./support.js"

const MIB = 1 << 20
const many = (count, make) => Promise.all(Array.from({ length: count }, (_, index) => make(index)))
const ping = (value) => `{"jsonrpc":"2.0","id":1,"method":"ping","params":{"x":${value}}}`
const list = (item, count) => `[${Array(count).fill(item)}]`

const HEAVY = [
  ping(list('{"a":1}', 500_000)),
  ping(list("0", 2_000_000)),
  ping(list("[]", 500_000)),
  ping(list('"\\\\"', 500_000)),
  ping(`{${Array.from({ length: 100_000 }, (_, index) => `"${index}":0`)}}`),
  ping("[".repeat(MIB)),
  ping(list(list("0", 200), 200)),
  list(ping(list("0", 1000)), 32),
  list("{}", 500_000),
]

function peakMib(pid) {
  return /VmHWM:\s*(\d+)/.exec(fs.readFileSync(`/proc/${pid}/status`, "utf8"))[1] / 1024
}

/** Both of the daemon's ports, each with a body that it serves. */
function doors({ mcp_url, control_url, place }) {
  const door = (url, token, padded) => ({
    url: new URL(url),
    padded,
    head(length) {
      const { host, pathname } = this.url
      const size = length ? `Content-Length: ${length}` : "Transfer-Encoding: chunked"
      const lines = [`POST ${pathname} HTTP/1.1`, `Host: ${host}`, `Authorization: Bearer ${token}`]
      return [...lines, "Content-Type: application/json", size, "", ""].join("\r\n")
    },
    /** On a new connection. */
    async status(body) {
      return statusOf(await open(place, this.url, this.head(body.length) + body))
    },
  })
  return [
    door(mcp_url, place.token(), ping),
    door(control_url, place.token("control-token"), (value) => `{"op":"status","x":${value}}`),
  ]
}

async function open(place, url, bytes) {
  const socket = net.connect(url.port, url.hostname).on("error", () => {})
  place.defer(() => socket.destroy())
  socket.heard = ""
  socket.on("data", (text) => {
    socket.heard += text
  })
  await once(socket, "connect")
  socket.write(bytes)
  return socket
}

async function statusOf(socket) {
  await eventually("an answer", () => socket.heard || socket.closed)
  socket.destroy()
  return Number(socket.heard.split(" ")[1])
}

test("connections that are held and not used make way for a new client", async (t) => {
  const daemon = await startDaemon(t, { env: OAUTH })
  const { place } = daemon
  const turn = await daemon.begin(await daemon.claim())
  const inProgress = turn.sh(`echo $$ > pid; ${UNTIL_GO}; echo kept`)
  await place.pid("pid")
  const unsigned = "POST /token HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\na"
  for (const door of doors(daemon)) {
    const whole = door.padded(0)
    for (const sent of [
      "",
      "POST /mcp HTTP/1.1\r\nHost: loc",
      `${door.head(100)}{`,
      `${door.head()}5\r\nab`,
      door.head(whole.length) + whole,
      ...(door.url.pathname === "/mcp" ? [unsigned] : []),
    ]) {
      const held = await many(330, () => open(place, door.url, sent))
      assert.equal(await door.status(whole), 200, sent)
      assert.ok(held.some((socket) => !socket.closed))
      for (const socket of held) socket.destroy()
    }
  }
  place.write("go", "")
  assert.equal(await inProgress, "kept\n")
})

test("large bodies share a budget, which stalled ones lose", async (t) => {
  const daemon = await startDaemon(t)
  const before = peakMib(daemon.pid)
  for (const door of doors(daemon)) {
    const start = Buffer.from(door.head(15 * MIB) + " ".repeat(12 * MIB))
    const stalled = await many(24, () => open(daemon.place, door.url, start))
    await eventually("an eviction", () => stalled.some(({ heard }) => heard.includes(" 408 ")))
    assert.equal(await door.status(door.padded(0)), 200)
    assert.equal(await door.status(door.padded(`"${"x".repeat(2 * MIB)}"`)), 200)
    for (const socket of stalled) socket.destroy()
  }
  assert.ok(peakMib(daemon.pid) - before < 160)
})

test("a request of very many values is refused before it is parsed", async (t) => {
  const daemon = await startDaemon(t)
  const before = peakMib(daemon.pid)
  for (const door of doors(daemon)) {
    for (const body of HEAVY) assert.equal(await door.status(body), 413)
    assert.equal(await door.status(door.padded(JSON.stringify('[{,"\\'.repeat(50_000)))), 200)
    assert.equal(await door.status(door.padded(list('{"a":1}', 5000))), 200)
    const { url } = door
    assert.equal(await statusOf(await open(daemon.place, url, `${door.head()}zz\r\n`)), 400)
  }
  assert.ok(peakMib(daemon.pid) - before < 48)
})

test("stdio refuses very many values, and answers a flood", async (t) => {
  const place = new Place(t)
  const child = place.start(["serve", place.root])
  const answers = async (count) => {
    const lines = () => child.output.stdout.split("\n").slice(0, -1)
    await eventually(`${count} answers`, () => lines().length === count)
    const parsed = lines().map((line) => JSON.parse(line))
    child.output.stdout = ""
    return parsed
  }
  const clientInfo = { name: "t", version: "0" }
  const params = { protocolVersion: "2025-11-25", capabilities: {}, clientInfo }
  child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id: 0, method: "initialize", params })}\n`)
  await answers(1)
  const before = peakMib(child.pid)
  child.stdin.write(`${HEAVY.join("\n")}\n`)
  const refusals = await answers(HEAVY.length)
  for (const { error } of refusals) assert.match(error.message, /20000 JSON values/)
  assert.equal(refusals[0].id, 1)
  assert.ok(peakMib(child.pid) - before < 48)

  const flood = await many(4000, (id) => `{"jsonrpc":"2.0","id":${id},"method":"ping"}\n`)
  child.stdin.write(flood.join(""))
  assert.ok((await answers(flood.length)).every(({ result }) => result))
})

test("four threads of eight commands leave another project working", async (t) => {
  const daemon = await startDaemon(t)
  const { place } = daemon
  const owner = await daemon.claim()
  const busy = await many(4, () => daemon.begin(owner))
  const held = many(32, (index) => busy[index % 4].sh(`touch started${index}; sleep 600`))
  held.catch(() => {})
  await eventually("32 commands", () => fs.readdirSync(place.root).length === 32, 90)

  const root = place.folder("other")
  const other = await daemon.begin(await daemon.claim({ root, permissions: { bash: "allow" } }))
  const command = other.sh(`echo $$ > pid; ${UNTIL_GO}; echo done`)
  await place.pid(`${root}/pid`)
  await many(3, () => other.ok("read", { filePath: "pid" }))
  const asked = await other.asks("write", { filePath: "go", content: "" }, "edit")
  assert.equal((await other.reply(asked)).status, "completed")
  assert.equal(await command, "done\n")
  await Promise.all(busy.map((turn) => turn.end()))
  await countsReach(daemon, { jobs: 0 })
})

test("while writes wait for a locked database, a signed-in client reads on", async (t) => {
  const daemon = await startDaemon(t, { env: OAUTH, files: { a: "hello\n" } })
  const { place, mcp_url: url } = daemon
  const { access_token: token } = await (await App.register({ place, url })).signIn()
  const writer = await daemon.begin(await daemon.claim())
  const { scope } = await daemon.begin(await daemon.claim({ env_id: "second" }))
  const reader = new Caller(await connectHttp(place, url, { token }), scope)
  await Promise.all([writer, reader].map((turn) => turn.ok("read", { filePath: "a" })))
  const { written } = await whileDatabaseIsBusy(place, async () => {
    const written = writer.call("write", { filePath: "b", content: "new\n" })
    for (let count = 0; count < 20; count++) await reader.ok("read", { filePath: "a" })
    return { written }
  })
  // Had the reads queued behind it, the write would have given up first.
  assert.equal((await written).status, "completed")
})
