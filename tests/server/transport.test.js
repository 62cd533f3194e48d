// The wire: who is served, in which protocol revisions, and what a broken request gets.
import assert from "node:assert/strict"
import { once } from "node:events"
import fs from "node:fs"
import http from "node:http"
import path from "node:path"
import test from "node:test"
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client"
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio"
import { ALLOW_ALL, binary, eventually, gone, Place, UNTIL_GO } from "../support/place.js"
import { serve } from "../support/servers.js"

const REVISIONS = ["2025-03-26", "2025-06-18", "2025-11-25"]
const request = (id, method, params) => JSON.stringify({ method, params, jsonrpc: "2.0", id })
const initialize = (protocolVersion) =>
  request(0, "initialize", {
    protocolVersion,
    capabilities: { novel: {} },
    clientInfo: { name: "t", version: "0" },
    novel: 1,
  })
const readCall = (id) => request(id, "tools/call", { name: "read", arguments: { filePath: "a" } })
const oversized = (id) =>
  request(id, "tools/call", {
    name: "write",
    arguments: { filePath: "a", content: "x".repeat(17 << 20) },
  })

/** Not `fetch`, which will not send another `Host`. */
function post(url, body, headers, method = "POST") {
  return new Promise((resolve, reject) => {
    const defined = Object.fromEntries(
      Object.entries(headers).filter(([, value]) => value !== undefined),
    )
    const sent = http.request(url, { method, headers: defined, agent: false }, async (response) => {
      const text = Buffer.concat(await response.toArray()).toString()
      resolve({
        code: response.statusCode,
        headers: response.headers,
        text,
        json: () => JSON.parse(text),
      })
    })
    sent.on("error", reject).end(body)
  })
}

