// OAuth, from discovery to revocation.
import assert from "node:assert/strict"
import fs from "node:fs"
import http from "node:http"
import path from "node:path"
import { test } from "node:test"
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js"
import { Client } from "@modelcontextprotocol/sdk/client/index.js"
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js"
import { runSql } from "../support/database.js"
import { ALLOW_ALL, eventually } from "../support/place.js"
import { Caller, connectHttp, serve } from "../support/servers.js"
import { website } from "../support/web.js"
import {
  App,
  freePort,
  keptInMemory,
  OAUTH,
  onTerminal,
  output,
  post,
  REDIRECT,
  visit,
} from "./support.js"

const start = (t, { env, ...options } = {}) =>
  serve(t, { transport: "http", env: { ...OAUTH, ...env }, ...options })
const ping = (server, token) => post(server.url, { jsonrpc: "2.0", id: 1, method: "ping" }, token)
const works = async (server, { access_token }) => (await ping(server, access_token)).status === 200
const json = async (place, ...args) => JSON.parse(await output(place, [...args, "--json"]))
const caller = async ({ place, url }, tokens) =>
  new Caller(await connectHttp(place, url, { token: tokens.access_token }))
const pass = (place, seconds) =>
  runSql(place, `UPDATE oauth_grants SET renewed = renewed - ${seconds}`)

test("when it is off, its paths are 404", async (t) => {
  const server = await serve(t, { transport: "http" })
  const metadata = ["protected-resource", "protected-resource/mcp", "authorization-server"]
  const paths = ["register", "authorize", "authorize/wait", "token", "revoke"]
  for (const name of [...paths, ...metadata.map((name) => `.well-known/oauth-${name}`)]) {
    for (const method of ["GET", "POST"]) {
      assert.equal((await fetch(new URL(`/${name}`, server.url), { method })).status, 404, name)
    }
  }
  assert.equal((await ping(server)).headers.get("www-authenticate"), "Bearer")
})

// On a server of its own: where `approve` has just been watching, a call waits for the answer.
test("tools:read can read, and can neither act nor see what others did", async (t) => {
  const files = { "a.txt": "hello\n", ".env": "KEY=hidden\n" }
  const server = await start(t, { files, env: ALLOW_ALL })
  const app = await App.register(server)
  const asked = await app.signIn({ scope: "tools:read offline_access" })
  const narrowed = await app.signIn({ scope: "tools:read tools:execute" }, "--read-only")
  assert.deepEqual([asked.scope, narrowed.scope], ["tools:read", "tools:read"])
  const reader = await caller(server, await app.refresh(asked))
  const names = async ({ client }) =>
    (await client.listTools()).tools.map(({ name }) => name).sort()
  const own = [
    "opencode_batch_read",
    "opencode_job_list",
    "opencode_job_result",
    "opencode_native_info",
  ]
  assert.deepEqual(await names(reader), ["glob", "grep", ...own, "opencode_project_open", "read"])
  for (const name of await names(server)) {
    if (!(await names(reader)).includes(name))
      await reader.fails(name, {}, /needs the scope tools:execute/)
  }
  const read = await reader.ok("read", { filePath: "a.txt" })
  await reader.ok("opencode_job_result", { job_id: read.job_id })

  const secret = await server.asks("read", { filePath: ".env" }, "read")
  await server.place.run(["approve", secret.permission.id])
  for (const { job_id } of [secret, await server.ok("bash", { command: "cat .env" })]) {
    await reader.fails("opencode_job_result", { job_id }, /no jobs but its own/)
  }
  await server.ok("opencode_process_start", { command: "cat" })
  const { jobs, processes } = await reader.call("opencode_job_list")
  assert.deepEqual([jobs.map(({ job_id }) => job_id), processes], [[read.job_id], []])
  const calls = [{ tool: "read", arguments: { filePath: "a.txt" } }]
  const [mine] = (await reader.ok("opencode_batch_read", { calls })).results
  await reader.ok("opencode_job_result", { job_id: mine.job_id })
  const [theirs] = (await server.ok("opencode_batch_read", { calls })).results
  await reader.fails("opencode_job_result", { job_id: theirs.job_id }, /its own/)
  calls.push({ tool: "webfetch", arguments: { url: server.url } })
  await reader.fails("opencode_batch_read", { calls }, /needs the scope tools:execute/)
  assert.doesNotMatch((await reader.call("opencode_project_open")).text, /Running processes/)
  await (await caller(server, narrowed)).fails(
    "opencode_job_result",
    { job_id: read.job_id },
    /its own/,
  )
  assert.match((await reader.asks("read", { filePath: ".env" }, "read")).text, /Only the user can/)
})

