// The rest of a user's set-up in OpenCode: subagents, MCP servers, formatters, plugins and picks.

import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"
import { test } from "node:test"
import { eventually, gone, isAlive, runtime, UNTIL_GO } from "../support/place.js"
import { Daemon } from "../support/servers.js"
import { Host } from "./host.js"
import { NOTION, play, startBoth, told } from "./host-both.js"
import { ORDINARY } from "./ordinary.js"
import { bash, read, write } from "./script.js"

const GUARD = 'export const Guard = async () => ({ "tool.execute.before": async () => {} })'
const SERVER = "echo $$ > pid; exec sleep 600"

/** A call of one of the host's tools, as this side's model makes it. */
const hosts = ({ isNotion }, tool, parameters = {}) =>
  isNotion
    ? { tool: "opencode_host_call", arguments: { tool, parameters } }
    : { tool, arguments: parameters }

test("a user's set-up", async (t) => {
  const env = { OPENCODE_MCP_LEASE_SECONDS: "2" }
  const { both, side, host, place, notion, run } = await startBoth(t, { env })

  await t.test("an MCP server's tools run through the host, under its rules", async () => {
    const command = [process.execPath, path.join(import.meta.dirname, "host-mcp.js")]
    const permission = { tickets_close: "ask", tickets_purge: "deny" }
    const files = { "opencode.json": { mcp: { tickets: { type: "local", command } }, permission } }
    await both(files, ["list\nclose\n", "Did list", 2, "tickets_close"], async (one) => {
      const steps = ["list", "close", "purge", "close", "list"]
      const calls = steps.map((name) => hosts(one, `tickets_${name}`))
      const { asked, reply } = await play(one, calls, { answers: ["once", "reject"] })
      return [one.read("calls.log"), told(one)[0], asked.length, reply.shown.at(-1).slice(1, -1)]
    })
    const offered = /through opencode_host_call: (.*?)\./.exec(notion.turns.at(-1).text)[1]
    assert.equal(offered, "question, skill, task, tickets_close, tickets_list")
  })

  await t.test("a host's tool describes itself when it is given no parameters", async () => {
    const one = await side(NOTION)
    await play(one, [{ tool: "opencode_host_call", arguments: { tool: "task" } }])
    assert.match(told(one)[0], /subagent_type.*explore/s)
  })

  await t.test("@explore runs as a subagent, under its own rules", async () => {
    await both({ "a.txt": "needle" }, ["It is in a.txt", undefined, "Done"], async (one) => {
      const steps = [read("a.txt"), write("b.txt", "x"), { text: "It is in a.txt" }]
      one.fake.script({ when: "Search the files", steps })
      const task = { description: "Find", prompt: "Search the files", subagent_type: "explore" }
      const files = [{ type: "agent", name: "explore" }]
      const { reply } = await play(one, [hosts(one, "task", task)], { files, text: "Find it" })
      const answer = one.fake.turns.at(-2).results[0].content[0].text
      return [/It is in a.txt/.exec(answer)?.[0] ?? answer, one.read("b.txt"), reply.shown.at(-1)]
    })
  })

  await t.test("a subagent's prompt attaches no file that the model names", async () => {
    const one = await side(NOTION, { ".env": "KEY=canary-value-1" })
    notion.script({ when: "Look at", steps: [{ text: "Nothing" }] })
    const task = { description: "Look", prompt: "Look at @.env", subagent_type: "general" }
    await play(one, [hosts(one, "task", task)])
    assert.match(notion.turns.at(-1).text, /Look at `@\.env`/)
    assert.doesNotMatch(notion.turns.at(-1).text, /canary-value/)
  })

  await t.test("the configured formatter runs after an edit", async () => {
    const upper = { command: ["sed", "-i", "s/.*/\\U&/", "$FILE"], extensions: [".loud"] }
    await both({ "opencode.json": { formatter: { upper } } }, "QUIET\n", async (one) => {
      await play(one, [write("a.loud", "quiet\n")])
      return one.read("a.loud")
    })
  })

  await t.test("polling raises no prompt", async () => {
    const { reply } = await play(await side(NOTION), Array(4).fill(bash("true")))
    assert.deepEqual(reply.shown, [...Array(4).fill("[bash]"), "Done"])
  })

  await t.test("a plugin that guards tool calls is named once", async () => {
    const one = await side(NOTION, {
      "guard.js": GUARD,
      "quiet.js": "export const Quiet = async () => ({})",
      "opencode.json": { plugin: ["./guard.js", "./quiet.js"] },
    })
    assert.match((await play(one, [])).reply.text, /may guard tool calls: `guard\.js`\. It cannot/)
    assert.equal((await play(one, [])).reply.text, "Done")
  })

  await t.test("a dev server outlives a stopped host, and a new session is shown it", async () => {
    const one = await side(NOTION)
    await play(one, [{ tool: "opencode_process_start", arguments: { command: SERVER } }])
    const pid = await place.pid(`${one.directory}/pid`)
    host.child.kill("SIGSTOP")
    // Once a lease that began later has run out, so would the host's have.
    const daemon = Daemon.find(place)
    await daemon.must("claim", { owner_id: "clock", env_id: "clock", root: place.folder("clock") })
    const isClaimed = ({ env_id }) => env_id === "clock"
    await eventually(
      "a lease's end",
      async () => !(await daemon.must("status")).projects.some(isClaimed),
    )
    host.child.kill("SIGCONT")
    assert.ok(isAlive(pid))

    notion.script({ steps: [{ text: "Hello" }] })
    const { text } = await (await host.session(one.directory)).say("Hi", { model: NOTION })
    assert.match(text, /Still running from another session.*sleep 600/s)
    await run(/`notioncode (stop --process \S+)`/.exec(text)[1].split(" "))
    await gone(pid)
  })

  await t.test("the user's pick of another provider stays", async () => {
    const model = async () =>
      (await host.call("/config", undefined, (await side(NOTION)).directory)).model
    assert.equal(await model(), "notion-ai/chat")
    const picks = path.join(place.home, ".local/state/opencode/model.json")
    place.write(picks, JSON.stringify({ recent: [ORDINARY, NOTION] }))
    assert.equal(await model(), undefined)
    const one = await side(ORDINARY)
    one.fake.script({ steps: [{ text: "Mine" }] })
    assert.equal((await one.session.say("Hi")).text, "Mine")
  })

  await t.test("a host that is killed loses its claims", async () => {
    await host.kill()
    const status = () => Daemon.find(place).must("status")
    await eventually("the claims to go", async () => (await status()).projects.length === 0)
  })
})

