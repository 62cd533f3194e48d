// What `connect` prints must work as it stands.
import assert from "node:assert/strict"
import fs from "node:fs"
import { test } from "node:test"
import { Client } from "@modelcontextprotocol/sdk/client/index.js"
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js"
import { binary, Place } from "../support/place.js"
import { Caller, connectHttp, serve } from "../support/servers.js"
import { output } from "./support.js"

const SECTIONS = {
  opencode: "mcp",
  claude: "mcpServers",
  cursor: "mcpServers",
  vscode: "servers",
  codex: "mcp_servers",
  gemini: "mcpServers",
}
const TOML_TO_JSON = "import json, sys, tomllib; print(json.dumps(tomllib.loads(sys.stdin.read())))"

/** Starts the server of a stdio entry, as a client would. */
async function start(place, found) {
  const [command, ...args] = [found.command, found.args ?? []].flat()
  const client = new Client({ name: "test", version: "0" })
  const env = { HOME: place.home, ...found.env, ...found.environment }
  await client.connect(new StdioClientTransport({ command, args, env, cwd: "/" }))
  place.defer(() => client.close())
  return new Caller(client)
}

async function entry(place, client, ...args) {
  let text = await output(place, ["connect", client, ...args])
  if (client === "codex")
    text = await output(place, ["-c", TOML_TO_JSON], {
      program: "python3",
      input: text,
      env: process.env,
    })
  return JSON.parse(text)[SECTIONS[client]].notioncode
}

test("each stdio configuration starts a server for the project, whatever its name", async (t) => {
  const place = new Place(t)
  const root = place.folder(`my "app" 'é' \\ $HOME`)
  for (const name of Object.keys(SECTIONS)) {
    const server = await start(place, await entry(place, name, root))
    assert.equal((await server.sh("pwd")).trim(), root)
    await server.client.close()
  }
  assert.match((await place.run(["connect", "gemini", root])).stderr, /for a variable/)
  assert.equal((await entry(place, "claude")).args[1], place.root)
  assert.equal((await place.run(["connect", "claude", place.home])).code, 1)
})

test("a policy that the user has chosen outlasts the one that connect prints", async (t) => {
  const byVariable = new Place(t, { env: { OPENCODE_MCP_POLICY: "ask" } })
  const byFile = new Place(t)
  byFile.write(`${byFile.config}/config.toml`, 'policy = "ask"\n')
  for (const place of [byVariable, byFile]) {
    const server = await start(place, await entry(place, "claude"))
    await server.asks("bash", { command: "touch made" }, "bash")
  }
})

test("VS Code asks for the token as a secret input", async (t) => {
  const place = new Place(t, { env: { OPENCODE_MCP_PORT: "9000" } })
  const { servers, inputs } = JSON.parse(await output(place, ["connect", "vscode", "--http"]))
  assert.equal(servers.notioncode.headers.Authorization, `Bearer \${input:${inputs[0].id}}`)
  assert.equal(inputs[0].password, true)
})

test("each HTTP configuration names the running server, and holds the token only when asked", async (t) => {
  const { place, url } = await serve(t, { transport: "http" })
  for (const name of Object.keys(SECTIONS)) {
    const { stdout, stderr } = await place.run(["connect", name.toUpperCase(), "--http"])
    assert.match(stdout, /OPENCODE_MCP_TOKEN|input:notioncode-token/)
    assert.ok(!(stdout + stderr).includes(place.token()))
    const found = await entry(place, name, "--show-token")
    await connectHttp(place, found.url, {
      token: (found.headers ?? found.http_headers).Authorization.split(" ")[1],
    })
    const withOauth = await entry(place, name, "--oauth")
    assert.deepEqual(
      [withOauth.url, withOauth.headers, withOauth.oauth],
      [url, undefined, undefined],
    )
  }
})

test("hosted clients get steps with the public URL, and need one", async (t) => {
  const place = new Place(t, { env: { OPENCODE_MCP_TOKEN: "a-token-that-is-long-enough" } })
  const env = { OPENCODE_NOTION_MCP_URL: "https://code.example.com" }
  for (const name of ["chatgpt", "notion"]) {
    const { code, stderr } = await place.run(["connect", name])
    assert.deepEqual([code, /set OPENCODE_NOTION_MCP_URL/.test(stderr)], [1, true])
    assert.match(
      await output(place, ["connect", name], { env }),
      /URL: https:\/\/code\.example\.com\/mcp\n/,
    )
  }
  for (const args of [
    ["chatgpt"],
    ["notion"],
    ["opencode"],
    ["opencode", "--http"],
    ["opencode", "--show-token"],
  ]) {
    const { stdout, stderr } = await place.run(["connect", ...args], { env })
    assert.equal(
      (stdout + stderr).includes(place.env.OPENCODE_MCP_TOKEN),
      args.includes("--show-token"),
    )
  }
})

test("it warns of a binary that lives in the cache of npx", async (t) => {
  const place = new Place(t)
  const program = `${place.folder("home/.npm/_npx/1234")}/notioncode`
  fs.copyFileSync(binary, program)
  assert.match((await place.run(["connect", "claude"], { program })).stderr, /is in a cache/)
  assert.doesNotMatch((await place.run(["connect", "claude"])).stderr, /is in a cache/)
})