test("on one server", async (t) => {
  const files = { "a.txt": "hello\n", ".env": "KEY=hidden\n" }
  const server = await start(t, { files, env: ALLOW_ALL })
  const { place } = server
  const app = await App.register(server)

  await t.test("the official client signs in, and calls at once across an expiry", async () => {
    const { kept, authProvider } = keptInMemory("SDK")
    // No refresh is sent until every call has met the expired token.
    const refreshes = []
    let together
    const inStep = async (url, options) => {
      const token = options?.body?.get?.("refresh_token")
      if (token) {
        refreshes.push(token)
        await eventually("every refresh", () => refreshes.length >= together)
      }
      return fetch(url, options)
    }
    const transport = () =>
      new StreamableHTTPClientTransport(new URL(server.url), { authProvider, fetch: inStep })
    const first = transport()
    await assert.rejects(
      new Client({ name: "test", version: "0" }).connect(first),
      UnauthorizedError,
    )
    const page = await visit(kept.url)
    await output(place, ["approve", ` ${page.code.toLowerCase().replace("-", " ")} `])
    await first.finishAuth((await page.next()).searchParams.get("code"))

    const client = new Client({ name: "test", version: "0" })
    await client.connect(transport())
    place.defer(() => client.close())
    const signedIn = new Caller(client)
    for (const calls of [2, 12, 1]) {
      const expired = kept.tokens
      await pass(place, 8 * 3600)
      assert.equal(await works(server, expired), false)
      refreshes.length = 0
      together = calls
      const read = () => signedIn.ok("read", { filePath: "a.txt" })
      await Promise.all(Array.from({ length: calls }, read))
      assert.deepEqual(refreshes, Array(calls).fill(expired.refresh_token))
      assert.notEqual(kept.tokens.refresh_token, expired.refresh_token)
      assert.equal(await works(server, expired), false)
    }
    await server.ok("read", { filePath: "a.txt" })
  })

  await t.test("only the page's code approves, and the client's name stays text", async () => {
    const named = await App.register(server, { client_name: "<b>x</b>\u001b[2J\nAllowed." })
    const page = await visit(named.authorizeUrl({ state: "a&b=c é", unknown: "ignored" }))
    assert.ok(page.html.includes("&lt;b&gt;x"))
    const listing = await output(place, ["approve"], { input: "y\n" })
    assert.ok(listing.includes(String.raw`<b>x</b>\u{1b}[2J\nAllowed.`), listing)
    const { sign_ins } = await json(place, "approve")
    assert.ok(!(listing + JSON.stringify(sign_ins)).includes(page.code))
    for (const guess of [sign_ins[0].id, "y", "", "BBBB-BBBB", "%"]) {
      assert.equal((await place.run(["approve", guess])).code, 1, guess)
    }
    assert.equal(await page.next(), null)

    await output(place, ["approve", sign_ins[0].id, "--reject"])
    const answer = Object.fromEntries((await page.next()).searchParams)
    assert.deepEqual(answer, {
      error: "access_denied",
      iss: new URL(server.url).origin,
      state: "a&b=c é",
    })
    assert.equal((await place.run(["approve", page.code])).code, 1)
  })

  await t.test(
    "on a terminal, y grants nothing, the code picks one, and other requests are not held up",
    async () => {
      const [theirs, mine] = [await visit(app.authorizeUrl()), await visit(app.authorizeUrl())]
      const desk = onTerminal(place, ["approve", "--watch"])
      const answer = async (prompt, line) => {
        await eventually(prompt, () => desk.output.stdout.includes(prompt))
        desk.output.stdout = ""
        desk.stdin.write(`${line}\n`)
      }
      await answer("type the code", "y")
      await answer("Not answered", mine.code)
      await eventually("the approval", mine.next)
      const read = server.call("read", { filePath: ".env" })
      await answer("Allow once?", "n")
      assert.equal((await server.settled(await read)).status, "failed")
      assert.equal(await theirs.next(), null)
      desk.stdin.write("\u0003")
      await desk.ended
    },
  )

  await t.test("a bad request gets a page, and is never redirected", async () => {
    const redirects = [
      `${REDIRECT}/`,
      `${REDIRECT}?x`,
      REDIRECT.toUpperCase(),
      "https://other.example/back",
    ]
    for (const overrides of [
      ...redirects.map((redirect_uri) => ({ redirect_uri })),
      { client_id: "client_unknown" },
      {
        client_id: `dynamic_${Buffer.from('{"n":"x","r":["javascript://x"],"s":"tools:read"}').toString("base64url")}`,
      },
      { code_challenge_method: "plain" },
      { code_challenge: "" },
      { response_type: "token" },
      { resource: "https://other.example/mcp" },
      { state: "x".repeat(5000) },
    ]) {
      const response = await fetch(app.authorizeUrl(overrides), { redirect: "manual" })
      assert.deepEqual(
        [response.status, response.headers.get("location")],
        [400, null],
        JSON.stringify(overrides),
      )
    }
  })

  await t.test("registration takes only safe redirects, and fetches nothing", async () => {
    for (const uri of [
      "http://a.example/",
      "javascript:x",
      "data://x",
      "https://a.example/#x",
      "https://u@a.example",
    ]) {
      assert.equal(
        (await App.register(server, { redirect_uris: [uri] })).error,
        "invalid_redirect_uri",
        uri,
      )
    }
    const many = Array.from({ length: 200 }, (_, index) => `${REDIRECT}/${index}`)
    assert.equal(
      (await App.register(server, { redirect_uris: many })).error,
      "invalid_client_metadata",
    )
    assert.equal(
      (await post(new URL("/register", server.url), { client_name: "x".repeat(20_000) })).status,
      413,
    )

    const { url, requests } = await website(t, {})
    const redirect_uris = [url, "cursor://anysphere.cursor-mcp/oauth/callback"]
    const linked = await App.register(server, {
      redirect_uris,
      logo_uri: url,
      jwks_uri: url,
      client_uri: url,
    })
    assert.equal(
      (await visit(linked.authorizeUrl({ redirect_uri: url, request_uri: url }))).status,
      200,
    )
    assert.equal((await visit(app.authorizeUrl({ client_id: url }))).status, 400)
    assert.deepEqual(requests, [])
  })

  await t.test(
    "a code needs its own client, verifier, redirect and resource, and works once",
    async () => {
      const code = await app.approvedCode()
      const other = await App.register(server, { client_name: "Other" })
      for (const [fields, error] of [
        [{ code_verifier: "x".repeat(43) }, "invalid_grant"],
        [{ code_verifier: "" }, "invalid_grant"],
        [{ redirect_uri: `${REDIRECT}/` }, "invalid_grant"],
        [other.identity, "invalid_grant"],
        [{ resource: "https://other.example/mcp" }, "invalid_target"],
        [{ grant_type: "client_credentials" }, "unsupported_grant_type"],
      ]) {
        assert.equal((await app.redeem(code, fields)).error, error, JSON.stringify(fields))
      }
      const tokens = await app.redeem(code)
      assert.equal(await works(server, tokens), true)
      assert.equal((await app.redeem(code)).error, "invalid_grant")
      assert.equal(await works(server, tokens), false)
    },
  )

  await t.test("an app may use any loopback port, and nothing else may differ", async () => {
    const known = ["http://127.0.0.1:5000/back", "http://localhost/back?a=1", "http://[::1]:7/back"]
    const native = await App.register(server, { redirect_uris: [...known, REDIRECT] })
    for (const redirect_uri of [
      "http://127.0.0.1:65535/back",
      "http://127.0.0.1/back",
      "http://localhost:8/back?a=1",
      "http://[::1]/back",
      "http://[::1]:9/back",
    ]) {
      const code = await native.approvedCode({ redirect_uri })
      assert.equal((await native.redeem(code, { redirect_uri: known[0] })).status, 400)
      assert.equal((await native.redeem(code, { redirect_uri })).status, 200)
    }
    for (const redirect_uri of [
      "http://127.0.0.1:1/other",
      "http://127.0.0.1:1/back/",
      "http://127.0.0.1:1/back#x",
      "http://127.0.0.1:65536/back",
      "http://127.0.0.1:1@other.example/back",
      "http://127.0.0.1.other.example:1/back",
      "http://127.0.0.2:1/back",
      "https://127.0.0.1:1/back",
      "http://localhost:8/back",
      "https://client.example:8/back",
    ]) {
      assert.equal((await visit(native.authorizeUrl({ redirect_uri }))).status, 400, redirect_uri)
    }
  })

  await t.test("an unknown scope is ignored, and widens nothing", async () => {
    const reading = await App.register(server, { scope: "mcp tools:read" })
    assert.equal((await reading.signIn({ scope: "mcp" })).scope, "tools:read")
    for (const [scope, granted] of [
      ["mcp", "tools:read tools:execute"],
      ["openid  profile é", "tools:read tools:execute"],
      ["mcp tools:read *", "tools:read"],
      ["mcp,tools:read", "tools:read"],
    ]) {
      assert.equal((await app.signIn({ scope })).scope, granted)
    }
  })

  await t.test("a refresh may be repeated for a minute, and later ends the grant", async () => {
    const first = await app.signIn()
    const [second, twin] = await Promise.all([app.refresh(first), app.refresh(first)])
    for (const tokens of [first, second, twin, await app.refresh(twin), await app.refresh(first)]) {
      assert.equal(await works(server, tokens), true)
    }
    const other = await App.register(server, { client_name: "Other" })
    assert.equal((await other.refresh(first)).error, "invalid_grant")
    await pass(place, 60)
    for (const tokens of [first, second, twin]) {
      assert.equal(await works(server, tokens), tokens !== first)
    }
    assert.equal(await works(server, { access_token: second.refresh_token }), false)
    assert.equal((await app.refresh(first)).error, "invalid_grant")
    assert.deepEqual(
      [await works(server, second), (await app.refresh(second)).status],
      [false, 400],
    )
  })

  await t.test("the client or the owner can revoke", async () => {
    for (const name of ["access_token", "refresh_token"]) {
      for (const revoked of [0, 1]) {
        const first = await app.signIn()
        const both = [first, await app.refresh(first)]
        assert.equal((await app.form("/revoke", { token: both[revoked][name] })).status, 200)
        for (const tokens of both) {
          assert.equal(await works(server, tokens), false)
          assert.equal((await app.refresh(tokens)).status, 400)
        }
      }
    }
    const [kept, ended] = [await app.signIn(), await app.signIn()]
    const { id } = (await json(place, "oauth", "list")).grants.at(-1)
    assert.match(
      await output(place, ["oauth", "list"]),
      new RegExp(`${id} .*run commands\n.*Test app`),
    )
    assert.match(await output(place, ["oauth", "revoke", id]), /has started goes on/)
    assert.deepEqual([await works(server, kept), await works(server, ended)], [true, false])
    assert.equal((await place.run(["oauth", "revoke", id])).code, 1)
    await output(place, ["oauth", "revoke", "--all"])
    assert.equal(await works(server, kept), false)
    assert.match(
      (await ping(server, "x")).headers.get("www-authenticate"),
      /invalid_token.*resource_metadata=/,
    )
  })

  await t.test(
    "a flood is bounded, and costs no grant, sign-in or registered client its place",
    async () => {
      const tokens = await app.signIn()
      const register = ["oauth", "register", "Mine", "--redirect-uri", REDIRECT, "--read-only"]
      const { clientId, clientSecret } = JSON.parse(await output(place, register))
      const early = await visit(app.authorizeUrl())
      let last
      for (let index = 0; index < 80; index++) {
        last = await visit(
          (await App.register(server, { client_name: `Flood ${index}` })).authorizeUrl(),
        )
      }
      assert.equal(last.status, 429)
      assert.equal((await json(place, "approve")).sign_ins.length, 64)
      await output(place, ["approve", early.code])
      assert.equal(await works(server, await app.refresh(tokens)), true)

      const mine = new App(server, { client_id: clientId })
      const code = await mine.approvedCode({ scope: "tools:execute" })
      assert.equal((await mine.redeem(code)).status, 401)
      assert.equal((await mine.redeem(code, { client_secret: "wrong" })).status, 401)
      const granted = await mine.redeem(
        code,
        {},
        { authorization: `Basic ${btoa(`${clientId}:${clientSecret}`)}` },
      )
      assert.equal(granted.scope, "tools:read")
      await output(place, ["oauth", "revoke", clientId])
      assert.equal(await works(server, granted), false)
    },
  )

  await t.test("a foreign Host is refused", async () => {
    const url = new URL("/.well-known/oauth-authorization-server", server.url)
    const response = await new Promise((resolve) =>
      http.get(url, { headers: { host: "other.example" } }, resolve),
    )
    assert.equal(response.resume().statusCode, 403)
  })
})

