// The pinned OpenCode as an MCP client, in a network namespace that has only loopback.
import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import fs from "node:fs"
import path from "node:path"
import { test } from "node:test"
import { stripVTControlCharacters } from "node:util"
import { eventually, packages } from "../support/place.js"
import { serve } from "../support/servers.js"
import { enterLoopbackOnly, OAUTH, output, visit } from "./support.js"

enterLoopbackOnly()

test("OpenCode", async (t) => {
  const { place } = await serve(t, { transport: "http", env: OAUTH })
  const tarball = fs.readdirSync(packages).find((name) => name.startsWith("opencode-linux"))
  execFileSync("tar", ["-xzf", path.join(packages, tarball), "-C", place.base])
  const switches = [
    "MODELS_FETCH",
    "AUTOUPDATE",
    "LSP_DOWNLOAD",
    "SHARE",
    "DEFAULT_PLUGINS",
    "CLAUDE_CODE",
  ]
  const env = Object.fromEntries(switches.map((name) => [`OPENCODE_DISABLE_${name}`, "1"]))
  Object.assign(env, { BROWSER: "true", OPENCODE_MCP_TOKEN: place.token() })
  const options = { program: path.join(place.base, "package/bin/opencode"), env }
  const mcp = async (...args) => {
    const { stdout, stderr } = await place.run(["mcp", ...args], options)
    return stripVTControlCharacters(stdout + stderr)
  }
  const states = async () => {
    const lines = (await mcp("list")).matchAll(/[✓✗⚠○] (\w+) (.*)/g)
    return Object.fromEntries([...lines].map(([, name, state]) => [name, state]))
  }
  const signIn = async (name) => {
    const child = place.start(["mcp", "auth", name], options)
    const printed = () =>
      /http:\S+\/authorize\?\S+(?=\s)/.exec(stripVTControlCharacters(child.output.stdout))?.[0]
    const page = await visit(await eventually("the authorization URL", printed, 180))
    await output(place, ["approve", page.code])
    assert.equal((await fetch(await page.next())).status, 200)
    child.stdin.end()
    assert.match((await child.ended).stdout, /Authentication successful/)
    return JSON.parse(await output(place, ["oauth", "list", "--json"])).grants.at(-1)
  }

  const entry = async (...flags) =>
    JSON.parse(await output(place, ["connect", "opencode", ...flags])).mcp.notioncode
  const [header, automatic] = [await entry("--http"), await entry("--oauth")]
  const registered = JSON.parse(await output(place, ["oauth", "register", "Registered"]))
  const servers = {
    local: await entry(),
    header,
    wrong: { ...header, headers: { Authorization: "Bearer wrong" } },
    automatic,
    registered: { ...automatic, oauth: { ...registered, scope: "tools:read" } },
  }
  const config = place.folder("home/.config/opencode")
  place.write(path.join(config, "opencode.json"), JSON.stringify({ mcp: servers }))
  // With these two, the host does not try to install its plugin package.
  place.folder(path.join(config, "node_modules"))
  place.write(
    path.join(config, "package-lock.json"),
    '{"packages":{"":{"dependencies":{"@opencode-ai/plugin":"*"}}}}',
  )
  const unsigned = "needs authentication"
  const before = {
    local: "connected",
    header: "connected",
    wrong: "failed",
    automatic: unsigned,
    registered: unsigned,
  }

  await t.test("list connects on stdio and with a header", async () =>
    assert.deepEqual(await states(), before),
  )

  await t.test("debug finds OAuth", async () => {
    assert.match(await mcp("debug", "automatic"), /401.*resource_metadata=.*OAuth flow triggered/s)
  })

  await t.test("auth registers by itself, or uses a registered client and its scope", async () => {
    const grants = [await signIn("automatic"), await signIn("registered")]
    assert.deepEqual(
      grants.map(({ client_name, scope }) => [client_name, scope]),
      [
        ["OpenCode", "tools:read tools:execute"],
        ["Registered", "tools:read"],
      ],
    )
    assert.deepEqual(await states(), {
      ...before,
      automatic: "connected",
      registered: "connected (OAuth)",
    })
  })

  await t.test("logout, or our revocation, signs it out", async () => {
    assert.match(await mcp("logout", "automatic"), /Removed OAuth credentials/)
    await output(place, [
      "oauth",
      "revoke",
      JSON.parse(await output(place, ["oauth", "list", "--json"])).grants[1].id,
    ])
    assert.deepEqual(await states(), before)
  })
})
