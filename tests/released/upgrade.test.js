// What a user stored with release 0.1.0 opens whole. `make.js` shows what that user did.
import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"
import { test } from "node:test"
import { counting, Owner, setUp } from "../chat/setting.js"
import { App, post } from "../clients/support.js"
import { refused, startDaemon } from "../daemon/support.js"
import { must, rows, tree } from "../history/support.js"
import { FakeAgents } from "../notion/fake-agents.js"
import { SPACE } from "../notion/fake-web.js"
import { runSql } from "../support/database.js"
import { eventually, Place } from "../support/place.js"
import { Caller, connectHttp, serve } from "../support/servers.js"
import { load, PUBLIC_URL } from "./fixture.js"

const VERSION = "0.1.0"
/** The folder that a command removed, as `tree` describes it. */
const ASSETS = {
  build: "100750 #!/bin/sh\necho built\n",
  deep: "40755 false",
  "deep/語 key": "100600 \x00\xff\n",
  empty: "40700 false",
  link: "120777 deep/語 key",
}

async function upgraded(t) {
  const place = new Place(t)
  return { place, ...(await load(place, VERSION)) }
}

/** The tree `patched`, as it was before the fixture's `apply_patch`. */
function unpatched(patched) {
  const added = ["docs", "docs/guide.md", "bin/start"]
  return {
    ...Object.fromEntries(Object.entries(patched).filter(([name]) => !added.includes(name))),
    "bin/run": "100755 #!/bin/sh\n",
    entry: "120777 src/main.js",
    "src/legacy.txt": "100600 caf\xe9\r\n",
  }
}

test("the log has every job, with its time, approver, outcome and diff", async (t) => {
  const { place, jobs, madeAt } = await upgraded(t)
  const entries = await rows(place, "log")
  assert.deepEqual(
    entries.map(({ job_id, tool, approver, outcome }) => [job_id, tool, approver, outcome]),
    [
      [jobs.oldest, "write", "client", "completed"],
      [jobs.edit, "edit", "client", "completed"],
      [jobs.patched, "apply_patch", "operator", "completed"],
      [jobs.notes, "write", "client", "completed"],
      [jobs.undo, "undo", "operator", "completed"],
      [jobs.removal, "bash", null, "completed"],
      [jobs.overwrite, "bash", null, "completed"],
      [jobs.displaced, "bash", null, "completed"],
      [jobs.denied, "bash", null, "failed"],
      [jobs.waiting, "bash", null, "interrupted"],
    ],
  )
  const { env_id, thread_id, turn_id, summary } = entries[5]
  assert.deepEqual([env_id, thread_id, turn_id, summary], ["shop", "main", "clean", "rm -r assets"])
  for (const { time } of entries) assert.ok(Math.abs(Date.parse(time) / 1000 - madeAt) < 60, time)

  const shown = await must(place, "log")
  for (const line of ["M src/main.js", "A docs/guide.md", "D src/legacy.txt"])
    assert.ok(shown.includes(line), `${line} is not in ${shown}`)
  assert.match(await must(place, "log", jobs.edit), /^-const price = 1\n\+const price = 2$/m)
  assert.match(await must(place, "log", jobs.patched), /^\+A guide$/m)
  assert.match(await must(place, "log", jobs.undo), /^-notes$/m)
})

test("undo walks back through the changes, and can itself be undone", async (t) => {
  const { place } = await upgraded(t)
  const start = tree(place.root)
  const [{ job_id }] = await rows(place, "undo")
  assert.deepEqual(tree(place.root), unpatched(start))
  await must(place, "undo", job_id)
  assert.deepEqual(tree(place.root), start)

  for (const _ of ["the patch", "the edit", "the oldest write"]) await must(place, "undo")
  assert.equal(place.read("src/main.js"), "const price = 1\nexport { price }\n")
  assert.equal(place.exists("oldest.txt"), false)
  assert.match((await place.run(["undo"])).stderr, /nothing to undo/)
})

test("an undo that the release made can be undone, and so can a whole turn", async (t) => {
  const { place, jobs } = await upgraded(t)
  const start = tree(place.root)
  await must(place, "undo", jobs.undo)
  assert.equal(place.read("notes.txt"), "notes\n")
  await must(place, "undo", jobs.edit, "--turn")
  const main = "100644 const price = 1\nexport { price }\n"
  assert.deepEqual(tree(place.root), { ...unpatched(start), "src/main.js": main })
})

