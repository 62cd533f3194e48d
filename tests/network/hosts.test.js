// Allowed hosts and a person's answers.
import assert from "node:assert/strict"
import { once } from "node:events"
import http from "node:http"
import net from "node:net"
import test from "node:test"
import { withoutTakingDescriptors } from "../sandbox/levels.js"
import { eventually } from "../support/place.js"
import { serve } from "../support/servers.js"
import { ear, enterOwnNetwork, FAR, listen, serveAsUser } from "./world.js"

enterOwnNetwork()

const BASH_ONLY = { OPENCODE_MCP_PERMISSIONS: '{"bash":"allow"}' }

test("a yes covers one host for one command", async (t) => {
  const server = await serveAsUser(t)
  const { port, heard } = await ear(t, FAR)
  const command = `for host in far far other; do curl -fsS $host.test:${port}; done`
  const first = await server.asks("bash", { command }, "network")
  await server.answer(first)
  let second
  do second = await server.call("opencode_job_result", { job_id: first.job_id, wait_seconds: 5 })
  while (!second.permission && second.status !== "completed")
  assert.deepEqual([second.permission.patterns, heard.length], [[`other.test:${port}`], 2])
  await server.answer(second)
  assert.equal((await server.settled(first)).result.output, "reached".repeat(3))

  const direct = `curl -fsS --noproxy '*' ${FAR}:${port}`
  const held = await server.asks("bash", { command: direct }, "network")
  await server.answer(held)
  assert.equal((await server.settled(held)).result.output, "reached")
  await server.asks("bash", { command }, "network")
})

test("the model is told why a connection failed", async (t) => {
  const near = await ear(t, "127.0.0.1")
  const env = { ...BASH_ONLY, OPENCODE_MCP_ALLOW_HOSTS: "rebound.test" }
  const server = await serve(t, { env, transport: "http" })
  const told = async (command) =>
    (await server.settled(await server.call("bash", { command }))).text
  assert.match(await told(`curl -fs rebound.test:${near.port}`), /leads to 127.0.0.1.*loopback/)
  assert.match(await told("curl -m 1 far.test"), /Nothing was sent to far.test:80.*allow host/)
  assert.match(await told(`curl -s ${server.url}`), /a port of notioncode itself/)
  assert.match(await told("getent hosts unknown.test"), /DNS query was refused/)
  assert.match(await told("curl -sS localhost:9"), /Failed to connect/)
  assert.deepEqual(near.heard, [])

  const proxy = new URL(await server.sh("echo $HTTP_PROXY"))
  const request = { host: proxy.hostname, port: proxy.port, path: "http://rebound.test/" }
  await assert.rejects(once(http.get(request), "response"), /hang up|ECONNRESET/)
})

test("webfetch is held at each hop, unless a rule names webfetch", async (t) => {
  const { port: last, heard } = await ear(t, FAR)
  const location = `http://other.test:${last}/`
  const site = http.createServer((_, response) => response.writeHead(302, { location }).end())
  const url = `http://far.test:${await listen(t, site)}/`
  const server = await serveAsUser(t, { env: { OPENCODE_MCP_ALLOW_HOSTS: "far.test" } })
  const job = await server.asks("webfetch", { url }, "network")
  assert.deepEqual([job.permission.patterns, heard], [[`other.test:${last}`], []])
  await server.answer(job)
  assert.match((await server.settled(job)).text, /reached/)
  await server.asks("webfetch", { url }, "network")

  const ruled = await serve(t, { env: { OPENCODE_MCP_PERMISSIONS: '{"webfetch":"allow"}' } })
  assert.match((await ruled.ok("webfetch", { url })).text, /reached/)
})

test("the user's own proxy is used, with its password and its exceptions", async (t) => {
  const { port } = await ear(t, FAR)
  const seen = []
  const note = ({ url, headers }) => seen.push(`${url} ${headers["proxy-authorization"]}`)
  const proxy = http.createServer((request, response) => response.end(`${note(request)}`))
  proxy.on("connect", (request, socket) => {
    note(request)
    socket.write("HTTP/1.1 200 OK\r\n\r\n")
    socket.pipe(net.connect(port, FAR)).pipe(socket)
  })
  const address = `http://a:b@far.test:${await listen(t, proxy)}`
  const hosts = { OPENCODE_MCP_ALLOW_HOSTS: "*.test", NO_PROXY: "other.test" }
  const env = { ...BASH_ONLY, ...hosts, HTTP_PROXY: address, HTTPS_PROXY: address }
  const server = await serve(t, { env })
  const command = `curl -s hidden.test/a?b; curl -sp hidden.test:81; curl -s other.test:${port}`
  assert.equal(await server.sh(command), "1reachedreached")
  assert.deepEqual(seen, ["http://hidden.test/a?b Basic YTpi", "hidden.test:81 Basic YTpi"])
})

test("a language server reaches only allowed hosts", async (t) => {
  const allowed = await ear(t, FAR)
  const other = await ear(t, FAR)
  const script = `curl -s far.test:${other.port}; curl -s --noproxy '*' ${FAR}:${other.port}
    curl -s far.test:${allowed.port}`
  const lsp = { nosy: { command: ["sh", "-c", `exec > /dev/null; ${script}`], extensions: [".x"] } }
  const env = {
    OPENCODE_MCP_LSP: JSON.stringify(lsp),
    OPENCODE_MCP_ALLOW_HOSTS: `far.test:${allowed.port}`,
  }
  const server = await serveAsUser(t, { env, files: { "a.x": "a" } })
  server.call("edit", { filePath: "a.x", oldString: "a", newString: "b" }).catch(() => {})
  await eventually("the language server's last request", () => allowed.heard.length)
  assert.deepEqual(other.heard, [])
})

test("without a gate, the person is told that every host is open", async (t) => {
  const server = await serve(t, { env: { ...BASH_ONLY, OPENCODE_MCP_GATE: "off" } })
  const job = await server.asks("bash", { command: "true" }, "irreversible")
  assert.match(job.permission.metadata.reason, /every host/)
})

test("where connections cannot be judged, a command waits for a person", async (t) => {
  const server = await serve(t, { env: BASH_ONLY, launch: withoutTakingDescriptors })
  const job = await server.asks("bash", { command: "echo ran" }, "network")
  assert.match(job.permission.metadata.reason, /CAP_SYS_PTRACE/)
  await server.place.run(["approve", job.job_id])
  assert.equal((await server.settled(job)).result.output, "ran\n")
})