test("the first start waits for no download", async (t) => {
  const { host, place, env, ordinary, side, notion } = await startBoth(t)
  await host.kill()
  // In place of a slow download, this npm waits for the test, and then fails.
  const npm = `#!/bin/sh\ncd ${place.root}; touch fetching; ${UNTIL_GO}; exit 1\n`
  place.write(`${place.folder("bin")}/npm`, npm, { mode: 0o755 })
  const first = {
    PATH: `${place.folder("bin")}:${process.env.PATH}`,
    OPENCODE_MCP_RUNTIME_DIR: place.folder("runtime"),
  }
  Object.assign(host, await Host.start(place, { ...env, ...first }, ordinary.url))
  const other = await side(ORDINARY)
  assert.equal((await play(other, [])).reply.text, "Done")
  const { providers } = await host.call("/config/providers", undefined, other.directory)
  assert.ok(providers.find(({ id }) => id === "notion-ai").models["gpt-5.6-sol"])

  await eventually("the download", () => place.exists("fetching"))
  const waiting = other.say("Hello", { model: NOTION })
  await eventually("the notice", async () => /installing/.test((await other.session.last()).text))
  place.write("go", "")
  assert.match((await waiting).text, /notioncode doctor/)
  assert.equal(notion.turns.length, 0)

  fs.rmSync(place.folder("runtime"), { recursive: true })
  fs.cpSync(runtime, place.folder("runtime"), { recursive: true, verbatimSymlinks: true })
  notion.script({ steps: [{ text: "Ready" }] })
  assert.equal((await other.say("Again", { model: NOTION })).shown.at(-1), "Ready")
})
