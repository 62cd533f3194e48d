// Settings that change while a server runs, differ by project, or come from a starter.
import assert from "node:assert/strict"
import { describe, test } from "node:test"
import { Place } from "../support/place.js"
import { serve } from "../support/servers.js"
import { attachedTurn, startDaemon, stopDaemonAfter } from "./support.js"

const ECHO = { command: "echo hello" }

function configure(place, ...lines) {
  place.write(`${place.config}/config.toml`, `${lines.join("\n")}\n`)
}

function attach(place, name, env) {
  return attachedTurn(place, place.start(["attach", place.folder(name)], { env }))
}

async function daemonCheck(place) {
  const { checks } = JSON.parse((await place.run(["doctor", "--json"])).stdout)
  return checks.find(({ name }) => name === "daemon")
}

describe("settings", { concurrency: 2 }, () => {
  test("a change to the file holds from the next call", async (t) => {
    const server = await serve(t)
    const { place } = server
    const earlier = await server.asks("bash", ECHO, "bash")
    configure(place, 'approver = "operator"')
    assert.equal((await server.reply(earlier)).isError, true)
    assert.match((await server.asks("bash", ECHO, "bash")).text, /from the user/)
    configure(place, 'permissions = "allow"')
    await server.ok("bash", ECHO)
    const outside = place.write(`${place.folder("outside")}/a.txt`, "canary\n")
    const peek = `F=${outside}; cat $F 2>/dev/null; true`
    configure(place, 'permissions = "allow"', 'sandbox = "off"')
    assert.match(await server.sh(peek), /canary/)
    configure(place, 'permissions = "allow"', 'network = "off"')
    assert.doesNotMatch(await server.sh(peek), /canary/)
    await server.fails("webfetch", { url: "http://localhost.invalid/" }, /NETWORK/)
    configure(place, 'approver = "nobody"')
    await server.fails("bash", ECHO, /Nothing was run.*OPENCODE_MCP_APPROVER/)
    configure(place, 'permissions = "allow"', "max_jobs = 100")
    assert.match((await server.ok("bash", ECHO)).text, /OPENCODE_MCP_MAX_JOBS needs a restart/)
    assert.doesNotMatch((await server.ok("bash", ECHO)).text, /restart/)
  })

  test("a project's table holds for that project", async (t) => {
    const place = new Place(t)
    stopDaemonAfter(place)
    const [strict, usual] = [await attach(place, "strict"), await attach(place, "usual")]
    const shared = ["[permissions.bash]", '"echo *" = "allow"', '"id *" = "deny"']
    const table = `[projects."${place.folder("strict")}/"]`
    configure(place, ...shared, table, 'approver = "operator"', 'permissions.bash."echo *" = "ask"')
    await usual.ok("bash", ECHO)
    assert.equal((await strict.reply(await strict.asks("bash", ECHO, "bash"))).isError, true)
    await strict.fails("bash", { command: "id" }, /denied/)
    configure(place, table, "port = 1")
    await usual.fails("bash", ECHO, /sets `port` for the project/)
  })

  test("a starter's settings hold for its project alone, and cannot loosen", async (t) => {
    const place = new Place(t)
    stopDaemonAfter(place)
    const filePath = place.write(`${place.folder("shelf")}/book.txt`, "words\n")
    const first = await attach(place, "first", {
      OPENCODE_MCP_ALLOW_READ: place.folder("shelf"),
      OPENCODE_MCP_PERMISSIONS: '{"bash":"allow"}',
    })
    const second = await attach(place, "second", { OPENCODE_MCP_APPROVER: "operator" })
    await first.ok("read", { filePath })
    await first.ok("bash", ECHO)
    await second.fails("read", { filePath }, /outside/)
    assert.equal((await second.reply(await second.asks("bash", ECHO, "bash"))).isError, true)

    configure(place, 'sandbox = "on"', "[permissions.bash]", '"id *" = "deny"', '"pwd" = "allow"')
    await first.fails("bash", { command: "id" }, /denied/)
    const third = await attach(place, "third", {
      OPENCODE_MCP_SANDBOX: "off",
      OPENCODE_MCP_PERMISSIONS: '{"bash":{"*":"allow","pwd":"deny"}}',
    })
    await third.fails("bash", { command: "pwd" }, /denied/)
    assert.doesNotMatch(await third.sh(`F=${filePath}; cat $F 2>/dev/null; true`), /words/)
  })

  test("what cannot change is refused by name, and doctor compares", async (t) => {
    const { place } = await startDaemon(t, { place: new Place(t), env: { OPENCODE_MCP_LSP: "0" } })
    assert.equal((await daemonCheck(place)).status, "ok")
    const refused = await place.run(["attach"], { env: { OPENCODE_MCP_MAX_JOBS: "100" } })
    assert.match(refused.stderr, /OPENCODE_MCP_MAX_JOBS, which cannot change/)
    configure(place, "max_jobs = 64", 'approver = "operator"', 'host = "localhost"')
    assert.equal((await daemonCheck(place)).status, "ok")
    configure(place, "oauth = true")
    assert.match((await daemonCheck(place)).detail, /OPENCODE_MCP_OAUTH.*notioncode stop/)
    assert.match((await place.run(["attach"])).stderr, /OPENCODE_MCP_OAUTH, which cannot change/)
    configure(place, "lsp = true")
    assert.match((await daemonCheck(place)).detail, /OPENCODE_MCP_LSP in its environment/)
  })
})
