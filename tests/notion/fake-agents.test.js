// Notion's own SDK is the only independent description of the Agents API that runs, so it checks
// our fake.
import assert from "node:assert/strict"
import { test } from "node:test"
import { Client, LogLevel } from "@notionhq/client"
import { ACCESS_TOKEN, FakeAgents } from "./fake-agents.js"

async function start(context, auth = ACCESS_TOKEN) {
  const fake = await new FakeAgents().start()
  context.after(() => fake.close())
  const notion = new Client({
    auth,
    baseUrl: fake.origin,
    notionVersion: "2026-03-11",
    logLevel: LogLevel.ERROR,
  })
  return { fake, notion }
}

async function collect(stream) {
  const frames = []
  for await (const frame of await stream) frames.push(frame)
  return frames
}

const kinds = (frames) => frames.map(({ type, event }) => (event ? `${type} ${event.type}` : type))

test("the SDK streams a turn, continues the session and pages its history", async (context) => {
  const { fake, notion } = await start(context)
  const usage = { input_tokens: 9, output_tokens: 2, total_tokens: 11 }
  fake.script({ steps: [{ text: ["Good", " day 🚀"] }, { usage }] })
  const frames = await collect(
    notion.sessions.stream({ agent_id: "notion_ai", message: "Hi", metadata: { turn_id: "1" } }),
  )
  assert.deepEqual(kinds(frames), [
    "session.snapshot",
    "event.committed user.message",
    "event.provisional agent.message",
    "event.provisional agent.message",
    "event.committed agent.message",
    "event.committed session.status",
    "stream.end",
  ])
  assert.match(frames[4].event.content[0].text, /Good day 🚀$/)
  assert.deepEqual(frames[5].event.usage, usage)

  const session_id = frames[0].session.id
  fake.script({ steps: [{ text: "Again" }] })
  await collect(notion.sessions.stream({ session_id, message: "More" }))
  const filter = { property: "sequence", number: { greater_than: frames[5].event.sequence } }
  const first = await notion.sessions.queryEvents({ session_id, filter })
  const second = await notion.sessions.queryEvents({
    session_id,
    filter,
    start_cursor: first.next_cursor,
  })
  assert.deepEqual(
    [...first.results, ...second.results].map(({ type }) => type),
    ["user.message", "agent.message", "session.status"],
  )
  assert.equal(second.has_more, false)
  assert.deepEqual(
    (await notion.sessions.query({})).results.map(({ id }) => id),
    [session_id],
  )
})

test("the SDK resumes a stream that timed out", async (context) => {
  const { fake, notion } = await start(context)
  fake.script({ steps: [{ timeout: true }, { text: "Late" }] })
  const [{ session }, { event }, timeout] = await collect(
    notion.sessions.stream({ agent_id: "notion_ai", message: "Hi" }),
  )
  assert.equal(timeout.type, "stream.timeout")
  const frames = await collect(
    notion.sessions.stream({ session_id: session.id, continue_from: event.id }),
  )
  assert.ok(kinds(frames).includes("event.committed agent.message"))
  assert.equal(frames.at(-1).status, "completed")
})

test("the SDK attaches a file, then cancels the turn", async (context) => {
  const { fake, notion } = await start(context)
  const { id } = await notion.fileUploads.create({ filename: "a.txt", content_type: "text/plain" })
  await notion.fileUploads.send({
    file_upload_id: id,
    file: { filename: "a.txt", data: new Blob(["words"]) },
  })
  fake.script({ steps: [{ wait: "never" }] })
  const attachments = [{ type: "file_upload", file_upload: { id }, name: "a.txt" }]
  const session = await notion.sessions.update({
    agent_id: "notion_ai",
    message: "Hi",
    attachments,
  })
  assert.equal(session.status, "queued")
  assert.deepEqual(fake.turns[0].attachments, [{ name: "a.txt", content: "words" }])
  await notion.sessions.cancel({ session_id: session.id })
  assert.equal((await notion.sessions.retrieve({ session_id: session.id })).status, "canceled")
})

test("the SDK understands the fake's refusals, and a violation fails the test", async (context) => {
  await assert.rejects((await start(context, "ntn_wrong")).notion.users.me({}), {
    code: "unauthorized",
  })
  const { fake, notion } = await start(context)
  await assert.rejects(
    notion.sessions.update({ agent_id: "notion_ai", message: "a".repeat(10_001) }),
    {
      code: "validation_error",
    },
  )
  assert.throws(() => fake.close(), /at most 10,000/)
  fake.violations.length = 0
})
