// Adds to a release's fixture an Agents API turn that was running when the daemon was killed:
//
//   NOTIONCODE_TEST_BINARY=RELEASE node tests/released/make-agents.js
import assert from "node:assert/strict"
import fs from "node:fs"
import { test } from "node:test"
import { Owner, setUp, stopDaemon } from "../chat/setting.js"
import { FakeAgents } from "../notion/fake-agents.js"
import { dumpSql } from "../support/database.js"
import { eventually } from "../support/place.js"

test("make the fixture", async (t) => {
  const setting = await setUp(t, { notion: new FakeAgents() })
  const { place, notion, run } = setting
  const owner = await Owner.start(setting)
  notion.script({ steps: [{ text: "Hello there" }] })
  await owner.say("agents", "Hello", { message_id: "greeting" })
  notion.script({ steps: [{ wait: "killed" }, { text: "A late answer" }] })
  const lost = assert.rejects(owner.say("agents", "Take your time", { message_id: "lost" }))
  await eventually("the second turn", () => notion.turns[1])
  await stopDaemon(place, "SIGKILL")
  await lost
  notion.open("killed")
  await eventually("its end", () => notion.saved()[0].record.status === "completed")

  const rows = (await dumpSql(place)).match(/^INSERT INTO "chat_(sessions|turns)".*/gm)
  const version = (await run(["--version"])).trim().split(" ")[1]
  const fixture = JSON.stringify({ rows, sessions: notion.saved() }, null, 1)
  fs.writeFileSync(new URL(`fixtures/${version}/agents.json`, import.meta.url), `${fixture}\n`)
})
