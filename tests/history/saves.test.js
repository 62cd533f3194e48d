// The user saves a file while a change to many is being staged.
import assert from "node:assert/strict"
import fs from "node:fs"
import { test } from "node:test"
import { ALLOW_ALL, Place } from "../support/place.js"
import { patch, serve } from "../support/servers.js"
import { must, NAMES, paused, pausing, startPausing } from "./support.js"

const LAST = NAMES.at(-1)
const UPDATES = NAMES.flatMap((name) => [`*** Update File: ${name}`, "@@", "-old", "+new"])
const CHANGE = patch(...UPDATES, "*** Add File: added", "+new", "*** Delete File: deleted")
const FILES = Object.fromEntries([...NAMES, "deleted"].map((name) => [name, "old\n"]))

const SAVES = {
  "in place": (place, name) => place.write(name, "theirs\n"),
  "by a rename": (place, name) =>
    fs.renameSync(place.write("../draft", "theirs\n"), place.path(name)),
}

for (const [how, save] of Object.entries(SAVES)) {
  test(`a save ${how} is not lost to a patch`, async (t) => {
    for (const name of [LAST, "added", "deleted"]) {
      const place = new Place(t, { env: ALLOW_ALL, files: FILES })
      const server = await serve(t, { place, transport: "http", launch: pausing(1) })
      const done = server.call("apply_patch", CHANGE)
      const { resume } = await paused(server.child, 1)
      save(place, name)
      resume()
      // The tool is run again on what is there now, and may well succeed.
      if (!(await done).isError) await must(place, "undo")
      assert.deepEqual([place.read(name), place.read(NAMES[0])], ["theirs\n", "old\n"], name)
    }
  })

  test(`a save ${how} is not lost to an undo or a restore`, async (t) => {
    for (const args of [["undo"], ["restore", ...NAMES]]) {
      const place = new Place(t, { env: ALLOW_ALL, files: FILES })
      await (await serve(t, { place })).ok("apply_patch", CHANGE)
      if (args[0] === "restore") for (const name of NAMES) place.write(name, "by hand\n")
      const first = place.read(NAMES[0])
      const child = startPausing(place, args, 1)
      const { resume } = await paused(child, 1)
      save(place, LAST)
      resume()
      assert.match((await child.ended).stderr, /has changed since/)
      assert.deepEqual([place.read(LAST), place.read(NAMES[0])], ["theirs\n", first])
      assert.ok(fs.readdirSync(place.root).every((name) => !name.startsWith(".")))
    }
  })
}
