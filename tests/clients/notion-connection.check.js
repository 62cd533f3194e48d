// The way from Notion to the tools, and both of Notion's APIs, on the real OpenCode.

import assert from "node:assert/strict"
import { once } from "node:events"
import net from "node:net"
import { test } from "node:test"
import { Host, prepareHost } from "../chat/host.js"
import { bash } from "../chat/script.js"
import { counting, setUp, stopDaemon } from "../chat/setting.js"
import { withMcp } from "../notion/fake.js"
import { FakeAgents } from "../notion/fake-agents.js"
import { FakeWeb, OTHER_MODULE } from "../notion/fake-web.js"
import { eventually } from "../support/place.js"
import { PNG } from "../support/web.js"

const LIMITED = { status: 429, headers: { "retry-after": "0" } }
const picture = (_, index) => {
  const url = `data:image/png;base64,${Buffer.from(PNG).toString("base64")}`
  return { type: "file", filename: `${index}.png`, mime: "image/png", url }
}

/** A tunnel to the daemon's port, which can die and come back. */
async function tunnel(place) {
  const sockets = new Set()
  let isUp = true
  const server = net.createServer((outer) => {
    if (!isUp) return outer.destroy()
    const inner = net.connect(Number(place.env.OPENCODE_MCP_PORT), "127.0.0.1")
    for (const socket of [outer, inner]) {
      sockets.add(socket.on("error", () => {}))
      socket.on("close", () => [outer.destroy(), inner.destroy()])
    }
    outer.pipe(inner).pipe(outer)
  })
  await once(server.listen(0, "127.0.0.1"), "listening")
  const setUp = (value) => {
    isUp = value
    for (const socket of sockets) socket.destroy()
  }
  place.defer(() => [setUp(false), server.close()])
  return { url: `http://127.0.0.1:${server.address().port}/mcp`, setUp }
}

/** Set-up as the docs give it: `login`, then OpenCode. */
async function start(test, notion) {
  const env = { OPENCODE_NOTION_MCP_URL: undefined }
  const setting = await setUp(test, { notion, login: false, env })
  const { place, run } = setting
  const [first, second] = [await tunnel(place), await tunnel(place)]
  const login = (url) => run(["login", "--public-url", url], { input: notion.token })
  const printed = await login(first.url)
  const host = await Host.start(place, (await prepareHost(setting)).env)
  const session = await host.session()
  const exchange = (message, ...steps) => {
    notion.script({ steps: [...steps, { text: "Done" }] })
    return session.say(message)
  }
  const move = async () => {
    await host.dispose()
    await stopDaemon(place)
    await login(second.url)
  }
  return { ...setting, first, second, printed, login, host, session, exchange, move }
}

const listTools = (url, { headers }) => withMcp({ url, headers }, (client) => client.listTools())

