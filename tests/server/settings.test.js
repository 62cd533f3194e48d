// Settings are read as people write them, and a bad one stops the start.
import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"
import test from "node:test"
import { binary, eventually, Place, runtime } from "../support/place.js"
import { serve } from "../support/servers.js"

async function refusal(place, env, args = ["serve", place.root]) {
  const { code, stdout, stderr } = await place.run(args, { env })
  assert.deepEqual([code, stdout], [1, ""], stderr)
  return stderr
}

test("a bad setting is refused by name, with what is allowed", async (t) => {
  const place = new Place(t)
  for (const [name, value, words] of [
    ["OPENCODE_MCP_WAIT_MAX_SECONDS", "51", /from 0 to 50/],
    ["OPENCODE_MCP_JOB_TIMEOUT_SECONDS", "4", /from 5 to 3600/],
    ["OPENCODE_MCP_MAX_JOBS", "many", /from 8 to 256/],
    ["OPENCODE_MCP_MAX_CONCURRENT", "-1", /from 1 to 32/],
    ["OPENCODE_MCP_PORT", "70000", /from 0 to 65535/],
    ["OPENCODE_MCP_HOST", "some where", /IP address/],
    ["OPENCODE_MCP_TOKEN", "hunter2", /at least 24/],
    ["OPENCODE_NOTION_MCP_URL", "http://example.com/mcp", /https/],
    ["OPENCODE_NOTION_MCP_URL", "https://me:hunter2@example.com/mcp", /no credentials/],
    ["OPENCODE_NOTION_MCP_URL", "https://example.com/mcp?key=hunter2", /query/],
    ["OPENCODE_MCP_PERMISSIONS", "{edit", /not valid JSON/],
    ["OPENCODE_MCP_PERMISSIONS", '{"bash":"maybe"}', /allow, ask or deny/],
    ["OPENCODE_MCP_PERMISSIONS", '{"write":"deny"}', /edit covers write/],
    ["OPENCODE_MCP_APPROVER", "nobody", /client or operator/],
    ["OPENCODE_MCP_SANDBOX", "partly", /on or off/],
    ["OPENCODE_MCP_LSP", '{"a":{"command":"b"}}', /true, false, or an object/],
    ["OPENCODE_MCP_ALLOW_READ", "/no/such/folder", /No such file/],
    ["OPENCODE_MCP_ALLOW_ENV", "NOTION_TOKEN_V2", /never reaches a worker/],
    ...["BASE_URL", "MCP_DEFAULT_MODEL", "MCP_DEFAULT_AGENT", "MCP_SHELL_BACKEND"].map((end) => [
      `OPENCODE_${end}`,
      "x",
      /never delegates/,
    ]),
  ]) {
    const message = await refusal(place, { [name]: value })
    assert.match(message, words)
    assert.ok(message.includes(name) && !message.includes("hunter2"), message)
  }
  assert.match(
    await refusal(place, { OPENCODE_MCP_MAX_JOBS: "8", OPENCODE_MCP_MAX_CONCURRENT: "9" }),
    /MAX_CONCURRENT.*MAX_JOBS \(8\)/,
  )
  assert.equal(
    (
      await place.run(["serve", place.root], {
        env: { OPENCODE_MCP_UNHEARD_OF: "1", OPENCODE_CONFIG: "x", OPENCODE_MCP_TOKEN: "" },
      })
    ).code,
    0,
  )

  const file = path.join(place.config, "config.toml")
  for (const [text, words] of [
    ["prot = 1", /unknown setting `prot`/],
    ["\nmax_jobs = 1", /`max_jobs` in .*8 to 256/],
    ["\ntoken = hunter2", /line 2/],
  ]) {
    place.write(file, text)
    const message = await refusal(place)
    assert.match(message, words)
    assert.doesNotMatch(message, /hunter2/)
  }
})

test("a root that would expose the home or notioncode itself is refused, with the remedy", async (t) => {
  const place = new Place(t)
  fs.symlinkSync(place.home, place.path("home"))
  for (const root of [
    place.home,
    place.base,
    "/",
    place.path("home"),
    place.folder(place.state),
    place.folder(place.config),
    runtime,
    path.dirname(binary),
  ]) {
    assert.match(
      await refusal(place, {}, ["serve", root]),
      /overlaps .*choose a project's own folder/,
    )
  }
  assert.match(
    await refusal(place, { OPENCODE_MCP_STATE_DIR: "not/yet" }),
    /state directory.*OPENCODE_MCP_STATE_DIR/,
  )
  assert.match(await refusal(place, {}, ["serve", "missing"]), /cannot use missing/)
  assert.match(await refusal(place, {}, ["serve"]), /OPENCODE_MCP_ROOT/)
})

test("config.toml works as it is saved, keeps the order of rules, and yields to variables and flags", async (t) => {
  const place = new Place(t)
  const lines = [
    'Approver = " Operator "',
    'max-jobs = "16"',
    "port = 1",
    'root = "~/../project"',
    "[permissions.bash]",
    '"t*" = "Allow"',
    '"*e" = "deny"',
    'true = "allow"',
  ]
  const text = `\uFEFF${lines.join("\r\n")}\r\n`
  for (const saved of [Buffer.from(text), Buffer.from(text, "utf16le")]) {
    place.write(path.join(place.config, "config.toml"), saved)
    const server = await serve(t, { place, launch: (line) => line.slice(0, 2) })
    assert.ok(
      !(await server.client.listTools()).tools.some(
        ({ name }) => name === "opencode_permission_reply",
      ),
    )
    await server.sh("true")
    await server.fails("bash", { command: "tee" }, /denied/)
  }
  const client = await serve(t, { place, env: { OPENCODE_MCP_APPROVER: " CLIENT" } })
  assert.equal((await client.client.listTools()).tools.length, 22)

  const env = { OPENCODE_MCP_PORT: "1", OPENCODE_MCP_DEFAULT_DIRECTORY: place.home }
  const child = place.start(["serve", "--http", "--port", "0", "."], { env })
  assert.notEqual(
    await eventually("its port", () => /:(\d+)\/mcp/.exec(child.output.stderr)?.[1]),
    "1",
  )
})