test("a grant is stored hashed, outlives a restart, and opens no other server", async (t) => {
  const first = await start(t, { env: { OPENCODE_MCP_PORT: String(await freePort()) } })
  const { place } = first
  const app = await App.register(first, { token_endpoint_auth_method: "client_secret_post" })
  const replaced = await app.signIn()
  const tokens = await app.refresh(replaced)
  const other = await start(t, { place, env: { OPENCODE_MCP_PORT: "0" } })
  assert.equal(await works(other, tokens), false)
  assert.equal((await new App(other, app.identity).refresh(tokens)).error, "invalid_grant")

  const files = fs.readdirSync(place.state).filter((name) => name.startsWith("state.db"))
  const stored = files.map((name) => fs.readFileSync(path.join(place.state, name), "latin1")).join()
  assert.ok(stored.includes("Test app"))
  for (const secret of [
    tokens.access_token,
    ...tokens.refresh_token.split("."),
    app.identity.client_secret,
  ]) {
    assert.ok(!stored.includes(secret))
  }

  for (const [setting, expected] of [
    ["off", false],
    ["on", true],
  ]) {
    const running = setting === "off" ? first : app.server
    running.child.kill()
    await running.child.ended
    app.server = await start(t, { place, env: { OPENCODE_MCP_OAUTH: setting } })
    assert.equal(await works(app.server, tokens), expected)
  }
  await runSql(place, "UPDATE oauth_grants SET renewed = strftime('%s')")
  assert.equal((await app.refresh(replaced)).error, "invalid_grant")
  assert.equal(await works(app.server, await app.refresh(tokens)), true)
})
