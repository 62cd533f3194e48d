// Which version a restore picks, and what it says when it cannot help.
import assert from "node:assert/strict"
import fs from "node:fs"
import { describe, test } from "node:test"
import { patch } from "../support/servers.js"
import { must, openProject, openRepository, refuses, rows, tree } from "./support.js"

const named = (...names) => Object.fromEntries(names.map((name) => [name, name]))

describe("restore", { concurrency: 2 }, () => {
  test("what a command removed comes back after later commands", async (t) => {
    const { place, turn, begin } = await openProject(t, named("src/a", "src/b", "src/c", "other"))
    await turn.sh("rm src/b other")
    await (await begin()).sh("echo bad | tee src/a > src/c; touch src/new")
    await (await begin()).sh("ls")
    place.write("src/c", "theirs")
    assert.match(await must(place, "restore", "src", "--dry-run"), /^\+src\/b$/m)
    assert.equal(place.exists("src/b"), false)
    await must(place, "restore", "src")
    const texts = ["a", "b", "c", "new"].map((name) => place.read(`src/${name}`))
    assert.deepEqual([texts, place.exists("other")], [["src/a", "src/b", "theirs", ""], false])

    assert.match(await must(place, "restore", "src"), /Nothing would change.*--checkpoint 2\n/s)
    await must(place, "restore", "src/c")
    assert.equal(place.read("src/c"), "src/c")
    await must(place, "undo")
    assert.equal(place.read("src/c"), "theirs")
  })

  test("a version that was undone does not come back", async (t) => {
    const { place, turn } = await openProject(t, named("file"))
    const { job_id } = await turn.ok("write", { filePath: "file", content: "undone" })
    await turn.sh("ls")
    await must(place, "undo", job_id)
    await turn.sh("rm file")
    await must(place, "restore", "file")
    assert.equal(place.read("file"), "file")
  })

  test("a removed folder comes back as it last was", async (t) => {
    const files = named("src/edited", "src/deleted", "src/removed", "src/deep/run", "src-beside")
    const { place, turn, user } = await openProject(t, files)
    await user("chmod 750 src/deep/run src/deep; ln -s edited src/link; mkdir src/empty")
    await turn.ok("write", { filePath: "src/edited", content: "newer" })
    await turn.ok(
      "apply_patch",
      patch("*** Add File: src/add", "+1", "*** Delete File: src/deleted"),
    )
    await turn.sh("rm src/removed")
    place.write("src/saved", "by hand")
    const last = tree(place.path("src"))
    await turn.sh("rm -r src src-beside")
    await must(place, "restore", "src")
    assert.deepEqual([tree(place.path("src")), place.exists("src-beside")], [last, false])
    assert.match(await must(place, "restore", "src"), /Nothing would change/)
    await must(place, "restore", "src/deleted", "src/removed")
    assert.equal(await user("cat src/deleted src/removed"), "src/deletedsrc/removed")
  })

  test("the checkpoints are the points before the commands that lost something", async (t) => {
    const { place, turn } = await openProject(t, { a: "0", b: "0" })
    assert.match(await must(place, "restore"), /no checkpoint to restore from/)
    for (const command of ["printf 1 | tee a > b", "touch new", "printf 2 > a", "printf 3 > a"])
      await turn.sh(command)
    const points = await rows(place, "restore")
    assert.deepEqual(
      points.map(({ summary, files }) => [summary, files]),
      [
        ["printf 1 | tee a > b", 2],
        ["printf 2 > a", 1],
        ["printf 3 > a", 1],
      ],
    )
    const at = ({ id }) => ["--checkpoint", `${id}`]
    await must(place, "restore", "a", ...at(points[1]))
    assert.deepEqual([place.read("a"), place.read("b")], ["1", "1"])
    await must(place, "restore", ".", ...at(points[0]))
    assert.deepEqual([place.read("a"), place.read("b"), place.exists("new")], ["0", "0", true])
    await refuses(place, ["restore", "a", "--checkpoint", "99"], /no such checkpoint/)
    await refuses(place, ["restore", "never"], /has no version of/)
    await refuses(place, ["restore", ".."], /outside the project/)
  })

  test("a repository's own files are left alone", async (t) => {
    const { place, turn, user } = await openRepository(t, named("a", "b"))
    await turn.sh("git rm -q a && git commit -qm second")
    const repository = tree(place.path(".git"))
    await must(place, "restore", ".")
    assert.deepEqual(tree(place.path(".git")), repository)
    assert.equal(await user("cat a"), "a")
  })

  test("what is in the way must be moved first", async (t) => {
    const { place, turn } = await openProject(t, named("lib/a", "other/a", "file"))
    await turn.sh("rm -r lib file; ln -s other lib; mkdir file")
    for (const name of ["lib", "lib/a", "file"])
      await refuses(place, ["restore", name], /(lib|file) is no longer.*move it away first/)
  })

  test("a project whose folder is gone is restored from elsewhere", async (t) => {
    const { place, turn } = await openProject(t, named("lib/a", "big"))
    await turn.sh("rm -r lib big")
    await must(place, "log")
    fs.rmSync(place.root, { recursive: true })
    const restore = (...args) => place.run(["restore", ...args], { cwd: place.base })
    assert.match((await restore(".", "--root", place.root)).stderr, /is gone.*`mkdir`/)
    assert.match((await restore(".", "--root", "never")).stderr, /no folder/)
    fs.mkdirSync(place.root)
    await restore("lib", "project/big", "--root", place.root)
    assert.deepEqual([place.read("lib/a"), place.read("big")], ["lib/a", "big"])
  })
})
