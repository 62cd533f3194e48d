// Who gets into the console, and what it keeps from a page. tests/clients has the real browser.
import assert from "node:assert/strict"
import { test } from "node:test"
import { App, OAUTH, output, relay } from "../clients/support.js"
import { ALLOW_ALL } from "../support/place.js"
import { serve } from "../support/servers.js"
import { links, send, Tab } from "./support.js"

const SECRET = "canary-value-8f3a9c1d7e5b"

test("the console", { timeout: 120_000 }, async (t) => {
  let server
  const tunnel = await relay(t, () => server.url)
  const env = {
    ...ALLOW_ALL,
    ...OAUTH,
    OPENCODE_NOTION_MCP_URL: tunnel,
    OPENCODE_MCP_ALLOW_HOSTS: new URL(tunnel).host,
  }
  server = await serve(t, { transport: "http", env, files: { ".env": `API_KEY=${SECRET}\n` } })
  const { place } = server
  const origin = new URL(server.url).origin
  const tab = await Tab.pair(place)
  const statuses = (visitor, headers) =>
    Promise.all(
      ["pair", "view", "act"].map(async (path) => (await visitor.post(path, {}, headers)).status),
    )

  await t.test("a link outlasts a preview, and pairs once even in a race", async () => {
    const link = (await links(place)).public
    const { status, text, headers } = await send(link, { method: "GET" })
    assert.ok(status === 200 && !text.includes(place.root))
    assert.match(headers["content-security-policy"], /default-src 'none'.*frame-ancestors 'none'/)
    const tries = await Promise.all([1, 2, 3, 4].map(() => Tab.withLink(link).post("pair")))
    assert.deepEqual(tries.map(({ status }) => status).sort(), [200, 401, 401, 401])
    assert.ok(tries.every(({ headers }) => !headers["set-cookie"]))
    assert.equal((await new Tab(tunnel, tries.find(({ key }) => key).key).view()).status, 200)
  })

  await t.test("no token of another kind gets in, and a key opens nothing else", async () => {
    const app = await App.register({ place, url: `${tunnel}/mcp` })
    const { access_token } = await app.signIn()
    for (const token of [place.token(), place.token("control-token"), access_token, "x"]) {
      for (const at of [origin, tunnel]) {
        assert.deepEqual(await statuses(new Tab(at, token)), [401, 401, 401])
      }
    }
    assert.equal((await Tab.withLink((await links(place)).local).view()).status, 401)
    assert.equal((await tab.post("pair")).status, 401)
    const headers = { authorization: `Bearer ${tab.key}` }
    assert.equal((await send(server.url, { headers, body: {} })).status, 401)
  })

  await t.test("a key holds only at the address where it was paired", async () => {
    assert.equal((await new Tab(tunnel, tab.key).view()).status, 401)
    for (const headers of [
      { origin: "http://127.0.0.1:3000" },
      { origin: "null" },
      { origin: "" },
      { host: "rebound.example", origin: "http://rebound.example" },
    ]) {
      assert.deepEqual(await statuses(tab, headers), [403, 403, 403])
    }
    const rebound = { method: "GET", headers: { host: "rebound.example" } }
    assert.equal((await send(`${origin}/console`, rebound)).status, 403)
  })

  await t.test("a command and webfetch get no link, and nothing but the shell", async () => {
    const curl = (at) =>
      `curl -s -w ' %{http_code}' -H 'Origin: ${at}' -H 'Authorization: Bearer x' -d {} ` +
      `${at}/console/view; true`
    assert.match(await server.sh(curl(tunnel)), /not paired.* 401/)
    assert.doesNotMatch(await server.sh(curl(origin)), /not paired| 200/)
    await server.fails("webfetch", { url: `${origin}/console` }, /notioncode itself/)
    const read = `echo ${place.state}/control-token ${place.state}/state.db | xargs cat | wc -c`
    assert.match(await server.sh(read), /^0$/m)
  })

  await t.test("bad input is refused, and leaves it working", async () => {
    assert.equal((await tab.post("act", { op: "restore" })).status, 400)
    assert.equal((await tab.post("act", { op: "answer", id: "x", verdict: "once" })).status, 404)
    assert.match((await tab.view("x".repeat(70_000))).error, /too large/)
    assert.match((await tab.view("#/chat/x/y")).html, /no longer served/)
    assert.match((await tab.view("#/<b>")).html, /no such page/)
  })

  await t.test("secrets are masked in summaries, diffs and output", async () => {
    await server.sh(`cp .env copy.txt # ${SECRET}`)
    await server.ok("opencode_process_start", { command: "cat .env; sleep 600" })
    const [, chat] = await tab.until("#/", /href="#\/chat\/([^"]+)"/)
    await tab.until(`#/changes/${chat}`, /API_KEY=/)
    await tab.until("#/processes", /API_KEY=/)
    for (const location of ["#/", `#/chat/${chat}`, `#/changes/${chat}`, "#/processes"]) {
      assert.ok(!(await tab.view(location)).html.includes(SECRET), location)
    }
  })

  await t.test("a revocation ends a held poll", async () => {
    const held = tab.view("#/request/none", await tab.view("#/request/none"))
    const { browsers } = JSON.parse(await output(place, ["console", "--list", "--json"]))
    await output(place, ["console", "--revoke", browsers[0].id])
    assert.equal((await held).status, 401)
    const unused = Tab.withLink((await links(place)).local)
    await output(place, ["console", "--revoke", "all"])
    assert.equal((await unused.post("pair")).status, 401)
    assert.match(await output(place, ["console", "--list"]), /No browser/)
  })
})

test("a reply links to its request, and with a console open the call waits", {
  timeout: 40_000,
}, async (t) => {
  const server = await serve(t, { transport: "http", files: { ".env": `API_KEY=${SECRET}\n` } })
  const tab = await Tab.pair(server.place)
  const first = await server.asks("read", { filePath: ".env" }, "read")
  const { id } = first.permission
  assert.ok(first.text.includes(`${tab.origin}/console#/request/${id}`), first.text)
  await tab.until(`#/request/${id}`, /Read this file/)
  await tab.post("act", { op: "answer", id, verdict: "reject", reason: "Not today" })
  assert.match((await server.settled(first)).text, /Not today/)

  // What the client can answer is not held for a console that is merely open.
  const open = tab.view("#/", await tab.view())
  await server.reply(await server.asks("bash", { command: "true" }, "bash"))
  await open

  const shown = tab.until("#/", /class="[^"]*request" id="([^"]+)"/)
  await tab.view()
  const second = server.ok("read", { filePath: ".env" })
  await tab.post("act", { op: "answer", id: (await shown)[1], verdict: "once" })
  assert.match((await second).text, /canary-value/)
})