test("the web API", async (t) => {
  const setting = await start(t, new FakeWeb())
  const { place, notion, run, first, second, login, host, session, exchange, move } = setting
  const liveUrls = () =>
    Object.values(notion.records.workflow_module)
      .filter(({ id, alive }) => alive && id !== OTHER_MODULE)
      .map(({ data }) => data.serverUrl)

  await t.test("a reply to connecting needs no `success`, but may not deny it", async () => {
    notion.connectReply = { success: false, error: "Not today" }
    assert.match((await session.say("Hello")).text, /Notion could not use.*Not today/)
    notion.connectReply = {}
    assert.deepEqual((await exchange("Hello", bash("true"))).shown, ["[bash]", "Done"])
  })

  await t.test("19 files are sent, and 20 are refused before any is", async () => {
    const [other, requests] = [await host.session(), counting(notion)]
    const { text } = await other.say("Look", { files: Array.from({ length: 20 }, picture) })
    assert.deepEqual([/at most 19 files/.test(text), requests()], [true, {}])
    notion.script({ steps: [{ text: "Seen" }] })
    await other.say("Look", { files: Array.from({ length: 19 }, picture) })
    assert.equal(notion.turns.at(-1).attachments.length, 19)
  })

  await t.test("a tunnel that dies between turns costs none, and the task is kept", async () => {
    const requests = counting(notion)
    first.setUp(false)
    assert.match((await session.say("THE_TASK")).text, /Notion could not use.*tunnel is running/)
    assert.equal(requests().runInferenceTranscript, undefined)
    first.setUp(true)
    assert.deepEqual((await exchange("try again")).shown, ["Done"])
    assert.match(notion.turns.at(-1).text, /THE_TASK.*try again/s)
  })

  await t.test("a tunnel that dies in a turn is reported", async () => {
    const before = notion.turns.length
    const reply = exchange("Work", { wait: "dead" }, bash("true"))
    await eventually("the turn", () => notion.turns[before])
    first.setUp(false)
    notion.open("dead")
    assert.match((await reply).text, /way to your tools broke during this turn.*cannot reach/)
    first.setUp(true)
  })

  await t.test("at a new URL the old connection goes, and its token is void", async () => {
    const old = notion.connection
    await move()
    const { text, cards } = await exchange("Work", bash("echo moved"))
    assert.ok(text.includes(`Removed Notion's connection to ${first.url}`), text)
    assert.deepEqual([cards[0].state.output, liveUrls()], ["moved\n", [second.url]])
    await listTools(second.url, notion.connection)
    await assert.rejects(listTools(second.url, old), { code: 401 })
  })

  await t.test("logout removes our connection alone, and login makes it again", async () => {
    assert.match(await run(["logout"]), /Logged out.*Removed Notion's connection/s)
    assert.deepEqual([liveUrls(), place.exists(`${place.config}/account.json`)], [[], false])
    assert.equal(notion.records.workflow_module[OTHER_MODULE].alive, true)
    assert.match((await session.say("Hello")).text, /not logged in/)
    await login(second.url)
    assert.deepEqual((await exchange("try again", bash("true"))).shown, ["[bash]", "Done"])
  })
})

test("the Agents API", async (t) => {
  const setting = await start(t, new FakeAgents())
  const { place, notion, run, first, second, printed, session, exchange, move } = setting
  const connectionCheck = async () => {
    const { stdout } = await place.run(["doctor", "--json"])
    return JSON.parse(stdout).checks.find(({ name }) => name === "notion-connection")
  }
  const followSteps = async () => {
    const steps = await run(["connect", "notion", "--show-token"])
    const [, name, url, token] = /Name: (.*)\n.*URL: (.*)\n.*token: (.*)/.exec(steps)
    notion.server = { name, url, headers: { authorization: `Bearer ${token}` } }
  }

  await t.test("login, doctor, connect and the chat give the same steps, which work", async () => {
    const [steps] = /^1\..*servers\.$/ms.exec(await run(["connect", "notion"]))
    const { status, detail } = await connectionCheck()
    for (const text of [printed, detail, (await exchange("Hello")).text])
      assert.ok(text.includes(steps), text)
    await followSteps()
    assert.deepEqual([status, (await connectionCheck()).status], ["failed", "ok"])
    const { shown } = await exchange("Work", { text: "First" }, bash("echo made > made"))
    assert.deepEqual([shown, place.read("made")], [["First", "[bash]", "Done"], "made\n"])
  })

  await t.test("the reported usage shows", async () => {
    for (const usage of [
      { input_tokens: 900, output_tokens: 20, total_tokens: 920 },
      { total_tokens: 77 },
    ]) {
      const { tokens } = (await exchange("Count", { usage })).info
      assert.deepEqual([tokens.total, tokens.output > 0], [usage.total_tokens, true])
    }
  })

  await t.test("a long message keeps its ids and its last words, and arrives whole", async () => {
    place.write("AGENTS.md", `${"A rule. ".repeat(2000)}LAST_RULE ${"More. ".repeat(2000)}`)
    assert.deepEqual((await exchange("THE_TASK", bash("true"))).shown, ["[bash]", "Done"])
    const { text, attachments } = notion.turns.at(-1)
    assert.ok(text.endsWith("THE_TASK") && attachments[0].content.includes("LAST_RULE"))
  })

  await t.test("a turn outlasts limits and faults on sending, uploading and resuming", async () => {
    const before = notion.turns.length
    for (const call of ["POST /sessions", "POST /file_uploads", "POST /file_uploads/{id}/send"])
      notion.fail(call, LIMITED)
    const steps = [{ text: "One" }, { wait: "sent" }, { timeout: true }, { wait: "resumed" }]
    notion.script({ steps: [...steps, { text: "Two" }] })
    const reply = session.say("Work", { files: [picture(0, 0)] })
    await eventually("the turn", () => notion.turns[before])
    const requests = counting(notion)
    for (const fault of [LIMITED, { status: 502 }, LIMITED, { status: 529 }])
      notion.fail("POST /sessions", fault)
    notion.open("sent")
    await eventually("the resumed stream", () => requests()["POST /sessions"] === 5)
    notion.open("resumed")
    const { shown, info } = await reply
    assert.deepEqual(
      [shown, info.error, notion.turns.length],
      [["One", "Two"], undefined, before + 1],
    )
  })

  await t.test("Esc stops the turn in spite of a limit", async () => {
    const before = notion.turns.length
    const reply = exchange("Work", { wait: "never" })
    const turn = await eventually("the turn", () => notion.turns[before])
    notion.fail("POST /sessions/{id}/cancel", LIMITED)
    await session.call("/abort", {})
    await reply
    await eventually("the stop", () => turn.stopped)
  })

  await t.test("/compact gives Notion's summary", async () => {
    notion.script({ steps: [{ text: "THE_SUMMARY" }] })
    await session.call("/summarize", { providerID: "notion-ai", modelID: "chat" })
    assert.equal((await session.last()).text, "THE_SUMMARY")
    await exchange("Go on")
    assert.match(notion.turns.at(-1).attachments[0].content, /THE_SUMMARY/)
  })

  await t.test("a tunnel that dies between turns costs none", async () => {
    const before = notion.turns.length
    first.setUp(false)
    assert.match((await session.say("Work")).text, /Nothing was sent.*cannot reach/)
    assert.equal(notion.turns.length, before)
    first.setUp(true)
  })

  await t.test("doctor and the chat name confirmations and tools that are off", async () => {
    const { tools } = await listTools(first.url, notion.server)
    const automatic = { run_tools_automatically: { read: true, write: true } }
    for (const [settings, words] of [
      [{ run_tools_automatically: { read: true, write: false } }, /confirmation of each write/],
      [{ enabled_tools: tools.filter(({ name }) => name !== "edit") }, /these tools off: edit\./],
    ]) {
      notion.server.settings = settings
      const { status, detail } = await connectionCheck()
      assert.deepEqual([status, words.test(detail)], ["failed", true], detail)
      await stopDaemon(place)
      assert.match((await exchange("Hello")).text, words)
    }
    for (const enabled_tools of [null, "hidden", tools]) {
      notion.server.settings = { ...automatic, enabled_tools }
      assert.equal((await connectionCheck()).status, "ok")
    }
  })

  await t.test("at a new URL the user is told, and the old token is void", async () => {
    await move()
    const { text } = await exchange("Hello")
    assert.ok(text.includes(`to ${first.url}, and its API cannot remove one`), text)
    assert.ok(text.includes(`URL: ${second.url}`), text)
    await assert.rejects(listTools(second.url, notion.server), { code: 401 })
    await followSteps()
    assert.match(await run(["logout"]), /Logged out.*cannot remove one.*revoke the token/s)
  })
})
