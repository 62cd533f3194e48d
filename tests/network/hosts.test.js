// Allowed hosts, a person's answers, and real clients through the proxy.
import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import { once } from "node:events"
import fs from "node:fs"
import http from "node:http"
import https from "node:https"
import net from "node:net"
import { homedir } from "node:os"
import path from "node:path"
import test from "node:test"
import { git } from "../sandbox/levels.js"
import { eventually, Place } from "../support/place.js"
import { serve } from "../support/servers.js"
import { ear, enterOwnNetwork, FAR, serveAsUser } from "./world.js"

enterOwnNetwork()

const BASH_ONLY = { OPENCODE_MCP_PERMISSIONS: '{"bash":"allow"}' }

async function listen(t, server, port = 0) {
  await once(server.listen(port, FAR), "listening")
  t.after(() => {
    server.closeAllConnections()
    server.close()
  })
  return server.address().port
}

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

test("real clients work through it, and the user's registries need no question", async (t) => {
  const place = new Place(t, { files: { "package.json": "{}" } })
  const site = place.folder("site")
  const inSite = (script) => execFileSync("sh", ["-ec", script], { cwd: site, stdio: "pipe" })
  inSite(`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
      -addext subjectAltName=DNS:far.test,DNS:registry.test -keyout key -out ${place.path("ca")}
    mkdir package simple simple/tiny tiny-1.dist-info
    echo '{"name":"tiny","version":"1.0.0"}' > package/package.json
    tar czf tiny.tgz package
    echo '{"name":"tiny","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"tiny",
      "version":"1.0.0","dist":{"tarball":"https://registry.test/tiny.tgz"}}}}' > tiny
    cd tiny-1.dist-info; touch RECORD
    printf 'Metadata-Version: 2.1\\nName: tiny\\nVersion: 1\\n' > METADATA
    printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n' > WHEEL; cd ..
    /usr/bin/python3 -m zipfile -c tiny-1-py3-none-any.whl tiny-1.dist-info
    echo '<a href="/tiny-1-py3-none-any.whl">a</a>' > simple/tiny/index.html
    printf reached > page`)
  git(site, "init", "-b", "main", "repo")
  git(`${site}/repo`, "commit", "--allow-empty", "-m", "first")
  git(`${site}/repo`, "update-server-info")
  const files = (request, response) => {
    const name = request.url.replace(/\?.*/, "").replace(/\/$/, "/index.html")
    if (!fs.existsSync(site + name)) return response.writeHead(404).end()
    response.writeHead(200, { "content-type": "text/html" }).end(fs.readFileSync(site + name))
  }
  const keys = { key: fs.readFileSync(`${site}/key`), cert: place.read("ca") }
  await listen(t, https.createServer(keys, files), 443)
  await listen(t, http.createServer(files), 80)
  place.write("../home/.npmrc", "registry=https://registry.test/\nupdate-notifier=false\n")
  place.write("../home/.config/pip/pip.conf", "[global]\nindex-url=https://registry.test/simple\n")
  place.write(
    "Get.java",
    `class Get { public static void main(String[] a) throws Exception {
      new java.net.URL("http://far.test/page").openStream().transferTo(System.out); } }`,
  )
  const trust = { NODE_EXTRA_CA_CERTS: place.path("ca"), OPENCODE_MCP_ALLOW_HOSTS: "far.test" }
  const pyenv = { PYENV_ROOT: process.env.PYENV_ROOT ?? path.join(homedir(), ".pyenv") }
  const server = await serve(t, { place, env: { ...BASH_ONLY, ...trust, ...pyenv } })
  const fetches = (url) => `node -e 'fetch("${url}").then((r) => r.text()).then(console.log)'`
  for (const [command, expected] of [
    ["npm install --cafile ca --fetch-retries 0 --no-audit tiny && ls node_modules", /^tiny$/m],
    ["pip download --cert ca --disable-pip-version-check tiny", /Successfully downloaded tiny/],
    ["GIT_SSL_CAINFO=ca git ls-remote https://far.test/repo/.git", /HEAD/],
    ["curl -sS --cacert ca https://far.test/page", /^reached/],
    [fetches("https://far.test/page"), /^reached/m],
    [fetches("http://far.test/page"), /^reached/m],
    ["java Get.java", /reached/],
  ]) {
    const job = await server.call("bash", { command })
    assert.equal(job.permission, undefined, job.text)
    assert.match((await server.settled(job)).result.output, expected)
  }
  const page = await server.asks("webfetch", { url: "https://far.test/page" }, "webfetch")
  assert.match((await server.settled(await server.reply(page))).text, /reached/)
})
