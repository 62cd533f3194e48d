// What Notion and the user are told follows the user's set-up, on the real OpenCode.

import assert from "node:assert/strict"
import { test } from "node:test"
import { NOTION, play, startBoth, told } from "./host-both.js"
import { ORDINARY } from "./ordinary.js"
import { bash, read } from "./script.js"

test("what is told follows the set-up", async (t) => {
  const permission = { read: { "private/*": "deny", Makefile: "deny" } }
  const { side, notion } = await startBoth(t, { config: { permission } })

  await t.test("the brief has nothing of a denied file, and a denial names its owner", async () => {
    const one = await side(NOTION, {
      "opencode.json": {
        permission: { read: { "package.json": "deny" }, bash: { "rm *": "deny" } },
      },
      "package.json": { scripts: { test: "CANARY", CANARY: "true" } },
      Makefile: "CANARY:\n\ttrue\n",
      "private/CANARY.txt": "x",
      "open/shown.txt": "x",
    })
    const open = { tool: "opencode_project_open", arguments: {} }
    await play(one, [open, read("Makefile"), bash("rm Makefile")])
    const [brief, users, projects] = told(one)
    for (const text of [notion.turns.at(-1).text, brief]) {
      assert.doesNotMatch(text, /CANARY/)
      assert.match(text, /Edits run at once. Commands run at once, unless.*shown\.txt/s)
    }
    assert.match(users, /It is the user's/)
    assert.match(projects, /It is the project's/)
  })

  await t.test("the brief follows plan mode and rules that ask", async () => {
    const one = await side(NOTION, { "opencode.json": { permission: { bash: "ask" } } })
    await play(one, [], { agent: "plan" })
    assert.match(notion.turns.at(-1).text, /Edits are denied.*Commands may need approval/)
    await play(one, [])
    assert.match(notion.turns.at(-1).text, /Edits run at once. Commands may need approval/)
  })

  await t.test("steps and doom_loop are said not to hold, once", async () => {
    const config = { permission: { doom_loop: "deny" }, agent: { build: { steps: 2 } } }
    const one = await side(NOTION, { "opencode.json": config })
    assert.match((await play(one, [])).reply.text, /not bound by .* `steps` or `doom_loop`/)
    assert.equal((await play(one, [])).reply.text, "Done")
  })

  await t.test("an earlier text file is masked, and a refused file is left out", async () => {
    const secret = "sk-live-4f9a1c77be20d3e8"
    const one = await side(NOTION, { ".env": `API_KEY=${secret}\n` })
    const file = (filename, mime, encoded) => {
      return { type: "file", filename, mime, url: `data:${mime};base64,${encoded}` }
    }
    const dot = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
    const files = [file("a.csv", "text/csv", btoa(`a,${secret}`)), file("b.gif", "image/gif", dot)]
    const other = await side(ORDINARY)
    await play({ ...one, fake: other.fake }, [], { model: ORDINARY, files })
    const { reply } = await play(one, [])
    assert.match(reply.text, /`b.gif`, from an earlier message.*Done/s)
    const [sent, ...more] = notion.turns.at(-1).attachments
    assert.deepEqual([sent.name, more], ["a.csv", []])
    assert.match(String(sent.content), /^a,(?!sk-live)./)
    // The fake takes no GIF, and counts the request as a fault.
    assert.equal(notion.violations.splice(0).length, 1)
  })
})
