// An OAuth client in plain HTTP, and other things that the tests of this folder share.
import assert from "node:assert/strict"
import { spawnSync } from "node:child_process"
import { createHash, randomBytes } from "node:crypto"
import { once } from "node:events"
import http from "node:http"
import net from "node:net"
import { binary } from "../support/place.js"

export const OAUTH = { OPENCODE_MCP_OAUTH: "on" }
export const REDIRECT = "https://client.example/back"

/** An `authProvider` for the official client, and what it has `kept`. */
export function keptInMemory(clientName) {
  const kept = {}
  const keep = (name) => (value) => Object.assign(kept, { [name]: value })
  const authProvider = {
    redirectUrl: REDIRECT,
    clientMetadata: { client_name: clientName, redirect_uris: [REDIRECT] },
    clientInformation: () => kept.client,
    saveClientInformation: keep("client"),
    tokens: () => kept.tokens,
    saveTokens: keep("tokens"),
    codeVerifier: () => kept.verifier,
    saveCodeVerifier: keep("verifier"),
    redirectToAuthorization: keep("url"),
  }
  return { kept, authProvider }
}

/** Runs the calling test file again in a network that has only loopback, and returns only there. */
export function enterLoopbackOnly() {
  if (process.argv[2] === "isolated") return
  const again = [process.execPath, ...process.execArgv, process.argv[1], "isolated"]
  const inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "-", ...again]
  const { status } = spawnSync("unshare", ["--map-root-user", "--net", ...inside], {
    stdio: "inherit",
  })
  process.exit(status ?? 1)
}

export async function freePort() {
  const server = net.createServer()
  await once(server.listen(0, "127.0.0.1"), "listening")
  const { port } = server.address()
  await once(server.close(), "close")
  return port
}

/** The output of a command that must succeed. */
export async function output(place, args, options) {
  const { code, stdout, stderr } = await place.run(args, options)
  assert.equal(code, 0, stdout + stderr)
  return stdout
}

/** Starts the binary with a terminal. Its standard input is the keyboard. */
export function onTerminal(place, args, env) {
  const line = ["exec", `'${binary}'`, ...args].join(" ")
  return place.start(["-qec", line, "/dev/null"], {
    program: "script",
    env: { TERM: "xterm", ...env },
  })
}

/** A loopback proxy to `target()` that adds `headers`. Returns its origin. */
export async function relay(test, target, headers = {}) {
  const server = http.createServer((request, response) => {
    const options = { method: request.method, headers: { ...request.headers, ...headers } }
    const forwarded = http.request(new URL(request.url, target()), options, (answer) => {
      answer.pipe(response.writeHead(answer.statusCode, answer.headers))
    })
    request.pipe(forwarded.on("error", () => response.destroy()))
  })
  await once(server.listen(0, "127.0.0.1"), "listening")
  test.after(() => server.close().closeAllConnections())
  return `http://127.0.0.1:${server.address().port}`
}

export function post(url, body, token) {
  const headers = {
    "content-type": "application/json",
    ...(token && { authorization: `Bearer ${token}` }),
  }
  return fetch(url, { method: "POST", headers, body: JSON.stringify(body) })
}

/**
 * Opens an authorization URL as a browser would: the page's `url`, `html` and `code`, and `next()`
 * to follow it.
 */
export async function visit(url) {
  const response = await fetch(url)
  const html = await response.text()
  const next = async () => {
    const location = (await fetch(response.url, { redirect: "manual" })).headers.get("location")
    return location && new URL(location)
  }
  return {
    url: response.url,
    status: response.status,
    html,
    code: /id=code>([A-Z-]+)</.exec(html)?.[1],
    next,
  }
}

export class App {
  verifier = randomBytes(32).toString("base64url")

  /** `identity` is `{client_id, client_secret?}`. */
  constructor(server, identity) {
    Object.assign(this, { server, identity })
  }

  static async register(server, metadata = {}) {
    const defaults = {
      client_name: "Test app",
      redirect_uris: [REDIRECT],
      token_endpoint_auth_method: "none",
    }
    const response = await post(new URL("/register", server.url), { ...defaults, ...metadata })
    const { client_id, client_secret, error } = await response.json()
    return Object.assign(new App(server, { client_id, ...(client_secret && { client_secret }) }), {
      error,
    })
  }

  authorizeUrl(overrides = {}) {
    const query = new URLSearchParams({
      client_id: this.identity.client_id,
      response_type: "code",
      redirect_uri: REDIRECT,
      code_challenge: createHash("sha256").update(this.verifier).digest("base64url"),
      code_challenge_method: "S256",
      resource: this.server.url,
      ...overrides,
    })
    return new URL(`/authorize?${query}`, this.server.url).href
  }

  /** The answer's fields, and its `status`. */
  async form(path, fields, headers) {
    const body = new URLSearchParams({ ...this.identity, ...fields })
    const response = await fetch(new URL(path, this.server.url), { method: "POST", body, headers })
    return { status: response.status, ...JSON.parse((await response.text()) || "{}") }
  }

  async approvedCode(overrides, ...flags) {
    const page = await visit(this.authorizeUrl(overrides))
    await output(this.server.place, ["approve", page.code, ...flags])
    return (await page.next()).searchParams.get("code")
  }

  redeem(code, fields, headers) {
    const grant = {
      grant_type: "authorization_code",
      code,
      code_verifier: this.verifier,
      redirect_uri: REDIRECT,
    }
    return this.form("/token", { ...grant, ...fields }, headers)
  }

  async signIn(overrides, ...flags) {
    const tokens = await this.redeem(await this.approvedCode(overrides, ...flags))
    assert.equal(tokens.status, 200, tokens.error_description)
    return tokens
  }

  refresh({ refresh_token }) {
    return this.form("/token", { grant_type: "refresh_token", refresh_token })
  }
}
