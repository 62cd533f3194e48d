// A network of the test's own, in which "other hosts" are addresses of a veth pair.
import assert from "node:assert/strict"
import { execFileSync, spawnSync } from "node:child_process"
import dgram from "node:dgram"
import { once } from "node:events"
import fs from "node:fs"
import net from "node:net"
import { tmpdir } from "node:os"
import path from "node:path"
import { ordinaryUser, withoutNamespaces } from "../sandbox/levels.js"
import { binary } from "../support/place.js"
import { serve } from "../support/servers.js"

export const FAR = "192.0.2.1"
const HOSTS = `127.0.0.1 localhost rebound.test
::1 localhost
${FAR} far.test other.test registry.test
`

/** Runs the calling test file again in new namespaces, and returns only there. */
export function enterOwnNetwork() {
  if (!process.env.IN_OWN_NETWORK) {
    const user = process.getuid() === 0 ? [] : ["--map-current-user", "--keep-caps"]
    const line = [
      ...user,
      "--net",
      "--mount",
      process.execPath,
      ...process.execArgv,
      process.argv[1],
    ]
    const env = { ...process.env, IN_OWN_NETWORK: "1" }
    process.exit(spawnSync("unshare", line, { stdio: "inherit", env }).status ?? 1)
  }
  const folder = fs.mkdtempSync(path.join(tmpdir(), "notioncode-test-"))
  process.on("exit", () => fs.rmSync(folder, { recursive: true }))
  fs.writeFileSync(`${folder}/hosts`, HOSTS)
  fs.writeFileSync(`${folder}/resolv.conf`, `nameserver ${FAR}\noptions timeout:1 attempts:1\n`)
  const steps = `ip link set lo up; ip link add far type veth peer name near
    ip address add ${FAR}/24 dev far; ip link set far up; ip link set near up
    for name in hosts resolv.conf; do mount --bind ${folder}/$name /etc/$name; done`
  execFileSync("sh", ["-ec", steps])
}

/** A server that an ordinary user runs, with `answer(job, ...flags)` for a person's answer. */
export async function serveAsUser(test, { abi, bare, env, files } = {}) {
  const { place, launch } = ordinaryUser(test, {
    files,
    env: {
      OPENCODE_MCP_PERMISSIONS: '{"*":"allow"}',
      OPENCODE_MCP_MAX_LANDLOCK_ABI: abi?.toString(),
      ...env,
    },
  })
  const launchBare = (line) => {
    const whole = launch(line)
    return [...whole.slice(0, -line.length), ...withoutNamespaces(whole.slice(-line.length))]
  }
  const server = await serve(test, { place, launch: bare ? launchBare : launch })
  server.answer = async (job, ...flags) => {
    const [program, ...args] = launch([binary, "approve", job.permission.id, ...flags])
    const { code, stderr } = await place.run(args, { program })
    assert.equal(code, 0, stderr)
  }
  return server
}

/** Puts an HTTP server on the far host until the test ends, and gives its port. */
export async function listen(t, server, port = 0) {
  await once(server.listen(port, FAR), "listening")
  t.after(() => {
    server.closeAllConnections()
    server.close()
  })
  return server.address().port
}

/** Listens for streams and datagrams on one port, and keeps in `heard` what comes. */
export async function ear(test, host, port = 0) {
  const heard = []
  const streams = net.createServer((socket) => {
    heard.push("connection")
    socket.on("error", () => {}).once("data", () => socket.end("HTTP/1.0 200 OK\r\n\r\nreached"))
  })
  await once(streams.listen(port, host), "listening")
  const datagrams = dgram.createSocket("udp4").on("message", (bytes) => heard.push(`${bytes}`))
  await once(datagrams.bind(streams.address().port, host), "listening")
  test.after(() => [streams, datagrams].map((listener) => listener.close()))
  return { heard, port: streams.address().port }
}

export function python(code) {
  return `/usr/bin/python3 - <<'END'\nimport os, socket\n${code}\nEND`
}
