// SIGKILL in the middle of a change to many files.
import assert from "node:assert/strict"
import fs from "node:fs"
import { test } from "node:test"
import { ALLOW_ALL, Place } from "../support/place.js"
import { patch, serve } from "../support/servers.js"
import { must, NAMES, paused, pausing, startPausing, tree } from "./support.js"

const CHANGE = patch(...NAMES.flatMap((name) => [`*** Update File: ${name}`, "@@", "-old", "+new"]))
/** When all files are staged, after the first is replaced, and a third of the way through. */
const MOMENTS = [1, 2, 100]

async function killPatch(t, place, count) {
  const server = await serve(t, { place, transport: "http", launch: pausing(count) })
  server.call("apply_patch", CHANGE).catch(() => {})
  await (await paused(server.child, count)).kill()
}

for (const action of ["commit", "undo", "restore"]) {
  test(`a kill in mid-${action} leaves all of it or none after the next start`, async (t) => {
    const place = new Place(t, {
      env: ALLOW_ALL,
      files: Object.fromEntries(NAMES.map((name) => [name, "old\n"])),
    })
    const before = tree(place.root)
    const after = JSON.parse(JSON.stringify(before).replaceAll("old", "new"))
    const server = await serve(t, { place })
    if (action !== "commit") await server.sh("sed -i s/old/new/ file*")
    const back = action === "restore" ? ["restore", ".", "--checkpoint", "1"] : ["undo"]
    const untouched = action === "commit" ? before : after

    for (const count of MOMENTS) {
      if (action === "commit") await killPatch(t, place, count)
      else await (await paused(startPausing(place, back, count), count)).kill()
      assert.notDeepEqual(tree(place.root), untouched)
      if (action === "commit") await (await serve(t, { place })).ok("glob", { pattern: "none" })
      else await must(place, "log")
      assert.deepEqual(tree(place.root), untouched)
    }
    if (action !== "commit") await must(place, ...back)
    assert.deepEqual(tree(place.root), before)
  })
}

test("a patch that is killed while its project is away is settled on its return", async (t) => {
  const files = Object.fromEntries(NAMES.map((name) => [name, "old\n"]))
  const place = new Place(t, { env: ALLOW_ALL, files })
  const before = tree(place.root)
  await killPatch(t, place, 100)
  assert.notEqual(place.read(NAMES[0]), place.read(NAMES.at(-1)))
  const away = `${place.base}/away`
  fs.renameSync(place.root, away)
  const recover = () => place.run(["log", "--root", place.folder("other")], { cwd: place.base })
  assert.equal((await recover()).stderr, "")
  fs.mkdirSync(place.root)
  await recover()
  fs.renameSync(away, place.root)
  await (await serve(t, { place })).ok("read", { filePath: NAMES[0] })
  assert.deepEqual(tree(place.root), before)
})

test("a huge undo does not hold up another project's write", async (t) => {
  const place = new Place(t, { env: ALLOW_ALL })
  const server = await serve(t, { place })
  const add = (name) => [`*** Add File: ${name}`, "+old"]
  for (const folder of ["a", "b", "c", "d", "."])
    await server.ok("apply_patch", patch(...NAMES.flatMap((name) => add(`${folder}/${name}`))))
  const other = await serve(t, { place, root: place.folder("other") })
  const { job_id: first } = await server.ok("apply_patch", CHANGE)
  for (const folder of ["a", "b", "c", "d"])
    await server.ok(
      "apply_patch",
      patch(...NAMES.map((name) => `*** Delete File: ${folder}/${name}`)),
    )
  const child = startPausing(place, ["undo", "--since", first], 1)
  const { resume } = await paused(child, 1)
  try {
    await other.ok("write", { filePath: "free", content: "" })
  } finally {
    resume()
  }
  assert.equal((await child.ended).code, 0)
})
