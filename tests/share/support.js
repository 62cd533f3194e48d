// What the tests of sharing have in common: `share` itself, chats, and an internet on loopback.
import assert from "node:assert/strict"
import { once } from "node:events"
import fs from "node:fs"
import http from "node:http"
import https from "node:https"
import path from "node:path"
import { Readable } from "node:stream"
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js"
import { Client } from "@modelcontextprotocol/sdk/client/index.js"
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js"
import { keptInMemory, output } from "../clients/support.js"
import { stopDaemonAfter } from "../daemon/support.js"
import { eventually, isAlive, Place } from "../support/place.js"
import { Caller, Daemon } from "../support/servers.js"

export const LOCAL = ["--tunnel", "none"]
const PROGRAMS = ["tailscale", "ngrok", "cloudflared"]
const HOSTS = ["*.trycloudflare.com", "*.tail1234.ts.net", "*.ngrok-free.dev"]

/** A place whose daemon is stopped after the test. */
export function sharingPlace(test, options) {
  const place = new Place(test, options)
  stopDaemonAfter(place)
  return place
}

/** Waits until a child has printed this, and returns the match. */
export function printed(child, pattern) {
  return eventually(
    `output that matches ${pattern}`,
    () => {
      const found = pattern.exec(child.output.stdout)
      assert.ok(found || child.exitCode === null, child.output.stdout + child.output.stderr)
      return found
    },
    90,
  )
}

/** Starts `share`, and waits for its screen. The child has the `url`. */
export async function share(place, args = LOCAL, options = undefined) {
  const child = place.start(["share", ...args], options)
  await printed(child, /Press Ctrl-C|until `notioncode unshare`/)
  return Object.assign(child, { url: /http\S+\/mcp/.exec(child.output.stdout)[0] })
}

/** A caller with no ids, on the daemon that is running now. */
export async function stranger(place) {
  return new Caller(await Daemon.find(place).client())
}

/** The official client, which is told nothing but the URL. `approve` gets the page's code. */
export async function signIn(place, internet, url, approve) {
  const { kept, authProvider } = keptInMemory("My chat app")
  const { fetch } = internet
  const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider, fetch })
  const client = new Client({ name: "test", version: "0" })
  const first = transport()
  await assert.rejects(client.connect(first), UnauthorizedError)
  const follow = async (page) => new URL((await fetch(page)).headers.get("location"), page)
  const page = await follow(kept.url)
  await approve(/id=code>([A-Z-]+)</.exec(await (await fetch(page)).text())[1])
  await first.finishAuth((await follow(page)).searchParams.get("code"))
  await client.connect(transport())
  place.defer(() => client.close())
  return new Caller(client)
}

/** Opens a project: a `Caller` with its ids, and the reply as `opened`. */
export async function openChat(caller, input = {}) {
  const opened = await caller.call("opencode_project_open", input)
  assert.equal(opened.isError, false, opened.text)
  const [, env_id, thread_id, turn_id] = /env_id: (\S+)\nthread_id: (\S+)\nturn_id: (\S+)/.exec(
    opened.text,
  )
  return Object.assign(new Caller(caller.client, { env_id, thread_id, turn_id }), { opened })
}

/** The same chat, on the daemon that is running now. */
export async function rejoin(place, { scope }) {
  return new Caller(await Daemon.find(place).client(), scope)
}

/**
 * The services behind the three tunnel programs. The daemon reaches their names through a proxy on
 * loopback, which ends TLS and passes each request to the stand-in that serves its host.
 */
export class Internet {
  /** Where requests go instead, if set. */
  misroute

  /** Puts stand-ins for `names` on the place's PATH, and takes any real program off it. */
  static async start(place, names) {
    const internet = Object.assign(new Internet(), { folder: place.folder("tunnels") })
    const { folder } = internet
    for (const name of names) {
      // A wrapper that does not `exec`, like those of npm and snap.
      const line = [process.execPath, path.join(import.meta.dirname, "stand-in.js"), folder, name]
      const script = `#!/bin/sh\n${line.map((word) => `'${word}'`).join(" ")} "$@"\nexit $?\n`
      fs.writeFileSync(path.join(folder, name), script, { mode: 0o755 })
    }
    const request = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test
      -keyout key.pem -out cert.pem -addext basicConstraints=critical,CA:FALSE
      -addext subjectAltName=${HOSTS.map((host) => `DNS:${host}`)}`
    await output(place, request.split(/\s+/), { program: "openssl", cwd: folder })
    const [key, cert] = ["key", "cert"].map((name) => fs.readFileSync(`${folder}/${name}.pem`))

    const edge = https.createServer({ key, cert }, (...exchange) => internet.#carry(...exchange))
    const proxy = http.createServer().on("connect", (_, socket) => {
      socket.on("error", () => {}).write("HTTP/1.1 200 OK\r\n\r\n")
      edge.emit("connection", socket)
    })
    for (const server of [edge, proxy]) {
      await once(server.listen(0, "127.0.0.1"), "listening")
      place.defer(() => server.close().closeAllConnections())
    }
    const isClean = (entry) => !PROGRAMS.some((name) => fs.existsSync(path.join(entry, name)))
    Object.assign(place.env, {
      PATH: [folder, ...process.env.PATH.split(":").filter(isClean)].join(":"),
      HTTPS_PROXY: `http://127.0.0.1:${proxy.address().port}`,
      SSL_CERT_FILE: `${folder}/cert.pem`,
    })
    return Object.assign(internet, { cert, port: edge.address().port })
  }

  /** Each start of a program: `{pid, host, target, env}`. */
  runs(name) {
    const file = path.join(this.folder, `${name}.runs`)
    const lines = fs.existsSync(file) ? fs.readFileSync(file, "utf8").split("\n").slice(0, -1) : []
    return lines.map((line) => JSON.parse(line))
  }

  /** Whether the program's next starts fail, as its service makes them. */
  setFailing(name, fails = true) {
    const file = path.join(this.folder, `${name}.fails`)
    if (fails) fs.writeFileSync(file, "")
    else fs.rmSync(file)
  }

  /** `fetch`, for a client out there. It follows no redirect. */
  fetch = async (input, options) => {
    const request = new Request(input, options)
    const { host, pathname, search } = new URL(request.url)
    const sent = https.request({
      host: "127.0.0.1",
      port: this.port,
      servername: host,
      ca: this.cert,
      path: pathname + search,
      method: request.method,
      headers: { ...Object.fromEntries(request.headers), host },
    })
    sent.end(Buffer.from(await request.arrayBuffer()))
    const [answer] = await once(sent, "response")
    return new Response(Readable.toWeb(answer), {
      status: answer.statusCode,
      headers: answer.headers,
    })
  }

  #carry(request, response) {
    const runs = PROGRAMS.flatMap((name) => this.runs(name))
    const run = runs.find(({ host, pid }) => host === request.headers.host && isAlive(pid))
    if (!run) return response.writeHead(530).end()
    const headers = { ...request.headers, ...(this.misroute && { host: "localhost" }) }
    const url = new URL(request.url, this.misroute ?? run.target)
    const forwarded = http.request(url, { method: request.method, headers }, (answer) => {
      answer.pipe(response.writeHead(answer.statusCode, answer.headers))
    })
    request.pipe(forwarded.on("error", () => response.destroy()))
  }
}