test("new work joins the old history, and undo does not overwrite it", async (t) => {
  const { place, jobs } = await upgraded(t)
  const server = await serve(t, { place })
  const price = { filePath: "src/main.js", oldString: "2", newString: "3" }
  const edit = await server.reply(await server.asks("edit", price, "edit"))
  const ids = (await rows(place, "log")).map(({ job_id }) => job_id)
  assert.deepEqual(ids, [...Object.values(jobs), edit.job_id])
  assert.match((await place.run(["undo", jobs.edit])).stderr, /has changed since/)
  await must(place, "undo")
  await must(place, "undo", jobs.edit)
  assert.match(place.read("src/main.js"), /price = 1/)
})

test("checkpoints are listed, and bring back files, modes and links", async (t) => {
  const { place } = await upgraded(t)
  const start = tree(place.root)
  const checkpoints = await rows(place, "restore")
  assert.deepEqual(
    checkpoints.map(({ id, summary, files }) => [id, summary, files]),
    [
      [1, "rm -r assets", 8],
      [2, "echo changed > README.md", 5],
    ],
  )
  assert.match(await must(place, "restore", "assets", "--dry-run"), /^\+echo built$/m)
  await must(place, "restore", "assets")
  assert.deepEqual(tree(place.path("assets")), ASSETS)
  await must(place, "undo")
  assert.deepEqual(tree(place.root), start)
  await must(place, "restore", "README.md", "--checkpoint", "2")
  assert.equal(place.read("README.md"), "# Shop\n")
})

test("a server's pruning takes what is past its age, and leaves the rest", async (t) => {
  const { place, jobs } = await upgraded(t)
  const start = tree(place.root)
  const displaced = fs
    .readdirSync(place.state, { recursive: true })
    .find((name) => /quarantine.*opencode\.json$/.test(name))
  await runSql(
    place,
    `UPDATE jobs SET time = 1, updated = 1 WHERE job = '${jobs.oldest}';
     UPDATE changes SET time = 1 WHERE job = '${jobs.oldest}';`,
  )
  const daemon = await startDaemon(t, { place })
  await daemon.claim({ env_id: "shop" })
  await eventually("the pruning", async () => !(await must(place, "log")).includes(jobs.oldest))
  daemon.child.kill()
  await daemon.child.ended

  assert.equal(place.read(`${place.state}/${displaced}`), "displaced\n")
  assert.equal((await rows(place, "log")).length, Object.keys(jobs).length - 1)
  await must(place, "undo")
  assert.deepEqual(tree(place.root), unpatched(start))
  await must(place, "restore", "assets")
  assert.deepEqual(tree(place.path("assets")), ASSETS)
})

test("the bearer and each OAuth grant still work, with the scope that they had", async (t) => {
  const { place, bearer, clients } = await upgraded(t)
  const { grants } = JSON.parse(await must(place, "oauth", "list", "--json"))
  assert.deepEqual(
    grants.map(({ client_name, audience }) => [client_name, audience]),
    [
      ["Editor", PUBLIC_URL],
      ["Reader", PUBLIC_URL],
    ],
  )
  const server = await serve(t, { place, transport: "http" })
  const ping = { jsonrpc: "2.0", id: 1, method: "ping" }
  const status = async (token) => (await post(server.url, ping, token)).status
  assert.equal(await status(bearer), 200)

  async function renew({ identity, ...tokens }) {
    assert.equal(await status(tokens.access_token), 200)
    const renewed = await new App(server, identity).refresh(tokens)
    assert.equal(renewed.status, 200, renewed.error_description)
    assert.notEqual(renewed.access_token, tokens.access_token)
    return new Caller(await connectHttp(place, server.url, { token: renewed.access_token }))
  }
  const editor = await renew(clients.editor)
  assert.equal(await editor.sh("cat README.md"), "changed\n")
  const reader = await renew(clients.reader)
  await reader.ok("read", { filePath: "README.md" })
  await reader.fails("bash", { command: "true" }, /needs the scope tools:execute/)
  for (const { identity } of Object.values(clients))
    await new App(server, identity).signIn({ resource: PUBLIC_URL })
})

test("an environment keeps its root, and a used turn stays used", async (t) => {
  const { place } = await upgraded(t)
  const daemon = await startDaemon(t, { place })
  const elsewhere = { owner_id: "other", env_id: "shop", root: place.folder("elsewhere") }
  await refused(daemon, "claim", elsewhere, 409, /another root/)
  const owner = await daemon.claim({ env_id: "shop" })
  for (const turn_id of ["first", "tools", "clean", "last"])
    await refused(daemon, "begin", { ...owner, thread_id: "main", turn_id }, 409, /has been used/)
  await (await daemon.begin(owner, "main", "next")).ok("read", { filePath: "README.md" })
})

