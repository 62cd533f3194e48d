// Chat from end to end: the real OpenCode, the plugin, the daemon and the tools, with a fake
// Notion.

import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"
import { test } from "node:test"
import { eventually, gone, isAlive } from "../support/place.js"
import { Daemon } from "../support/servers.js"
import { PNG, website } from "../support/web.js"
import { Host, prepareHost, Session } from "./host.js"
import { bash, file } from "./script.js"
import { counting, setUp, stopDaemon } from "./setting.js"

const FIRST_TURN = { runInferenceTranscript: 1 }
/** A later turn reads its thread first. */
const LATER_TURN = { syncRecordValuesMain: 1, runInferenceTranscript: 1 }
const RIVAL_REPLY = 'data: {"choices":[{"delta":{"content":"Other"},"finish_reason":"stop"}]}\n\n'
const said = (turn) => turn.text.split("The user says:\n\n")[1]
const model = (modelID) => ({ providerID: "notion-ai", modelID })

test("chat in OpenCode", async (t) => {
  const setting = await setUp(t, { files: { "a.txt": "old\n" } })
  const { place, notion } = setting
  const rival = await website(t, { "/chat/completions": ["text/event-stream", RIVAL_REPLY] })
  const options = { baseURL: new URL(rival.url).origin, apiKey: "key" }
  const provider = { other: { npm: "@ai-sdk/openai-compatible", options, models: { model: {} } } }
  const { env, proxied } = await prepareHost(setting)
  const project = (name, config) => {
    place.write(`${place.folder(name)}/opencode.json`, JSON.stringify({ provider, ...config }))
    return place.folder(name)
  }
  let host = await Host.start(place, env, rival.url)
  const kept = await host.session()
  const providers = async () => (await host.call("/config/providers")).providers
  const models = async () => (await providers()).find(({ id }) => id === "notion-ai").models

  await t.test("Notion AI is the default, and other providers are as they were", async () => {
    const config = await host.call("/config")
    assert.deepEqual(
      [config.model, config.default_agent, config.compaction],
      ["notion-ai/chat", undefined, undefined],
    )
    assert.ok((await providers()).length > 1)
    const tabs = (await host.call("/agent")).filter((it) => it.mode !== "subagent" && !it.hidden)
    assert.deepEqual(
      tabs.map(({ name }) => name),
      ["build", "plan"],
    )
    const listed = await models()
    assert.equal(listed.chat.name, "Notion AI (Sonnet 4.6)")
    assert.deepEqual(Object.keys(listed["gpt-5.6-sol"].variants), ["medium", "high"])
    assert.deepEqual(notion.counts, { loadUserContent: 2, getAvailableModels: 1 })
  })

  await t.test("a default model of the user's own stays, and so does the stock agent", async () => {
    const own = project("own", { model: "other/model", permission: "allow" })
    const config = await host.call("/config", undefined, own)
    assert.deepEqual([config.model, config.default_agent], ["other/model", undefined])
    assert.ok(config.provider["notion-ai"].models.chat)
    const without = place.folder("without")
    place.write(`${without}/opencode.json`, '{"disabled_providers": ["notion-ai"]}')
    const untouched = await host.call("/config", undefined, without)
    assert.deepEqual([untouched.model, untouched.default_agent], [undefined, undefined])
  })

  await t.test(
    "text shows as it arrives and ends as Notion's, without thinking; the title is local",
    async () => {
      const events = (await fetch(`${host.url}/event`)).body.pipeThrough(new TextDecoderStream())
      const steps = [
        { thinking: "hidden" },
        { text: ["Hel", "lo draft"] },
        { wait: "text" },
        { rewrite: "Hello 世界" },
      ]
      notion.script({ dialect: "patch", steps })
      const reply = kept.say("Greet me")
      let seen = ""
      for await (const chunk of events) {
        seen += chunk
        if (seen.includes("lo draft")) break
      }
      notion.open("text")
      assert.deepEqual((await reply).shown, ["Hello 世界"])
      await eventually("the title", async () => (await kept.call("")).title === "Greet me")
      assert.ok(notion.turns[0].text.includes(JSON.stringify(place.root)))
      assert.equal(notion.counts.runInferenceTranscript, 1)
      assert.match(notion.connection.data.name, /^notioncode_[0-9a-f]{8}$/)
    },
  )

  await t.test("jobs are stock cards in order, with live output, run once", async () => {
    const [session, requests] = [await host.session(), counting(notion)]
    const todos = [{ content: "Edit", status: "in_progress", priority: "high" }]
    notion.script({
      steps: [
        { text: "First" },
        bash("echo run >> runs; echo live; until [ -e go ]; do sleep 0.05; done"),
        { text: "Second" },
        { tool: "edit", arguments: { filePath: "a.txt", oldString: "old", newString: "new" } },
        { tool: "read", arguments: { filePath: "missing.txt" } },
        { tool: "todowrite", arguments: { todos } },
        ...Array(3).fill(bash("cat copied")),
        { text: "Done" },
      ],
    })
    place.write("copied", [notion.token, place.token("control-token"), place.token()].join(" "))
    const reply = session.say("Work")
    await eventually(
      "live output",
      async () => (await session.last()).cards[0]?.state.metadata?.output === "live\n",
    )
    place.write("go", "")
    const { shown, cards } = await reply
    const tools = ["[edit]", "[read]", "[todowrite]", "[bash]", "[bash]", "[bash]"]
    assert.deepEqual(shown, ["First", "[bash]", "Second", ...tools, "Done"])
    assert.match(cards[1].state.metadata.diff, /-old\n\+new/)
    assert.match(cards[2].state.error, /not found/i)
    assert.equal(cards[4].state.metadata.output, "[secret] [secret] [secret]")
    assert.deepEqual([place.read("runs"), place.read("a.txt")], ["run\n", "new\n"])
    assert.deepEqual(await session.call("/todo"), todos)
    assert.equal((await session.call("/message")).length, 2)
    assert.deepEqual(requests(), FIRST_TURN)
    fs.rmSync(place.path("copied"))
  })

  await t.test("processes show as commands", async () => {
    const requests = counting(notion)
    const process = (tool, more) => ({
      tool,
      arguments: ([started]) => ({
        process_id: /proc_\w+/.exec(started.content[0].text)[0],
        ...more,
      }),
    })
    const start = { tool: "opencode_process_start", arguments: { command: "cat" } }
    const type = process("opencode_process_io", { input: "ping\n", wait_seconds: 20 })
    notion.script({ steps: [start, type, process("opencode_process_stop"), { text: "Done" }] })
    const { cards } = await (await host.session()).say("Run it")
    const commands = cards.map(({ state }) => state.input.command)
    assert.deepEqual(commands, ["cat &", "ping  # typed into cat", "# stop cat"])
    assert.equal(cards[1].state.metadata.output, "ping\n")
    assert.deepEqual(requests(), FIRST_TURN)
  })

  await t.test("the model and effort go with each turn, and a substitution is shown", async () => {
    const requests = counting(notion)
    notion.script({ model: "brand-new", steps: [{ text: "Hi" }] })
    const { text } = await kept.say("Switch", { model: model("gpt-5.6-sol"), variant: "high" })
    const turn = notion.turns.at(-1)
    assert.deepEqual([turn.model, turn.effort, said(turn)], ["orange-mousse", "high", "Switch"])
    assert.equal(turn.conversation, notion.turns[0].conversation)
    assert.match(text, /Notion ran Brand New in place of GPT-5.6 Sol/)
    assert.deepEqual(requests(), LATER_TURN)
  })

  await t.test("usage is the last inference's", async () => {
    const requests = counting(notion)
    const usage = {
      inputTokens: 9000,
      outputTokens: 200,
      cachedTokensRead: 6000,
      maxInputTokens: 10_000,
    }
    const first = [{ text: "One" }, { usage: { inputTokens: 500, outputTokens: 50 } }, bash("true")]
    notion.script({ steps: [...first, { text: "Two" }, { usage }] })
    const { info } = await kept.say("Count", { model: model("chat") })
    assert.deepEqual(info.tokens, {
      total: 9200,
      input: 3000,
      output: 200,
      reasoning: 0,
      cache: { read: 6000, write: 0 },
    })
    assert.deepEqual(requests(), LATER_TURN)
  })

  await t.test("queued messages go once and together", async () => {
    const [session, requests] = [await host.session(), counting(notion)]
    notion.script({ steps: [{ wait: "queue" }, { text: "One" }] })
    notion.script({ steps: [{ text: "Both" }] })
    const reply = session.say("Start")
    await eventually("the first turn", () => requests().runInferenceTranscript)
    for (const text of ["Second", "Third"]) {
      await session.call("/prompt_async", { parts: [{ type: "text", text }] })
      await eventually("the queued message", async () => (await session.last()).text === text)
    }
    notion.open("queue")
    assert.equal((await reply).text, "Both")
    assert.equal(said(notion.turns.at(-1)), "Second\n\nThird")
    assert.deepEqual(requests(), { ...LATER_TURN, runInferenceTranscript: 2 })
  })

  await t.test(
    "a message queued behind a stopped turn outlasts a restart, unless it is undone",
    async () => {
      const [session, before] = [await host.session(place.folder("own")), notion.turns.length]
      const fields = { agent: "notion" }
      notion.script({ steps: [{ wait: "undo" }] })
      const reply = session.say("Start", fields)
      await eventually("the turn", () => notion.turns.length > before)
      for (const text of ["Kept", "Undone"]) {
        await session.call("/prompt_async", { parts: [{ type: "text", text }], ...fields })
        await eventually("the queued message", async () => (await session.last()).text === text)
      }
      await session.call("/abort", {})
      await session.call("/revert", { messageID: (await reply).info.id })
      notion.open("undo")
      await host.dispose(session.directory)
      notion.script({ steps: [{ text: "Fine" }] })
      assert.equal((await session.say("Next", fields)).text, "Fine")
      assert.deepEqual(notion.turns.slice(before).map(said), ["Start", "Kept\n\nNext"])
    },
  )

  await t.test("what is meant for Notion reaches no other provider, even for a title", async () => {
    const other = { providerID: "other", modelID: "model" }
    const directory = project("small", { small_model: "other/model" })
    const [session, misled] = [await host.session(directory), await host.session(directory)]
    notion.script({ steps: [{ text: "Noted" }] })
    assert.equal((await session.say("Private words")).text, "Noted")
    await eventually("the title", async () => (await session.call("")).title === "Private words")
    assert.match(
      (await misled.say("Private", { agent: "notion", model: other })).info.error.data.message,
      /Notion AI only/,
    )
    assert.equal(rival.requests.length, 0)
  })

  await t.test("another provider still works", async () => {
    assert.equal((await (await host.session(place.folder("own"))).say("Hello")).text, "Other")
  })

  await t.test(
    "/review ends with an answer, in a conversation that has seen the review",
    async () => {
      const session = await host.session()
      for (const text of ["Two faults", "In short, two"]) notion.script({ steps: [{ text }] })
      await session.call("/command", { command: "review", arguments: "" })
      const { text, info } = await session.last()
      assert.deepEqual([text, info.error], ["In short, two", undefined])
      assert.match(notion.turns.at(-1).text, /Two faults.*Summarize/s)
    },
  )

  await t.test(
    "two projects work at once, and Esc stops one turn's inference and jobs alone",
    async () => {
      const other = place.folder("other")
      const [stopped, going] = [await host.session(), await host.session(other)]
      const requests = counting(notion)
      const waits = bash("echo $$ > pid; until [ -e end ]; do sleep 0.05; done; pwd")
      notion.script({ when: "Doomed", steps: [waits, { wait: "stopped" }, { text: "Never" }] })
      notion.script({ when: "Spared", steps: [waits, { text: "Finished" }] })
      const replies = [stopped.say("Doomed"), going.say("Spared")]
      const [doomed, spared] = await Promise.all([place.pid("pid"), place.pid(`${other}/pid`)])
      await stopped.call("/abort", {})
      assert.equal((await replies[0]).info.error.name, "MessageAbortedError")
      await gone(doomed)
      await eventually("the stop", () => requests().saveTransactionsFanout)
      const isRunning = (word) => {
        const { conversation } = notion.turns.find((turn) => said(turn) === word)
        return Boolean(notion.records.thread[conversation].current_inference_id)
      }
      await eventually("the inference to stop", () => !isRunning("Doomed"))
      assert.ok(isAlive(spared) && isRunning("Spared"))
      notion.open("stopped")
      place.write(`${other}/end`, "")
      assert.equal((await replies[1]).cards[0].state.output, `${other}\n`)
      notion.script({ steps: [{ text: "Back" }] })
      assert.equal((await stopped.say("Again")).text, "Back")
      assert.deepEqual(
        [requests().runInferenceTranscript, requests().saveTransactionsFanout],
        [3, 1],
      )
    },
  )

  await t.test(
    "files are uploaded; one that cannot be is an error, and nothing is sent",
    async () => {
      const [session, requests] = [await host.session(), counting(notion)]
      const pdf = (mebibytes) =>
        file("big.pdf", "application/pdf", Buffer.alloc(mebibytes * 2 ** 20, "x"))
      for (const [attached, words] of [
        [file("a.mp3", "audio/mpeg", "sound"), /Cannot attach `a.mp3`/],
        [pdf(11), /at most 10 MiB/],
        [pdf(20), /at most 10 MiB/],
      ]) {
        assert.match((await (await host.session()).say("Look", { files: [attached] })).text, words)
      }
      assert.deepEqual(requests(), {})
      notion.script({ steps: [{ text: "Seen" }] })
      const { text } = await session.say("Look", {
        files: [file("a.png", "image/png", PNG), pdf(9)],
      })
      assert.equal(text, "Seen")
      assert.deepEqual(
        notion.turns.at(-1).attachments.map(({ name }) => name),
        ["a.png", "big.pdf"],
      )
      assert.deepEqual([requests().runInferenceTranscript, requests().storage], [1, 2])
    },
  )

  await t.test("a failure that sounds passing is shown once and not retried", async () => {
    const [session, requests] = [await host.session(), counting(notion)]
    notion.script({
      steps: [{ emit: { type: "error", message: "503 overloaded, try again later" } }],
    })
    const { text, info } = await session.say("Fail")
    assert.match(text, /503 overloaded/)
    assert.ok(info.error)
    assert.deepEqual(requests(), FIRST_TURN)
  })

  await t.test("after the daemon is killed, the turn is read back and not sent again", async () => {
    const [session, requests] = [await host.session(), counting(notion)]
    notion.script({
      steps: [bash("echo once >> killed"), { wait: "killed" }, { text: "Late answer" }],
    })
    const reply = session.say("Before")
    await eventually(
      "the job",
      () => notion.turns.at(-1).results.length && said(notion.turns.at(-1)) === "Before",
    )
    await stopDaemon(place, "SIGKILL")
    assert.match((await reply).text, /daemon stopped during this turn/)
    notion.open("killed")
    notion.script({ steps: [{ text: "New answer" }] })
    assert.match((await session.say("After")).text, /Reading back.*\nLate answer\n.*\nNew answer$/)
    assert.deepEqual(notion.turns.slice(-2).map(said), ["Before", "After"])
    assert.equal(place.read("killed"), "once\n")
    assert.deepEqual(
      [requests().runInferenceTranscript, requests().postWorkflowsMcpServerConnect],
      [2, undefined],
    )
  })

  await t.test("closing a project releases its claim", async () => {
    await host.call("/instance/dispose", {})
    const roots = async () =>
      (await Daemon.find(place).must("status")).projects.map(({ root }) => root)
    await eventually("the release", async () => !(await roots()).includes(place.root))
  })

  await t.test(
    "after a restart a session keeps its conversation and thread, and a known limit compacts nothing",
    async () => {
      await host.kill()
      await stopDaemon(place)
      const config = path.join(place.home, ".config/opencode/opencode.json")
      place.write(config, JSON.stringify({ plugin: [["./notioncode.ts", { approval: "ask" }]] }))
      // A project must not be able to loosen it.
      const loose = {
        plugin: [[config.replace("opencode.json", "notioncode.ts"), { approval: "allow" }]],
      }
      place.write(
        "opencode.json",
        JSON.stringify({ ...loose, agent: { notion: { permission: { bash: "allow" } } } }),
      )
      host = await Host.start(place, env)
      assert.equal((await models()).chat.limit.context, 10_000)
      const requests = counting(notion)
      notion.script({
        steps: [{ text: "Still here" }, { usage: { inputTokens: 9900, outputTokens: 10 } }],
      })
      assert.equal((await new Session(host, kept.id).say("Remember?")).text, "Still here")
      const [first, last] = [notion.turns[0], notion.turns.at(-1)]
      const thread = ({ text }) => /^thread_id: .*/m.exec(text)[0]
      assert.deepEqual(
        [last.conversation, thread(last), said(last)],
        [first.conversation, thread(first), "Remember?"],
      )
      assert.deepEqual(
        [requests().runInferenceTranscript, requests().postWorkflowsMcpServerConnect],
        [1, undefined],
      )
    },
  )

  await t.test("with approval on, the user is asked in OpenCode and the call waits", async () => {
    const [session, requests] = [await host.session(), counting(notion)]
    notion.script({
      steps: [
        bash("touch approved"),
        { tool: "write", arguments: { filePath: "rejected", content: "x" } },
        bash("touch unanswered"),
        { wait: "unanswered" },
        { text: "Done" },
      ],
    })
    const reply = session.say("Ask me")
    const command = await session.prompt()
    assert.deepEqual([command.permission, command.patterns[0]], ["bash", "touch approved"])
    assert.ok(!place.exists("approved"))
    await command.answer("once")
    const edit = await session.prompt()
    assert.match(edit.metadata.diff, /\+x/)
    const settings = place.write(`${place.config}/config.toml`, "wait_max_seconds = 1\n")
    await edit.answer("reject", "Not that file")
    await session.prompt()
    assert.match(notion.turns.at(-1).results[1].content[0].text, /The user says: Not that file/)
    assert.ok(notion.turns.at(-1).results.every((result) => !result.structuredContent))
    notion.open("unanswered")
    assert.equal((await reply).shown.at(-1), "Done")
    assert.deepEqual(
      ["approved", "rejected", "unanswered"].map((name) => place.exists(name)),
      [true, false, false],
    )
    fs.rmSync(settings)
    assert.deepEqual(await session.prompts(), [])
    assert.deepEqual(requests(), FIRST_TURN)
  })

  await t.test("a set-up failure shows in the chat with its remedy", async () => {
    const requests = counting(notion)
    const { text, info } = await (await host.session(place.home)).say("Hello")
    assert.match(text, /overlaps your home directory.*choose a project's own folder/)
    assert.deepEqual([info.providerID, requests()], ["notion-ai", {}])
  })

  await t.test(
    "no secret is in a prompt, log, card or host setting, and nothing left the machine",
    async () => {
      const files = fs
        .readdirSync(place.home, { recursive: true })
        .map((name) => path.join(place.home, name))
      const watched = files.filter(
        (name) => /opencode\/|\.log$|state\.db/.test(name) && fs.statSync(name).isFile(),
      )
      assert.ok(watched.some((name) => name.endsWith("daemon.log")))
      const published = JSON.stringify([
        await host.call("/config"),
        await providers(),
        notion.turns.map(({ text }) => text),
      ])
      for (const secret of [notion.token, place.token("control-token"), place.token()]) {
        assert.ok(!published.includes(secret))
        assert.deepEqual(
          watched.filter((name) => fs.readFileSync(name).includes(secret)),
          [],
        )
      }
      assert.deepEqual(proxied, [])
    },
  )
})
