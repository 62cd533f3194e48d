// Which version a restore picks, and what it says when it cannot help.
import assert from "node:assert/strict"
import fs from "node:fs"
import { test } from "node:test"
import { startDaemon } from "../daemon/support.js"
import { patch } from "../support/servers.js"
import { must, rows, tree } from "./support.js"

test("restore", async (t) => {
  const names = ["emptied/a", "src/edited", "src/deleted", "src/kept", "lib/a", "other/a", "big"]
  const daemon = await startDaemon(t, {
    files: Object.fromEntries(names.map((name) => [name, name])),
  })
  const { place } = daemon
  const owner = await daemon.claim()
  const begin = () => daemon.begin(owner, "thread")
  async function inTurn(work) {
    const turn = await begin()
    await work(turn)
    await turn.end()
  }
  async function refused(args, words) {
    const { code, stderr } = await place.run(args, { cwd: place.base })
    assert.equal(code, 1)
    assert.match(stderr, words)
  }
  const root = ["--root", place.root]

  await t.test(
    "with nothing to do, it names its checkpoint and the newest that differs",
    async () => {
      for (const command of ["rm emptied/*", "touch later", "ls"])
        await inTurn((turn) => turn.sh(command))
      assert.match(
        await must(place, "restore", "emptied"),
        /checkpoint 3.*Nothing would change.*--checkpoint 1\n/s,
      )
      await must(place, "restore", "emptied", "--checkpoint", "1")
      assert.equal(place.read("emptied/a"), "emptied/a")
      assert.doesNotMatch(await must(place, "restore", "emptied"), /--checkpoint/)
    },
  )

  await t.test(
    "a file that no checkpoint holds comes back as a file tool last wrote it",
    async () => {
      await inTurn(async (turn) => {
        await turn.sh("echo hi")
        for (const content of ["1", "2", "undone"])
          await turn.ok("write", { filePath: "new/n", content })
        await must(place, "undo")
        await turn.sh("rm -r new")
      })
      await refused(["undo", ...root], /`notioncode undo JOB_ID`/)
      await inTurn((turn) => turn.sh("ls"))
      await must(place, "restore", "new/n", "big")
      assert.equal(place.read("new/n"), "2")
    },
  )

  await t.test(
    "a folder comes back as file tools left it, or exactly as a chosen checkpoint has it",
    async () => {
      let left
      await inTurn(async (turn) => {
        await turn.sh("ls")
        await turn.ok("write", { filePath: "src/edited", content: "newer" })
        await turn.ok(
          "apply_patch",
          patch("*** Add File: src/deep/added", "+1", "*** Delete File: src/deleted"),
        )
        await turn.ok("write", { filePath: "src-beside", content: "" })
        left = tree(place.path("src"))
        await turn.sh("rm -r src src-beside")
      })
      await must(place, "restore", "src")
      assert.deepEqual([tree(place.path("src")), place.exists("src-beside")], [left, false])
      const [{ differing_checkpoint }] = await rows(place, "restore", "src")
      await must(place, "restore", "src/deleted")
      assert.equal(place.read("src/deleted"), "src/deleted")
      await must(place, "restore", "src", "--checkpoint", `${differing_checkpoint}`)
      assert.equal(place.read("src/edited"), "src/edited")
    },
  )

  await t.test("what is in the way must be moved first", async () => {
    await inTurn((turn) => turn.sh("rm -r lib; ln -s other lib; truncate -s 40M big"))
    for (const name of ["lib", "lib/a"])
      await refused(["restore", name, ...root], /lib is no .*move it away first/)
    await refused(["restore", "big", ...root], /past 32 MiB.*move it away first/)
  })

  await t.test("a project whose folder is gone is restored from elsewhere", async () => {
    fs.rmSync(place.root, { recursive: true })
    await refused(["restore", ".", ...root], /is gone.*`mkdir`/)
    await refused(["restore", ".", "--root", "never"], /no folder/)
    fs.mkdirSync(place.root)
    await place.run(["restore", "lib", "project/big", ...root], { cwd: place.base })
    assert.deepEqual([place.read("lib/a"), place.read("big")], ["lib/a", "big"])
  })
})