test("HTTP", async (t) => {
  const env = {
    ...ALLOW_ALL,
    OPENCODE_NOTION_MCP_URL: "https://code.example.com/mcp",
    OPENCODE_MCP_ALLOW_ORIGINS: "https://Chat.example:443/, http://localhost:6274 app://desk",
  }
  const server = await serve(t, { transport: "http", env, files: { a: "hello\n" } })
  const token = server.place.token()
  const usual = {
    authorization: `Bearer ${token}`,
    "content-type": "application/json",
    accept: "application/json, text/event-stream",
  }
  const send = (body, headers) => post(server.url, body, { ...usual, ...headers })
  const assertServed = async (headers) =>
    assert.match((await send(readCall(1), headers)).json().result.content[0].text, /1: hello/)

  await t.test("the bearer is needed, in either header", async () => {
    const wrong = [
      undefined,
      "Bearer",
      `Bearer ${token}x`,
      `Bearer ${token.slice(1)}`,
      token,
      `Bearer ${server.place.token("control-token")}`,
    ]
    for (const authorization of wrong) {
      const { code, headers } = await send(readCall(1), { authorization })
      assert.deepEqual([code, headers["www-authenticate"]], [401, "Bearer"])
    }
    await assertServed({ authorization: undefined, "x-mcp-token": token })
    await assertServed({ authorization: `bearer ${token}` })
  })

  await t.test("only a listed Origin is served, and it needs the token too", async () => {
    for (const origin of ["https://chat.example", "http://localhost:6274", "app://desk"]) {
      await assertServed({ origin })
      assert.equal((await send(readCall(1), { origin, authorization: undefined })).code, 401)
    }
    for (const origin of [
      "https://other.example",
      new URL(server.url).origin,
      "null",
      "",
      "http://chat.example",
      "https://chat.example:8443",
      "https://chat.example.other.example",
      "https://sub.chat.example",
      ["https://chat.example", "https://other.example"],
    ]) {
      const { code, text } = await send(readCall(1), { origin })
      assert.deepEqual([code, text.includes("OPENCODE_MCP_ALLOW_ORIGINS")], [403, true])
    }
    const plain = await serve(t, { transport: "http", env: { OPENCODE_MCP_TOKEN: token } })
    const headers = { ...usual, origin: "https://chat.example" }
    assert.equal((await post(plain.url, readCall(1), headers)).code, 403)
  })

  await t.test("a listed origin must be one", async () => {
    const wrong = ["*", "null", "a.example", "https://*.example", "https://a.example/mcp"]
    for (const origin of [...wrong, "https://user@a.example", "https://a.example?x", "file:///"]) {
      const env = { OPENCODE_MCP_ALLOW_ORIGINS: origin }
      const { code, stderr } = await server.place.run(["serve", "."], { env })
      assert.deepEqual([code, stderr.includes("must list origins")], [1, true], origin)
    }
  })

  await t.test(
    "the public Host is served, and another is refused by naming the setting",
    async () => {
      for (const host of ["code.example.com", "CODE.example.com:443", "localhost:1"])
        await assertServed({ host })
      const { code, text } = await send(readCall(1), { host: "other.example.com" })
      assert.deepEqual([code, text.includes("OPENCODE_NOTION_MCP_URL")], [403, true])
    },
  )

  await t.test("/healthz is open and says little, and /control is not here", async () => {
    const health = (await post(new URL("/healthz", server.url), undefined, {}, "GET")).json()
    assert.deepEqual(
      { ...health, version: typeof health.version },
      { ok: true, mode: "standalone", version: "string" },
    )
    const authorization = `Bearer ${server.place.token("control-token")}`
    assert.equal(
      (await post(new URL("/control", server.url), '{"op":"status"}', { authorization })).code,
      404,
    )
  })

  await t.test("there are no sessions, and any Accept that allows JSON will do", async () => {
    await assertServed({ "mcp-session-id": "from-before-a-restart" })
    for (const accept of ["application/json", "*/*", undefined]) await assertServed({ accept })
    const slow = request(1, "tools/call", {
      name: "bash",
      arguments: { command: `echo a; touch printed; ${UNTIL_GO}` },
      _meta: { progressToken: 1 },
    })
    const plain = send(slow, { accept: "application/json" })
    await eventually("its output", () => server.place.exists("printed"))
    // Once a later call has streamed its progress, the first has had progress to send too.
    const onprogress = ({ message }) => message.endsWith(": b") && server.place.write("go", "")
    await server.call("bash", { command: `echo b; ${UNTIL_GO}` }, { onprogress })
    assert.equal((await plain).json().result.content[0].text, "a\nChanged: printed")
    assert.equal((await post(server.url, undefined, usual, "GET")).code, 405)
  })

  await t.test("each revision is served, unknown fields and all", async () => {
    for (const revision of REVISIONS) {
      const answer = await send(initialize(revision))
      assert.deepEqual(
        [answer.json().result.protocolVersion, answer.headers["mcp-session-id"]],
        [revision, undefined],
      )
      await assertServed({ "mcp-protocol-version": revision })
    }
  })

  await t.test("a malformed or oversized request gets a protocol error", async () => {
    for (const [body, status, code] of [
      ["{nonsense", 400, -32700],
      ['{"id":1}', 400, -32600],
      ["5", 400, -32600],
      [oversized(1), 413, -32600],
    ]) {
      const answer = await send(body)
      assert.deepEqual([answer.code, answer.json().error.code], [status, code])
    }
    assert.equal((await send(request(1, "no/such"))).json().error.code, -32601)
    assert.ok((await send(request(1, "tools/call", { name: 5 }))).json().error)
    await assertServed({})
  })

  await t.test("the token is private, and survives a restart", async (t) => {
    const modes = [server.place.state, path.join(server.place.state, "mcp-token")].map(
      (file) => fs.statSync(file).mode & 0o777,
    )
    assert.deepEqual(modes, [0o700, 0o600])
    server.child.kill()
    const { code, stderr } = await server.child.ended
    assert.deepEqual([code, stderr.includes(token)], [0, false])
    const again = await serve(t, { transport: "http", place: server.place })
    assert.equal((await post(again.url, readCall(1), usual)).code, 200)
  })
})

