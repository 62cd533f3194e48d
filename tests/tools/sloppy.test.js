// Sloppy input gets the one result that it means, or a refusal that changes nothing.
import assert from "node:assert/strict"
import fs from "node:fs"
import test from "node:test"
import { isDeepStrictEqual } from "node:util"
import { ALLOW_ALL } from "../support/place.js"
import { serve } from "../support/servers.js"
import { EDITS } from "./sloppy-edits.js"
import { FILES } from "./sloppy-files.js"
import { PATCHES } from "./sloppy-patches.js"

test("sloppy input", async (t) => {
  const server = await serve(t, { env: ALLOW_ALL })
  const { place } = server
  const names = () => fs.readdirSync(place.root)
  const score = { right: 0, wrong: 0, refused: 0, "guesses refused": 0, "guesses made": 0 }
  const cases = [...Object.entries(PATCHES), ...Object.entries(EDITS)]

  for (const [name, [[tool, input], label]] of cases) {
    await t.test(`${tool}: ${name}`, async () => {
      for (const name of names()) fs.rmSync(place.path(name))
      for (const [name, text] of Object.entries(FILES)) place.write(name, text)
      const job = await server.call(tool, input)
      const files = Object.fromEntries(names().map((name) => [name, place.read(name)]))
      if (label instanceof RegExp) {
        score[job.isError ? "guesses refused" : "guesses made"]++
        assert.deepEqual([job.isError, files], [true, FILES])
        assert.match(job.text, label)
        return
      }
      const kept = Object.entries({ ...FILES, ...label }).filter(([, text]) => text !== null)
      const meant = Object.fromEntries(kept)
      const outcome = isDeepStrictEqual(files, meant) ? "right" : "wrong"
      score[job.isError ? "refused" : outcome]++
      assert.equal(job.status, "completed", job.text)
      assert.deepEqual(files, meant)
    })
  }
  t.diagnostic(JSON.stringify(score))
})
