// What a model is shown by the real Claude Code, Codex and Gemini CLI, each set up from what
// `connect` prints, in a network namespace that has only loopback.
import assert from "node:assert/strict"
import { test } from "node:test"
import { gone, isAlive, Place, UNTIL_GO } from "../support/place.js"
import { serve } from "../support/servers.js"
import { Model } from "./agents/model.js"
import { VENDORS } from "./agents/vendors.js"
import { enterLoopbackOnly, output } from "./support.js"

enterLoopbackOnly()

const PNG =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
/** Quotes and tabs grow in JSON, and other letters in UTF-8. */
const LINES = Array.from(
  { length: 2500 },
  (_, index) => `\t"row ${index}": "${"é\\ ab ".repeat(6)}",`,
)
const FILES = {
  "dot.png": Buffer.from(PNG, "base64"),
  "long.txt": `${LINES.join("\n")}\n`,
}
/** It outlasts the test's patience, so only a cancel can have ended it. */
const held = (pidFile) => ({ command: `echo $$ > ${pidFile}; ${UNTIL_GO}`, timeout: 600_000 })

/** A client whose turn has begun, and its model. */
async function begin(t, vendor, transport) {
  const place = new Place(t, { files: FILES })
  const isHttp = transport === "http"
  if (isHttp) await serve(t, { place, transport, env: { OPENCODE_MCP_POLICY: "auto" } })
  const configuration = await output(place, ["connect", vendor.name, ...(isHttp ? ["--http"] : [])])
  const model = await Model.start(t, vendor.dialect)
  const env = isHttp ? { OPENCODE_MCP_TOKEN: place.token() } : {}
  const { child, interrupt } = await vendor.start(place, configuration, model.url, env)
  model.checkClient = () => assert.equal(child.exitCode, null, child.output.stderr)
  return { place, model, child, interrupt }
}

for (const vendor of VENDORS) {
  for (const transport of ["stdio", "http"]) {
    test(`${vendor.title} on ${transport}`, async (t) => {
      const { place, model, child, interrupt } = await begin(t, vendor, transport)

      await t.test("one call runs a command, and its output comes once, as text", async () => {
        const { text } = await model.call("bash", { command: `echo '"a"' | tr a b | tee made` })
        assert.equal(text.match(/^"b"$/gm)?.length, 1, text)
        assert.equal(place.read("made"), '"b"\n')
      })

      await t.test("an image arrives as an image", async () => {
        assert.deepEqual((await model.call("read", { filePath: "dot.png" })).images, [PNG])
      })

      await t.test("a large file is paged with no gap", async () => {
        const seen = []
        for (let offset = 1; offset;) {
          const { text } = await model.call("read", { filePath: "long.txt", offset })
          seen.push(...text.matchAll(/^\d+: (.*)$/gm).map(([, line]) => line))
          assert.deepEqual(seen, LINES.slice(0, seen.length))
          offset = Number(/offset=(\d+)/.exec(text)?.[1])
        }
        assert.equal(seen.length, LINES.length)
      })

      await t.test("a next step arrives, and cancelling as it says stops the command", async () => {
        // The wait is a setting of the project's, which holds from the next call.
        place.write(`${place.config}/config.toml`, "wait_max_seconds = 0\n")
        const { text } = await model.call("bash", held("first"))
        place.write(`${place.config}/config.toml`, "")
        const step = /Still running\. Wait with opencode_job_result, or use (\w+): job_id (\w+)/
        assert.match(text, step)
        const [, tool, job_id] = step.exec(text)
        const pid = await place.pid("first")
        assert.ok(isAlive(pid))
        await model.call(tool, { job_id })
        await gone(pid)
      })

      if (vendor.keepsCancelToItself && transport === "http") return
      const ending = vendor.keepsCancelToItself ? "interrupt and exit" : "interrupt"
      await t.test(`the user's ${ending} stops the command`, async () => {
        await model.begin("bash", held("second"))
        const pid = await place.pid("second")
        await interrupt()
        await gone(pid)
        assert.ok(vendor.keepsCancelToItself || isAlive(child.pid), "the client must live on")
      })
    })
  }
}