test("stdio answers each revision and each broken line, and ends with its input", async (t) => {
  const place = new Place(t, { files: { a: "hello\n" } })
  for (const revision of REVISIONS) {
    const child = place.start(["serve", place.root])
    const lines = [
      `\uFEFF${initialize(revision)}`,
      "{nonsense",
      "",
      '{"id":7}',
      oversized(8),
      request(9, "no/such"),
      readCall(10),
      request(11, "tools/call", { name: "\ud83d" }),
    ]
    child.stdin.write(`${lines.join("\r\n")}\n`)
    await eventually("seven answers", () => child.output.stdout.split("\n").length > 7)
    child.stdin.end()
    const { code, stdout } = await child.ended
    const answers = new Map(
      stdout
        .trim()
        .split("\n")
        .map(JSON.parse)
        .map((answer) => [answer.id, answer]),
    )
    assert.deepEqual([code, answers.get(0).result.protocolVersion], [0, revision])
    assert.deepEqual(
      [null, 7, 8, 9, 11].map((id) => answers.get(id).error.code),
      [-32700, -32600, -32600, -32601, -32700],
    )
    assert.match(answers.get(10).result.content[0].text, /1: hello/)
  }
})

test("a client of revision 2026-07-28 is served on both transports", async (t) => {
  const { place, url } = await serve(t, { transport: "http", files: { a: "hello\n" } })
  for (const transport of [
    new StreamableHTTPClientTransport(new URL(url), {
      requestInit: { headers: { authorization: `Bearer ${place.token()}` } },
    }),
    new StdioClientTransport({ command: binary, args: ["serve", place.root], env: place.env }),
  ]) {
    const client = new Client({ name: "t", version: "0" }, { versionNegotiation: { mode: "auto" } })
    await client.connect(transport)
    place.defer(() => client.close())
    assert.equal(client.getNegotiatedProtocolVersion(), "2026-07-28")
    assert.equal((await client.listTools()).tools.length, 22)
    assert.match(
      (await client.callTool({ name: "read", arguments: { filePath: "a" } })).content[0].text,
      /1: hello/,
    )
  }
})

test("a dropped connection cancels its call under 2026-07-28, and under no other", async (t) => {
  const permissions = JSON.stringify({ bash: { "*": "allow", "touch asked": "ask" } })
  const env = { OPENCODE_MCP_PERMISSIONS: permissions, OPENCODE_MCP_WAIT_MAX_SECONDS: "50" }
  const server = await serve(t, { transport: "http", env })
  const { place } = server
  const held = (name) => `echo $$ > ${name}; ${UNTIL_GO}`
  /** Sends a call, and drops its connection once the server has shown that it is at work. */
  async function drop(revision, name, input, pidFile) {
    const _meta = {
      ...(!pidFile && { progressToken: 1 }),
      ...(revision === "2026-07-28" && {
        "io.modelcontextprotocol/protocolVersion": revision,
        "io.modelcontextprotocol/clientInfo": { name: "t", version: "0" },
        "io.modelcontextprotocol/clientCapabilities": {},
      }),
    }
    const headers = {
      authorization: `Bearer ${place.token()}`,
      "content-type": "application/json",
      accept: "application/json, text/event-stream",
      "mcp-method": "tools/call",
      "mcp-name": name,
      ...(revision && { "mcp-protocol-version": revision }),
    }
    const sent = http.request(server.url, { method: "POST", headers, agent: false })
    sent.on("error", () => {}).end(request(1, "tools/call", { name, arguments: input, _meta }))
    if (pidFile) await place.pid(pidFile)
    else assert.equal((await once(sent, "response"))[0].statusCode, 200)
    sent.destroy()
  }
  const jobs = async () => (await server.call("opencode_job_list")).jobs

  for (const revision of [undefined, ...REVISIONS]) {
    await drop(revision, "bash", { command: held(`pid${revision}`) }, `pid${revision}`)
  }
  const kept = await jobs()
  await drop("2026-07-28", "opencode_job_result", { job_id: kept[0].job_id })

  await drop("2026-07-28", "bash", { command: held("plain") }, "plain")
  await drop("2026-07-28", "bash", { command: `echo progress; ${held("streamed")}` })
  const asked = await server.asks("bash", { command: `touch asked; ${held("approved")}` }, "bash")
  const reply = { job_id: asked.job_id, permission_id: asked.permission.id, reply: "once" }
  await drop("2026-07-28", "opencode_permission_reply", reply, "approved")
  await gone(await place.pid("plain"), await place.pid("approved"))
  const cancelled = async () => (await jobs()).filter(({ status }) => status === "cancelled")
  await eventually("three cancelled jobs", async () => (await cancelled()).length === 3)

  place.write("go", "")
  assert.equal(kept.length, 4)
  for (const job of kept) assert.equal((await server.settled(job)).status, "completed")
})
