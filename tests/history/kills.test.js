// SIGKILL in the middle of a change to many files.
import assert from "node:assert/strict"
import fs from "node:fs"
import { test } from "node:test"
import { isDeepStrictEqual } from "node:util"
import { ALLOW_ALL, Place } from "../support/place.js"
import { patch, serve } from "../support/servers.js"
import { must, NAMES, stopWhileStaging, tree } from "./support.js"

const CHANGE = patch(...NAMES.flatMap((name) => [`*** Update File: ${name}`, "@@", "-old", "+new"]))
/** While files are staged, as the first is replaced, and half-way through. */
const MOMENTS = [/^\.notioncode-/, /^file000$/, /^file100$/]
const ATTEMPTS = 10

/** Kills `child` when a name that matches appears in the project. Says whether that left the change half made. */
async function killAt(place, moment, start, states) {
  let child
  const watcher = fs.watch(place.root, (_, name) => moment.test(name) && child.kill("SIGKILL"))
  child = start()
  await child.ended
  watcher.close()
  return !states.some((state) => isDeepStrictEqual(tree(place.root), state))
}

for (const action of ["commit", "undo", "restore"]) {
  test(`a kill in mid-${action} leaves all of it or none after the next start`, async (t) => {
    const place = new Place(t, {
      env: ALLOW_ALL,
      files: Object.fromEntries(NAMES.map((name) => [name, "old\n"])),
    })
    const open = () => serve(t, { place, transport: "http" })
    const before = tree(place.root)
    const after = JSON.parse(JSON.stringify(before).replaceAll("old", "new"))
    let server = await open()
    if (action === "restore") await server.sh("sed -i s/old/new/ file*")
    const back = action === "restore" ? ["restore", ".", "--checkpoint", "1"] : ["undo"]

    // A kill can come too late, so each moment is tried until one lands inside the change.
    for (const moment of MOMENTS) {
      for (let attempt = 1, torn = false; !torn; attempt++) {
        assert.ok(attempt <= ATTEMPTS, `no kill at ${moment} landed inside the change`)
        const isMade = place.read(NAMES[0]) === "new\n"
        if (action === "commit") {
          if (isMade) await must(place, "undo")
          const commit = () => {
            server.call("apply_patch", CHANGE).catch(() => {})
            return server.child
          }
          torn = await killAt(place, moment, commit, [before, after])
          server = await open()
        } else {
          if (!isMade) await server.ok("apply_patch", CHANGE)
          torn = await killAt(place, moment, () => place.start(back), [before, after])
          await must(place, "log")
        }
        assert.deepEqual(tree(place.root), place.read(NAMES[0]) === "new\n" ? after : before)
      }
    }
    if (place.read(NAMES[0]) === "new\n") await must(place, ...back)
    assert.deepEqual(tree(place.root), before)
  })
}

test("a patch that is killed while its project is away is settled on its return", async (t) => {
  const files = Object.fromEntries(NAMES.map((name) => [name, "old\n"]))
  const place = new Place(t, { env: ALLOW_ALL, files })
  const before = tree(place.root)
  const after = JSON.parse(JSON.stringify(before).replaceAll("old", "new"))
  const isHalfMade = () => place.read(NAMES[0]) !== place.read(NAMES.at(-1))
  for (let attempt = 1; !isHalfMade(); attempt++) {
    assert.ok(attempt <= ATTEMPTS, "no kill landed inside the change")
    const server = await serve(t, { place, transport: "http" })
    if (place.read(NAMES[0]) === "new\n") await must(place, "undo")
    const commit = () => {
      server.call("apply_patch", CHANGE).catch(() => {})
      return server.child
    }
    await killAt(place, /^file000$/, commit, [before, after])
  }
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
  const start = () => {
    const child = place.start(["undo", "--since", first])
    return { child, done: child.ended }
  }
  const again = ({ stdout }) => must(place, "undo", /undo (\S+)\n$/.exec(stdout)[1])
  const { child, done } = await stopWhileStaging(place, start, again)
  try {
    await other.ok("write", { filePath: "free", content: "" })
  } finally {
    child.kill("SIGCONT")
  }
  assert.equal((await done).code, 0)
})