test("config.toml holds as it was written", async (t) => {
  const { place, home } = await upgraded(t)
  const server = await serve(t, { place, env: { SHOP_COLOUR: "green" } })
  await server.sh("touch allowed")
  await server.fails("bash", { command: "touch other" }, /denied by the rule bash: "touch \*"/)
  await server.asks("bash", { command: "mkdir other" }, "bash")
  const command = `cp ${place.home}/library/book ${place.home}/output; echo $SHOP_COLOUR`
  assert.equal(await server.sh(command), "green\n")
  assert.equal(place.read(`${place.home}/output/book`), "a book\n")
  const large = { filePath: "large", content: "x".repeat(70_000) }
  await assert.rejects(server.call("write", large), /65536/)
  const file = path.join(place.config, "config.toml")
  assert.equal(place.read(file), home[path.relative(place.home, file)].text)
})

test("chat goes on under the stored login", async (t) => {
  const setting = await setUp(t, { login: false })
  const { place, notion } = setting
  const { session } = await load(place, VERSION)
  Object.assign(notion.records, session.records)
  const owner = await Owner.start(setting)
  const requests = counting(notion)

  await t.test("the default model and its learnt limit are known", async () => {
    const { chat } = (await (await owner.post("chat_models")).json()).models
    assert.deepEqual([chat.name, chat.limit.context], ["Notion AI (GPT-5.6 Sol)", 12_345])
  })

  await t.test("a message that was answered gets its saved reply", async () => {
    const { text, last } = await owner.say("settled", "Hello", { message_id: "greeting" })
    assert.deepEqual([text, last.usage.inputTokens.total], ["Hello there", 900])
    assert.equal(requests().runInferenceTranscript, undefined)
  })

  await t.test("a turn that a kill cut off is read back, and not sent again", async () => {
    const { text } = await owner.say("cut", "Take your time", { message_id: "lost" })
    assert.deepEqual([text, requests().runInferenceTranscript], ["A late answer", undefined])
  })

  await t.test("a new message joins its conversation and thread, and runs tools", async () => {
    const read = { tool: "read", arguments: { filePath: "README.md" } }
    notion.script({ steps: [read, { text: "Still here" }] })
    assert.equal((await owner.say("settled", "Remember?")).text, "Still here")
    const [{ conversation, text, results }] = notion.turns
    assert.equal(conversation, session.conversation)
    assert.ok(text.includes(`thread_id: ${session.thread_id}\n`), text)
    assert.match(results[0].content[0].text, /1: changed/)
  })

  await t.test("account.json is as it was, and private", () => {
    const file = path.join(place.config, "account.json")
    assert.deepEqual(JSON.parse(place.read(file)), { token_v2: notion.token, space_id: SPACE })
    assert.equal(fs.statSync(file).mode & 0o777, 0o600)
  })
})

test("a waiting turn of the Agents API is read back, and its session goes on", async (t) => {
  const notion = new FakeAgents()
  const env = { NOTION_TOKEN_V2: notion.token }
  const setting = await setUp(t, { notion, login: false, env })
  const { place } = setting
  await load(place, VERSION)
  // An access token takes no model.
  const config = path.join(place.config, "config.toml")
  place.write(config, place.read(config).replace(/^notion_default_model.*/m, ""))
  const fixture = new URL(`fixtures/${VERSION}/agents.json`, import.meta.url)
  const { rows, sessions } = JSON.parse(fs.readFileSync(fixture))
  await runSql(place, ["DELETE FROM chat_turns;", ...rows].join("\n"))
  notion.restore(sessions)

  const typed = (id, text) => ({ id, parts: [{ type: "text", text }] })
  const reply = (id) => ({ ...typed(`after-${id}`, "A reply"), reply_to: id })
  const earlier = ["greeting", "lost"].flatMap((id) => [typed(id, "Seen before"), reply(id)])
  const messages = [...earlier, typed("new", "Remember?")]
  const fields = { message_id: "new", messages, instructions: { system: "A rule" } }
  notion.script({ steps: [{ text: "Still here" }] })
  const { text } = await (await Owner.start(setting)).say("agents", "", fields)
  assert.match(text, /Reading back.*\nA late answer\n.*\nStill here$/s)
  const [turn, ...others] = notion.turns
  assert.deepEqual([turn.conversation, others], [sessions[0].record.id, []])
  assert.match(turn.text, /A rule.*Remember\?$/s)
  assert.doesNotMatch(turn.text, /Seen before|<undone>/)
})
