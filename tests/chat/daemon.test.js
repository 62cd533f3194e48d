// Chat on /control, as the plugin calls it: the journal, the connection, logins and failures.

import assert from "node:assert/strict"
import { test } from "node:test"
import { freePort } from "../clients/support.js"
import { FakeAgents } from "../notion/fake-agents.js"
import { OTHER_MODULE } from "../notion/fake-web.js"
import { eventually } from "../support/place.js"
import { Daemon } from "../support/servers.js"
import { website } from "../support/web.js"
import { measureChatLatency } from "./latency.js"
import { bash } from "./script.js"
import { counting, Owner, setUp, stopDaemon } from "./setting.js"

test("chat through the web API", async (t) => {
  const setting = await setUp(t, { env: { NOTION_ARRIVAL_SECONDS: "2" } })
  const { place, notion, run } = setting
  let [owner, rival] = await Promise.all([Owner.start(setting), Owner.start(setting)])
  const answer = (text, ...steps) => notion.script({ steps: [...steps, { text }] })
  const modules = () =>
    Object.keys(notion.records.workflow_module).filter((id) => id !== OTHER_MODULE)

  await t.test("with custom MCP servers disabled, nothing is sent", async () => {
    notion.customMcp = false
    assert.match((await owner.say("disabled", "Hi")).text, /does not allow custom MCP servers/)
    notion.customMcp = true
    assert.equal(notion.turns.length, 0)
  })

  await t.test("racing starts make one daemon and one connection", async () => {
    const requests = counting(notion)
    for (const _ of [owner, rival]) answer("Hello")
    const replies = await Promise.all([owner.say("one", "Hi"), rival.say("two", "Hi")])
    assert.deepEqual(
      [...replies.map(({ text }) => text), owner.control_url],
      ["Hello", "Hello", rival.control_url],
    )
    assert.deepEqual([modules().length, requests().postWorkflowsMcpServerConnect], [1, 1])
    assert.equal(notion.connection.data.runWriteToolsAutomatically, true)
  })

  await t.test("a repeated message gets the saved reply and runs nothing", async () => {
    const call = (inputTokens) => ({ usage: { inputTokens, outputTokens: 1 } })
    notion.script({
      steps: [{ text: "A" }, call(10), bash("echo run >> runs"), { text: "B" }, call(20)],
    })
    const first = await owner.say("repeat", "Go", { message_id: "same" })
    const requests = counting(notion)
    const again = await rival.say("repeat", "Go", { message_id: "same" })
    assert.deepEqual(
      [again.text, again.last, requests(), place.read("runs")],
      ["A\n\nB", first.last, {}, "run\n"],
    )
    assert.equal(first.last.usage.inputTokens.total, 20)
    assert.equal(first.last.providerMetadata["notion-ai"].turnTotal.input, 30)
  })

  await t.test("two hosts cannot drive one session", async () => {
    const requests = counting(notion)
    answer("Mine", { wait: "held" })
    const reply = owner.say("shared", "First")
    await eventually("the turn", () => requests().runInferenceTranscript)
    assert.match((await rival.say("shared", "Second")).text, /Another OpenCode window/)
    notion.open("held")
    assert.equal((await reply).text, "Mine")
    answer("Yours", bash("true"))
    assert.equal((await rival.say("shared", "Third")).text, "Yours")
    assert.equal(requests().runInferenceTranscript, 2)
  })

  await t.test("a lost stream is read back, and its jobs still show", async () => {
    const requests = counting(notion)
    answer("After", { text: "Before" }, { cut: true }, bash("echo still"))
    const { text, parts, last } = await owner.say("cut", "Go")
    assert.deepEqual(
      [text, last.type, requests().runInferenceTranscript],
      ["Before\nAfter", "finish", 1],
    )
    assert.equal(parts.find(({ type }) => type === "tool-result").result.output, "still\n")
  })

  await t.test("only new text is forwarded, though Notion repeats all of it", async () => {
    const fragments = Array.from({ length: 200 }, (_, index) => `word${index} `)
    answer(fragments)
    const { parts } = await owner.say("long", "Go")
    assert.deepEqual(
      parts.flatMap(({ delta }) => delta ?? []),
      fragments,
    )
  })

  await t.test("each failure has its own message, and the session goes on", async () => {
    const refuse = (fault) => () => notion.fail("runInferenceTranscript", fault)
    const emit = (step) => () => notion.script({ steps: [{ emit: step }] })
    const thread = () => notion.records.thread[notion.turns.at(-1).conversation]
    const hold = (id) => () => Object.assign(thread(), { current_inference_id: id })
    const automatic = (on) =>
      Object.assign(notion.connection.data, { runWriteToolsAutomatically: on })
    const pause = () => automatic(false) && notion.script({ steps: [bash("true")] })
    for (const [arrange, words] of [
      [emit({ type: "premium-feature-unavailable" }), /allowance is used up/],
      [
        emit({ type: "error", subType: "trust-rule-denied", message: "No" }),
        /does not pose as a browser/,
      ],
      [refuse({ status: 401 }), /expired.*notioncode login/],
      [refuse({ status: 502 }), /did not receive the message/],
      [pause, /paused to ask for your confirmation/],
      [() => notion.script({ steps: [{ stepLimit: true }] }), /limit of steps.*"continue"/],
      [hold("another"), /still working on an earlier message/],
    ]) {
      arrange()
      const { text, last } = await owner.say("failing", "Go")
      assert.match(text, words)
      assert.equal(last.type, "error")
    }
    hold(null)()
    automatic(true)
    assert.match(
      (await owner.say("failing", "Go", { model: "nonsense" })).text,
      /Cannot use the model `nonsense`/,
    )
    answer("Fine")
    assert.equal((await owner.say("failing", "Go")).text, "Fine")
  })

  await t.test("a new login cures the running daemon", async () => {
    notion.token = "v03%3Aanother-cookie"
    assert.match((await owner.say("one", "Hi")).text, /notioncode login/)
    await run(["login"], { input: notion.token })
    answer("Welcome back")
    assert.equal((await owner.say("one", "Hi")).text, "Welcome back")
  })

  await t.test(
    "an owner's default model holds on a daemon that another started; another login is refused",
    async () => {
      const choosy = await Owner.start(setting, { env: { NOTION_DEFAULT_MODEL: "GPT-5.6 Sol" } })
      assert.equal(
        (await (await choosy.post("chat_models")).json()).models.chat.name,
        "Notion AI (GPT-5.6 Sol)",
      )
      answer("Hi")
      await choosy.say("choosy", "Hi")
      assert.equal(notion.turns.at(-1).model, "orange-mousse")
      const stranger = await Owner.start(setting, { env: { NOTION_TOKEN_V2: "someone-else" } })
      assert.match(
        (await stranger.say("stranger", "Hi")).text,
        /started with another NOTION_TOKEN_V2/,
      )
    },
  )

  await t.test(
    "a killed daemon's turn is read back for the same message; a new token refreshes the connection",
    async () => {
      const requests = counting(notion)
      answer("Recovered", { wait: "killed" })
      const lost = assert.rejects(owner.say("killed", "Go", { message_id: "lost" }))
      await eventually("the turn", () => notion.turns.at(-1).text.endsWith("Go"))
      await stopDaemon(place, "SIGKILL")
      await lost
      notion.open("killed")
      const token = "a-new-token-of-enough-characters"
      owner = await Owner.start(setting, { env: { OPENCODE_MCP_TOKEN: token } })
      assert.equal((await owner.say("killed", "Go", { message_id: "lost" })).text, "Recovered")
      assert.equal(requests().runInferenceTranscript, 1)
      const { headers } = notion.connection
      answer("Hi", bash("true"))
      await owner.say("killed", "Next")
      assert.notDeepEqual(notion.connection.headers, headers)
      assert.deepEqual([!notion.turns.at(-1).results[0].isError, modules().length], [true, 1])
      assert.equal((await Daemon.find(place).must("status")).counts.turns, 0)
    },
  )

  await t.test("a public URL that nobody can reach is reported as Notion found it", async () => {
    await stopDaemon(place)
    owner = await Owner.start(setting, {
      env: { OPENCODE_NOTION_MCP_URL: `http://127.0.0.1:${await freePort()}/mcp` },
    })
    const requests = counting(notion)
    assert.match(
      (await owner.say("unreachable", "Hi")).text,
      /Notion could not use.*tunnel is running/,
    )
    assert.equal(requests().runInferenceTranscript, undefined)
  })

  await t.test("Notion is told nothing if something else answers at the public URL", async (t) => {
    const stranger = await website(t, {})
    await stopDaemon(place)
    owner = await Owner.start(setting, { env: { OPENCODE_NOTION_MCP_URL: stranger.url } })
    const requests = counting(notion)
    assert.match(
      (await owner.say("unproven", "Hi")).text,
      /Nothing was sent to Notion.*answers 404.*correct the public URL/,
    )
    assert.deepEqual(requests(), {})
    assert.deepEqual(
      stranger.requests.map(({ headers }) => headers.authorization),
      [undefined],
    )
  })
})

test("an access token chats through the Agents API", async (t) => {
  const setting = await setUp(t, { notion: new FakeAgents() })
  const { place, notion } = setting
  const owner = await Owner.start(setting)
  const url = place.env.OPENCODE_NOTION_MCP_URL
  notion.script({ steps: [{ text: "Hello" }] })
  const { text } = await owner.say("session", "Hi")
  assert.ok(
    text.includes(`URL: ${url}`) && text.endsWith("Hello") && !text.includes(place.token()),
    text,
  )
  notion.server = { name: "Mine", url, headers: { authorization: `Bearer ${place.token()}` } }
  notion.script({ steps: [bash("echo made > made"), { text: "Done" }] })
  assert.equal((await owner.say("session", "Work")).text, "Done")
  assert.deepEqual(
    [place.read("made"), notion.turns[1].conversation],
    ["made\n", notion.turns[0].conversation],
  )
  assert.equal(notion.turns.length, 2)
})

test("the latency probe sees every fragment", async () => {
  const { early, late } = await measureChatLatency(undefined, { samples: 20, fillerBytes: 50_000 })
  assert.deepEqual([early.samples, late.samples], [20, 20])
})
