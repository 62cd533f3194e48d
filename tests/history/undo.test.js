// Undo of file tools, jobs and turns, beside a running daemon.
import assert from "node:assert/strict"
import fs from "node:fs"
import { describe, test } from "node:test"
import { attachedTurn, startDaemon } from "../daemon/support.js"
import { runSql } from "../support/database.js"
import { ALLOW_ALL, random } from "../support/place.js"
import { patch, serve } from "../support/servers.js"
import { must, rows, tree } from "./support.js"

async function open(t, files) {
  const daemon = await startDaemon(t, { files })
  const owner = await daemon.claim()
  const git = (...args) =>
    daemon.place.run(["-c", "user.name=A", "-c", "user.email=a@b", ...args], { program: "git" })
  return { place: daemon.place, begin: (thread_id) => daemon.begin(owner, thread_id), git, daemon }
}

/** Moves all that is on record into the past. */
async function backDate(place, seconds) {
  // `log` has the servers write the jobs that they still hold.
  await must(place, "log")
  const shift = seconds * 1_000_000
  await runSql(
    place,
    `UPDATE jobs SET time = time - ${shift}, updated = updated - ${shift};
     UPDATE changes SET time = time - ${shift};`,
  )
}

describe("undo", { concurrency: 3 }, () => {
  test("a quiet minute ends a standalone turn, but not an attached one", async (t) => {
    const { place } = await startDaemon(t, { env: ALLOW_ALL })
    const attached = Object.assign(await attachedTurn(place, place.start(["attach"])), { place })
    const standalone = await serve(t, { env: ALLOW_ALL })
    for (const caller of [attached, standalone]) {
      await caller.ok("write", { filePath: "earlier", content: "" })
      caller.place.write("src/a", "by hand")
      await backDate(caller.place, 61)
      for (const filePath of ["one", "two"]) await caller.ok("write", { filePath, content: "" })
      await caller.sh("rm -r src")
      await must(caller.place, "undo", "--turn")
      assert.equal(caller.place.read("src/a"), "by hand")
    }
    assert.deepEqual(fs.readdirSync(standalone.place.root), ["earlier", "src"])
    assert.deepEqual(fs.readdirSync(place.root), ["src"])
  })

  test("environments on one root that use the same ids are undone apart", async (t) => {
    const { place, daemon } = await open(t)
    for (const env_id of ["first", "second"]) {
      const turn = await daemon.begin(await daemon.claim({ env_id }), "main", "1")
      await turn.ok("write", { filePath: env_id, content: "" })
    }
    await must(place, "undo", "--turn")
    assert.deepEqual(fs.readdirSync(place.root), ["first"])
  })

  test("any file-tool calls, undone in reverse, restore the tree byte for byte", async (t) => {
    const files = {
      a: "one\r\nline\r\n",
      "d/b": "\ufeffline\ntwo",
      "d/e/c": Buffer.from("line\n\xff\xfe\n", "latin1"),
    }
    const server = await serve(t, { env: ALLOW_ALL, files })
    const { place } = server
    fs.chmodSync(place.path("a"), 0o755)
    fs.chmodSync(place.path("d/b"), 0o600)
    fs.symlinkSync("a", place.path("link"))
    const names = [...Object.keys(files), "link", "new/deep/f", "new/g", "語 h"]
    const start = tree(place.root)

    for (const seed of [1, 2, 3, 4]) {
      const { next, pick } = random(seed * 7919)
      const word = () => `word${next(1e6)}`
      const calls = [
        () => [
          "write",
          { filePath: pick(names), content: `line\n${word()}${pick(["\n", "\r\n", ""])}` },
        ],
        () => ["edit", { filePath: pick(names), oldString: "line", newString: `${word()}\nline` }],
        () => ["apply_patch", patch(`*** Delete File: ${pick(names)}`)],
        () => [
          "apply_patch",
          patch(`*** Add File: ${pick(names)}`, "+line", `*** Delete File: ${pick(names)}`),
        ],
        () => [
          "apply_patch",
          patch(
            `*** Update File: ${pick(names)}`,
            `*** Move to: ${pick(names)}`,
            "@@",
            " line",
            `+${word()}`,
          ),
        ],
      ]
      const made = []
      while (made.length < 15) {
        const before = tree(place.root)
        const job = await server.call(...pick(calls)())
        if (job.isError) assert.deepEqual(tree(place.root), before, job.text)
        else if (JSON.stringify(tree(place.root)) !== JSON.stringify(before))
          made.push({ job, before })
      }
      // Even seeds go back by id, and odd ones by "the last change".
      for (const { job, before } of made.reverse()) {
        await must(place, "undo", ...(seed % 2 ? [] : [job.job_id]))
        assert.deepEqual(tree(place.root), before, `seed ${seed}, ${job.text}`)
      }
      assert.deepEqual(tree(place.root), start)
    }
    assert.match((await place.run(["undo"])).stderr, /nothing to undo/)
  })

  test("a turn is undone alone, after a dry run, and that can be undone", async (t) => {
    const { place, begin, git } = await open(t, { a: "old\n", gone: "bye\n" })
    await git("init", "-q")
    const [mine, theirs] = [await begin(), await begin()]
    await theirs.ok("write", { filePath: "theirs", content: "1\n" })
    const before = tree(place.root)
    const first = await mine.ok("edit", { filePath: "a", oldString: "old", newString: "new" })
    await theirs.ok("write", { filePath: "theirs", content: "2\n" })
    await mine.ok("apply_patch", patch("*** Add File: x/y", "+made", "*** Delete File: gone"))
    await mine.sh("true")
    const after = tree(place.root)

    assert.match(
      await must(place, "undo", "--turn", "--dry-run"),
      /^-new\n\+old$.*^\+bye$.*^-made$/ms,
    )
    assert.deepEqual(tree(place.root), after)
    const [{ job_id }] = await rows(place, "undo", first.job_id, "--turn")
    assert.deepEqual(tree(place.root), { ...before, theirs: after.theirs })
    await must(place, "undo", job_id)
    assert.deepEqual(tree(place.root), after)

    place.write("x/y", "by hand\n")
    const changed = tree(place.root)
    const refusal = await place.run(["undo", first.job_id, "--turn"])
    assert.deepEqual([refusal.code, tree(place.root)], [1, changed])
    assert.match(refusal.stderr, /x\/y has changed since/)
  })

  test("a turn that put a folder in place of a file is undone at once", async (t) => {
    const { place, begin } = await open(t, { name: "a file\n" })
    const [turn, before] = [await begin(), tree(place.root)]
    await turn.ok("apply_patch", patch("*** Delete File: name"))
    await turn.ok("write", { filePath: "name/inside", content: "" })
    await must(place, "undo", "--turn")
    assert.deepEqual(tree(place.root), before)
  })
})
