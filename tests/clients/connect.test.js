// What `connect` prints must work as it stands.
import assert from "node:assert/strict"
import { test } from "node:test"
import { Client } from "@modelcontextprotocol/sdk/client/index.js"
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js"
import { Place } from "../support/place.js"
import { Caller, connectHttp, serve } from "../support/servers.js"
import { output } from "./support.js"

const SECTIONS = {
  opencode: "mcp",
  claude: "mcpServers",
  cursor: "mcpServers",
  vscode: "servers",
  codex: "mcp_servers",
}
const TOML_TO_JSON = "import json, sys, tomllib; print(json.dumps(tomllib.loads(sys.stdin.read())))"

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
    const found = await entry(place, name, root)
    const [command, ...args] = [found.command, found.args ?? []].flat()
    const client = new Client({ name: "test", version: "0" })
    const env = { HOME: place.home, ...found.env, ...found.environment }
    await client.connect(new StdioClientTransport({ command, args, env, cwd: "/" }))
    assert.equal((await new Caller(client).call("opencode_native_info")).directory, root)
    await client.close()
  }
  assert.equal((await entry(place, "claude")).args[1], place.root)
  assert.equal((await place.run(["connect", "claude", place.home])).code, 1)
})

test("each HTTP configuration names the running server, and holds the token only when asked", async (t) => {
  const { place, url } = await serve(t, { transport: "http" })
  for (const name of Object.keys(SECTIONS)) {
    const { stdout, stderr } = await place.run(["connect", name.toUpperCase(), "--http"])
    assert.ok(stdout.includes("OPENCODE_MCP_TOKEN") && !(stdout + stderr).includes(place.token()))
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
    ["notion", "--show-token"],
  ]) {
    const { stdout, stderr } = await place.run(["connect", ...args], { env })
    assert.equal(
      (stdout + stderr).includes(place.env.OPENCODE_MCP_TOKEN),
      args.includes("--show-token"),
    )
  }
})
