// Chat from OpenCode with no public URL, through the user's tunnel program.
import assert from "node:assert/strict"
import { test } from "node:test"
import { FakeAgents } from "../notion/fake-agents.js"
import { Internet } from "../share/support.js"
import { Owner, setUp } from "./setting.js"

test("the first message starts the tunnel, and Notion's token works through it", async (t) => {
  const env = { OPENCODE_NOTION_MCP_URL: undefined }
  const setting = await setUp(t, { notion: new FakeAgents(), login: false, env })
  const { place, notion, run } = setting
  const internet = await Internet.start(place, ["ngrok"])
  assert.match(await run(["login"], { input: notion.token }), /through ngrok/)
  const owner = await Owner.start(setting)
  assert.deepEqual(internet.runs("ngrok"), [])

  for (const text of ["Hello", "Again"]) notion.script({ steps: [{ text }] })
  const url = "https://calm-otter.ngrok-free.dev/mcp"
  const { text } = await owner.say("session", "Hi")
  assert.ok(text.includes(`URL: ${url}`) && text.endsWith("Hello"), text)
  assert.equal((await owner.say("session", "Hi")).text, "Again")
  assert.equal(internet.runs("ngrok").length, 1)

  const [, token] = /token: (.*)/.exec(await run(["connect", "notion", "--show-token"]))
  const ping = (token) =>
    internet.fetch(url, {
      method: "POST",
      headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
      body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "ping" }),
    })
  assert.equal((await ping(token)).status, 200)

  notion.server = { name: "mine", url, headers: { authorization: `Bearer ${token}` } }
  const { stdout, stderr } = await place.run(["connect", "notion", "--show-token"])
  assert.match(stdout, /already has the connection. There is nothing to add/)
  assert.doesNotMatch(stdout + stderr, /notioncode (serve|login|share)/)

  await run(["logout"])
  assert.deepEqual([(await ping(token)).status, (await ping(place.token())).status], [401, 200])
  const again = await run(["login", "--public-url", url], { input: notion.token })
  assert.match(again, /already has the connection.*give it the new token/)
  const [, renewed] = /token: (.*)/.exec(await run(["connect", "notion", "--show-token"]))
  assert.deepEqual([(await ping(token)).status, (await ping(renewed)).status], [401, 200])
})
