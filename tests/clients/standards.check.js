// The protocol's own clients, lint and conformance suite. The older TypeScript SDK drives every
// other test.
import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"
import { test } from "node:test"
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client"
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio"
import { binary, programs, repository } from "../support/place.js"
import { Daemon, serve } from "../support/servers.js"
import { output, relay } from "./support.js"

/** .ci/run provides it. */
const PYTHON = path.join(repository, "target/test-python/bin/python")

/** The other scenarios need fixture tools, prompts, resources or sessions. */
const SCENARIOS = {
  "2025-11-25": ["server-initialize", "ping", "tools-list", "dns-rebinding-protection"],
  "2026-07-28": [
    "tools-list",
    "http-header-validation",
    "dns-rebinding-protection",
    "server-sse-multiple-streams",
    "server-stateless",
    "caching",
  ],
}
const EXPECTED_FAILURES = {
  // It wants a page on localhost to be served. We refuse every Origin.
  "dns-rebinding-protection": ["localhost-host-valid-accepted"],
  // These need a fixture tool.
  "server-stateless": [
    "sep-2575-server-rejects-undeclared-capability",
    "sep-2575-missing-capability-http-400",
  ],
  // We offer no prompts or resources.
  caching: ["prompts", "resources", "resources-templates"].map(
    (name) => `sep-2549-${name}-list-caching-hints`,
  ),
}

test("standards", async (t) => {
  const { place, url } = await serve(t, { transport: "http", files: { "a.txt": "hello\n" } })
  const authorization = `Bearer ${place.token()}`

  await t.test("the TypeScript client, in both eras", async () => {
    const env = JSON.parse(JSON.stringify(place.env))
    for (const [mode, version] of [
      ["legacy", "2025-11-25"],
      ["auto", "2026-07-28"],
    ]) {
      for (const transport of [
        new StreamableHTTPClientTransport(new URL(url), {
          requestInit: { headers: { authorization } },
        }),
        new StdioClientTransport({ command: binary, args: ["serve", place.root], env }),
      ]) {
        const client = new Client({ name: "test", version: "0" }, { versionNegotiation: { mode } })
        place.defer(() => client.close())
        await client.connect(transport)
        assert.equal(client.getNegotiatedProtocolVersion(), version)
        assert.ok((await client.listTools()).tools.some(({ name }) => name === "bash"))
        assert.match(
          (await client.callTool({ name: "read", arguments: { filePath: "a.txt" } })).content[0]
            .text,
          /hello/,
        )
      }
    }
  })

  await t.test("the Python client", async () => {
    const script = path.join(repository, "tests/clients/python_client.py")
    for (const target of [[url], [binary, "serve", place.root]]) {
      const printed = await output(place, [script, ...target], {
        program: PYTHON,
        env: { TOKEN: place.token() },
      })
      const { version, tools, text } = JSON.parse(printed)
      assert.deepEqual(
        [version, tools.includes("bash"), text.includes("hello")],
        ["2026-07-28", true, true],
      )
    }
  })

  await t.test("the Inspector's strict lint finds nothing, alone or on the daemon", async () => {
    const daemon = await Daemon.start(t, { place, env: { OPENCODE_MCP_LSP: "on" } })
    for (const target of [url, daemon.mcp_url]) {
      const args = [
        "--cli",
        target,
        "--method",
        "tools/list",
        "--strict",
        "--header",
        `Authorization: ${authorization}`,
      ]
      const { code, stdout, stderr } = await place.run(
        [path.join(programs, "mcp-inspector"), ...args],
        {
          program: process.execPath,
        },
      )
      assert.deepEqual([code, stderr], [0, ""])
      assert.ok(JSON.parse(stdout).tools.length >= 18)
    }
  })

  // The suite cannot send a header.
  const open = `${await relay(t, () => url, { authorization })}/mcp`
  for (const [version, scenarios] of Object.entries(SCENARIOS)) {
    for (const scenario of scenarios) {
      await t.test(`conformance ${version}: ${scenario}`, async () => {
        const folder = place.folder(`${version}-${scenario}`)
        const args = [
          "server",
          "--url",
          open,
          "--spec-version",
          version,
          "--scenario",
          scenario,
          "-o",
          folder,
        ]
        await place.run([path.join(programs, "conformance"), ...args], {
          program: process.execPath,
        })
        const checks = JSON.parse(
          fs.readFileSync(path.join(folder, fs.readdirSync(folder)[0], "checks.json")),
        )
        const failed = checks.filter(({ status }) => status === "FAILURE")
        assert.deepEqual(
          failed.map(({ id }) => id),
          EXPECTED_FAILURES[scenario] ?? [],
          JSON.stringify(failed),
        )
        assert.ok(checks.some(({ status }) => status === "SUCCESS"))
      })
    }
  }
})
