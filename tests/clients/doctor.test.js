// Each of doctor's checks, passing and failing.
import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"
import { test } from "node:test"
import { tree } from "../history/support.js"
import { FakeWeb } from "../notion/fake-web.js"
import { withoutTakingDescriptors } from "../sandbox/levels.js"
import { runSql } from "../support/database.js"
import { binary, Place } from "../support/place.js"
import { Daemon, serve } from "../support/servers.js"
import { website } from "../support/web.js"
import { freePort, output, relay } from "./support.js"

/** The checks by name, and the names of those that `failed`. */
async function doctor(place, env, ...flags) {
  const { code, stdout } = await place.run(["doctor", "--json", ...flags], { env })
  const { ok, checks } = JSON.parse(stdout)
  const failed = checks.filter(({ status }) => status === "failed").map(({ name }) => name)
  assert.deepEqual([ok, code], failed.length ? [false, 1] : [true, 0], stdout)
  return { ...Object.fromEntries(checks.map((check) => [check.name, check])), failed, stdout }
}

async function fails(place, env, name, remedy) {
  const report = await doctor(place, env)
  assert.deepEqual(report.failed, [name], report.stdout)
  assert.match(report[name].detail, remedy)
  return report[name].detail
}

test("what a new user has not chosen to use is no failure", async (t) => {
  const place = new Place(t, { env: { OPENCODE_MCP_PORT: String(await freePort()) } })
  const report = await doctor(place)
  for (const name of ["runtime", "ripgrep", "sandbox", "permissions", "port"])
    assert.equal(report[name].status, "ok")
  for (const name of ["daemon", "public-url", "plugin", "notion-login"])
    assert.equal(report[name].status, "skipped")
  assert.match(await output(place, ["doctor"]), /^ok +sandbox +Landlock ABI/m)
})

test("each fault of the machine has its remedy", async (t) => {
  const place = new Place(t)
  await fails(place, { OPENCODE_MCP_PORT: "many" }, "settings", /whole number/)
  await fails(
    place,
    { OPENCODE_MCP_RUNTIME_DIR: place.folder("empty") },
    "runtime",
    /notioncode setup/,
  )
  await fails(place, { OPENCODE_MCP_MAX_LANDLOCK_ABI: "1" }, "sandbox", /newer kernel/)
  const broken = place.write("../bin/rg", "#!/bin/sh\nexit 1\n", { mode: 0o755 })
  await fails(place, { PATH: path.dirname(broken) }, "ripgrep", /install/)
  const { port } = new URL((await website(t, {})).url)
  await fails(place, { OPENCODE_MCP_PORT: port }, "port", /another OPENCODE_MCP_PORT/)

  fs.chmodSync(place.folder(place.state), 0o755)
  place.write(path.join(place.config, "config.toml"), 'token = "a-token-that-is-long-enough"', {
    mode: 0o644,
  })
  const detail = await fails(place, {}, "permissions", /chmod .*notioncode; chmod .*config\.toml/)
  await output(place, ["-c", detail.split("`")[1]], { program: "sh" })
  assert.deepEqual((await doctor(place)).failed, [])
})

test("with a project it does real work there, and leaves nothing behind", async (t) => {
  const place = new Place(t, { files: { a: "a\n" } })
  place.env.TMPDIR = place.folder("t")
  // The project's rules are for models, and must not fail the trial.
  place.write(path.join(place.config, "config.toml"), 'policy = "read-only"')
  const before = tree(place.base)
  const { project } = await doctor(place, {}, place.root)
  assert.equal(project.detail, `a read, a write, a command and an undo work in ${place.root}`)
  const ungated = await doctor(place, { OPENCODE_MCP_GATE: "off" }, ".")
  assert.match(ungated.project.detail, /^a read, a write and an undo work/)
  assert.deepEqual(tree(place.base), before)
})

test("where the gate cannot see connections, it says so and still tries the project", async (t) => {
  const place = new Place(t)
  const [program, ...args] = withoutTakingDescriptors([binary, "doctor", place.root])
  const asking = await place.run(args, { program })
  assert.match(asking.stdout, /^FAILED +gate .*SYS_PTRACE/m)
  assert.match(asking.stdout, /a command and an undo work/)
  const offline = await place.run(args, { program, env: { OPENCODE_MCP_NETWORK: "off" } })
  assert.equal(offline.code, 0, offline.stdout)
})

test("a project that cannot be worked in fails, with the cause", async (t) => {
  const place = new Place(t)
  for (const [folder, cause] of [
    ["missing", /cannot use missing/],
    [place.home, /overlaps your home/],
  ]) {
    assert.match((await doctor(place, {}, folder)).project.detail, cause)
  }
  for (const [options, cause] of [
    ["ro", /^FAILED +project +cannot write in .*Read-only/m],
    // Room for the scratch folder and its file, but for no new version.
    ["nr_inodes=3", /^FAILED +project .*`write` did not complete.*space/m],
  ]) {
    const script = `mount -t tmpfs -o ${options} none "$2" && "$1" doctor "$2"; ls -A "$2" >&2`
    const line = ["-Urm", "sh", "-c", script, "sh", binary, place.root]
    const { stdout, stderr } = await place.run(line, { program: "unshare" })
    assert.match(stdout, cause)
    assert.match(stderr, /^notioncode: 1 of \d+ checks failed\n$/)
  }
})

