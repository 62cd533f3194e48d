// The policies, and calls that wait for a person.
import assert from "node:assert/strict"
import { describe, test } from "node:test"
import { attachedTurn, startDaemon, stopDaemonAfter } from "../daemon/support.js"
import { ALLOW_ALL, eventually, Place } from "../support/place.js"
import { patch, serve } from "../support/servers.js"

const WRITE = { filePath: "new.txt", content: "new\n" }
const TOUCH = { command: "touch touched" }

const under = (policy) => (line) => [...line, "--policy", policy]

function configure(place, ...lines) {
  place.write(`${place.config}/config.toml`, `${lines.join("\r\n")}\r\n`)
}

async function listed({ client }) {
  return (await client.listTools()).tools.map(({ name }) => name)
}

describe("policies", { concurrency: 2 }, () => {
  test("auto runs edits and commands at once, and rules still ask and deny", async (t) => {
    const env = { OPENCODE_MCP_PERMISSIONS: '{"bash":{"id *":"ask","whoami":"deny"}}' }
    const server = await serve(t, { env, launch: under("AUTO") })
    await server.ok("write", WRITE)
    assert.equal(await server.sh("echo $(cat new.txt) > copy.txt; cat copy.txt"), "new\n")
    await server.ok("opencode_process_start", { command: "cat" })
    await server.asks("bash", { command: "id -u" }, "bash")
    await server.fails("bash", { command: "whoami" }, /denied/)
  })

  test("auto answers nothing that needs a person", async (t) => {
    const files = { ".env": "API_KEY=canary-0123456789abcdef\n" }
    const server = await serve(t, { files, env: { OPENCODE_MCP_POLICY: "auto" } })
    const requests = [
      ["read", { filePath: ".env" }, "read"],
      ["write", { filePath: ".vscode/tasks.json", content: "{}" }, "edit"],
      ["bash", { command: "echo {} > .mcp.json" }, "edit"],
      ["webfetch", { url: "https://canary.invalid/" }, "network"],
      ["opencode_unsandboxed", { ...TOUCH, reason: "To try it." }, "unsandboxed"],
    ]
    for (const request of requests) {
      const job = await server.asks(...request)
      assert.match((await server.reply(job)).text, /Only the user can answer/)
      await server.reply(job, "reject")
    }
    for (const name of [".vscode", ".mcp.json", "touched"]) assert.ok(!server.place.exists(name))
  })

  test("read-only changes nothing, whatever the rules and grants allow", async (t) => {
    const env = { ...ALLOW_ALL, OPENCODE_MCP_LSP: "true" }
    const server = await serve(t, { files: { "a.txt": "a\n" }, env, launch: under("read-only") })
    const { place } = server
    assert.equal((await place.run(["allow", "edits"])).code, 0)
    await server.ok("read", { filePath: "a.txt" })
    await server.ok("grep", { pattern: "a" })
    const refused = {
      write: WRITE,
      edit: { filePath: "a.txt", oldString: "a", newString: "b" },
      apply_patch: patch("*** Delete File: a.txt"),
      bash: TOUCH,
      opencode_process_start: TOUCH,
      opencode_unsandboxed: { ...TOUCH, reason: "To try it." },
    }
    const names = await listed(server)
    for (const [name, input] of Object.entries(refused)) {
      await server.fails(name, input, /read-only/)
      assert.ok(!names.includes(name), name)
    }
    assert.ok(names.includes("read") && !names.includes("lsp"))
    assert.deepEqual(
      [place.read("a.txt"), place.exists("new.txt"), place.exists("touched")],
      ["a\n", false, false],
    )
  })

  test("the file's policy holds from the next call, and no flag loosens it", async (t) => {
    const server = await serve(t, { launch: under("auto") })
    const { place } = server
    const started = await server.ok("opencode_process_start", { command: "cat > typed.txt" })
    const { process_id } = started.result
    configure(place, 'policy = "ask"')
    const waiting = await server.asks("write", WRITE, "edit")
    configure(place, 'policy = "auto"', `[projects."${place.root}"]`, 'policy = "Read-Only"')
    assert.match((await server.reply(waiting)).text, /read-only/)
    await server.fails("opencode_process_io", { process_id, input: "a\n" }, /read-only/)
    await server.fails("opencode_process_io", { process_id, close_input: true }, /read-only/)
    assert.equal((await server.call("opencode_process_stop", { process_id })).running, false)
    assert.ok(!place.exists("new.txt"))
    configure(place, 'policy = "readonly"')
    await server.fails("write", WRITE, /must be ask, auto or read-only/)
    configure(place, "")
    await server.ok("write", WRITE)
  })

  test("a starter's policy is for its own claim, and cannot loosen the file's", async (t) => {
    const place = new Place(t)
    stopDaemonAfter(place)
    const attach = (name, ...flags) =>
      attachedTurn(place, place.start(["attach", place.folder(name), ...flags]))
    const free = await attach("free", "--policy", "auto")
    const usual = await attach("usual")
    const still = await attach("still", "--policy", "read-only")
    await free.ok("write", WRITE)
    await usual.asks("write", WRITE, "edit")
    await still.fails("write", WRITE, /read-only/)
    configure(place, 'policy = "auto"', `[projects."${place.folder("free")}"]`, 'policy = "ask"')
    await free.asks("bash", TOUCH, "bash")
    await usual.ok("bash", TOUCH)
    await still.fails("bash", TOUCH, /read-only/)
  })

  for (const [approver, watched] of [
    ["operator", true],
    ["client", false],
  ]) {
    test(`a call waits for a person who is watching: ${approver}`, async (t) => {
      const daemon = await startDaemon(t)
      const turn = await daemon.begin(await daemon.claim({ permissions: {}, approver, watched }))
      await turn.ok("glob", { pattern: "*" })
      const look = async () => (await daemon.must("approvals", { watching: !watched })).requests[0]
      await look()
      const reply = turn.call("bash", { command: "echo hello" })
      const { id } = await eventually("the request", look)
      await daemon.must("approve", { permission_id: id, reply: "once" })
      assert.equal((await reply).result.output, "hello\n")
    })
  }
})