test("a damaged database fails, and its remedy works", async (t) => {
  const server = await serve(t, { transport: "http", files: { a: "" } })
  const { place } = server
  await server.ok("read", { filePath: "a" })
  assert.equal((await doctor(place)).database.status, "ok")
  server.child.kill()
  await server.child.ended
  await runSql(place, "PRAGMA wal_checkpoint(TRUNCATE)")
  const file = path.join(place.state, "state.db")
  const sound = fs.readFileSync(file)
  const moveAway = () => {
    for (const end of ["", "-wal", "-shm"]) fs.rmSync(file + end, { force: true })
  }
  const replace = (bytes) => {
    moveAway()
    place.write(file, bytes, { mode: 0o600 })
  }
  const remedy = /state\.db is damaged.*move state\.db/
  for (const bytes of [
    "This is not a database. ".repeat(200),
    sound.subarray(0, 50),
    sound.subarray(0, sound.length / 2),
    Buffer.from(sound).fill(0, 0, 16),
    Buffer.from(sound).fill(0xff, 100, 4096),
    Buffer.from(sound).fill(0, sound.length - 4096),
    Buffer.from(sound).fill(0x55, 8192, 12288),
  ]) {
    replace(bytes)
    await fails(place, {}, "database", remedy)
  }
  for (const [statement, words] of [
    ["DROP TABLE turns", remedy],
    ["ALTER TABLE oauth_grants RENAME COLUMN renewed TO other", remedy],
    ["PRAGMA user_version = 0", remedy],
    ["PRAGMA user_version = 999", /newer notioncode.*upgrade/],
  ]) {
    replace(sound)
    await runSql(place, statement)
    await fails(place, {}, "database", words)
  }
  moveAway()
  assert.deepEqual((await doctor(place)).failed, [])
  await (await serve(t, { place })).ok("read", { filePath: "a" })
})

test("the public URL must reach this very daemon, and gets no token", async (t) => {
  let target
  const env = {
    OPENCODE_NOTION_MCP_URL: await relay(t, () => target),
    OPENCODE_MCP_PORT: String(await freePort()),
  }
  const { place, mcp_url } = await Daemon.start(t, { env })
  target = mcp_url
  const report = await doctor(place)
  for (const name of ["port", "daemon", "public-url"])
    assert.equal(report[name].status, "ok", report.stdout)
  await fails(
    place,
    { OPENCODE_NOTION_MCP_URL: "http://127.0.0.1/other" },
    "public-url",
    /was started with/,
  )

  target = (await serve(t, { transport: "http", place, env: { OPENCODE_MCP_PORT: "0" } })).url
  await fails(place, {}, "public-url", /reaches another notioncode/)
  const stranger = await website(t, {})
  target = stranger.url
  await fails(place, {}, "public-url", /answers 404/)
  const seen = report.stdout + JSON.stringify(stranger.requests[0].headers)
  for (const name of ["mcp-token", "control-token"]) assert.ok(!seen.includes(place.token(name)))
  target = `http://127.0.0.1:${await freePort()}`
  await fails(place, {}, "public-url", /cannot reach .* start the tunnel/)
})

test("the plugin, the Notion login and the live check", async (t) => {
  const notion = await new FakeWeb().start()
  t.after(() => notion.close())
  const port = String(await freePort())
  const env = {
    NOTION_API_BASE: notion.base,
    OPENCODE_MCP_PORT: port,
    OPENCODE_NOTION_MCP_URL: `http://127.0.0.1:${port}`,
  }
  const place = new Place(t, { env })
  place.defer(() => place.run(["stop", "--force"]))
  await output(place, ["plugin", "install"])
  assert.deepEqual((await doctor(place, {}, "--notion")).failed, ["notion-login"])
  const account = path.join(place.config, "account.json")
  place.write(account, `\ufeff{\r\n  "token_v2": " ${notion.token} "\r\n}\r\n`, { mode: 0o644 })
  await fails(place, {}, "permissions", /chmod .*account\.json/)
  fs.chmodSync(account, 0o600)
  await fails(place, { NOTION_TOKEN_V2: "expired" }, "notion-login", /notioncode login/)

  const stranger = await website(t, {})
  const misdirected = await doctor(place, { OPENCODE_NOTION_MCP_URL: stranger.url }, "--notion")
  assert.deepEqual(
    [misdirected.failed, notion.connection, stranger.requests.length],
    [["public-url"], undefined, 1],
  )
  await output(place, ["stop"])

  const unstarted = await doctor(place, { OPENCODE_NOTION_MCP_URL: "" }, "--notion")
  assert.deepEqual([unstarted.failed, notion.turns.length], [["notion-connection"], 0])

  notion.script({ steps: [{ text: "ready" }] })
  const { failed, stdout, ...checks } = await doctor(place, {}, "--notion")
  for (const { status } of Object.values(checks)) assert.equal(status, "ok", stdout)
  assert.deepEqual([failed, "notion-connection" in checks, notion.turns.length], [[], true, 1])
  for (const secret of [notion.token, place.token()]) assert.ok(!stdout.includes(secret))

  notion.fail("runInferenceTranscript", { status: 400 })
  const { detail } = (await doctor(place, {}, "--notion"))["notion-chat"]
  assert.ok(/HTTP 400.*upgrade notioncode/.test(detail) && !detail.includes("doctor"), detail)

  await output(place, ["stop"])
  await serve(t, { transport: "http", place, env })
  assert.deepEqual((await doctor(place, {}, "--notion")).failed, ["port"])
  await fails(place, {}, "port", /standalone.*stop that server/)
  assert.match(
    (await place.run(["plugin", "start", "owner", place.root])).stderr,
    /standalone.*stop that server/,
  )
  await output(place, ["plugin", "uninstall"])
  assert.deepEqual((await doctor(place)).failed, [])
  await output(place, ["plugin", "install"])

  fs.appendFileSync(path.join(place.home, ".config/opencode/notioncode.ts"), "// An older version.")
  await fails(place, { OPENCODE_MCP_PORT: "0" }, "plugin", /notioncode plugin install/)
  assert.equal(notion.turns.length, 1)
})
