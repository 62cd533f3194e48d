// undo and restore, beside a running daemon.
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

describe("undo and restore", { concurrency: 3 }, () => {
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
      await must(caller.place, "restore", "src")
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

  test("any sequence of file-tool calls, undone in reverse, restores the tree byte for byte", async (t) => {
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

  test("a turn that put a folder in place of a file is undone job by job", async (t) => {
    const { place, begin } = await open(t, { name: "a file\n" })
    const [turn, before] = [await begin(), tree(place.root)]
    await turn.ok("apply_patch", patch("*** Delete File: name"))
    await turn.ok("write", { filePath: "name/inside", content: "" })
    assert.match(
      (await place.run(["undo", "--turn"])).stderr,
      /nothing was touched; repeat `notioncode undo`/,
    )
    await must(place, "undo")
    await must(place, "undo")
    assert.deepEqual(tree(place.root), before)
  })

  test("rm -rf src is restored, from the one checkpoint of its turn", async (t) => {
    const { place, begin } = await open(t, {
      "src/main.js": "main\n",
      "src/deep/run": "#!/bin/sh\n",
      other: "0",
    })
    fs.chmodSync(place.path("src/deep/run"), 0o750)
    fs.symlinkSync("main.js", place.path("src/link"))
    const [first, before] = [await begin(), tree(place.path("src"))]
    await first.sh("echo 1 > other")
    await first.sh("rm -rf src")
    await first.end()
    await (await begin(first.scope.thread_id)).sh("ls")
    await rows(place, "log")
    const checkpoints = await rows(place, "restore")
    assert.deepEqual(
      checkpoints.map(({ summary, files }) => [summary, files]),
      [
        ["echo 1 > other", 4],
        ["ls", 1],
      ],
    )
    assert.match(await must(place, "restore", "src", "--dry-run"), /^\+main$/m)
    assert.equal(place.exists("src"), false)
    await must(place, "restore", "src")
    assert.deepEqual([tree(place.path("src")), place.read("other")], [before, "1\n"])
    await must(place, "restore", "other", "--checkpoint", `${checkpoints[0].id}`)
    assert.equal(place.read("other"), "0")
  })

  test("a checkpoint leaves out ignored files, but not those that git tracks", async (t) => {
    const names = [
      "tracked.log",
      "dist/deep/tracked",
      "later.log",
      "loose.log",
      "dist/loose",
      "dist/deep/loose",
    ]
    const files = {
      ...Object.fromEntries(names.map((name) => [name, name])),
      ".gitignore": "*.log\ndist/\n",
    }
    const { place, begin, git, daemon } = await open(t, files)
    await git("init", "-q")
    await git("add", "-f", ".gitignore", names[0], names[1])
    await git("commit", "-qm", "first")
    await (await begin()).sh("true")
    await git("add", "-f", names[2])
    await (await begin()).sh("rm -r dist *.log")
    await must(place, "restore", ".")
    assert.deepEqual(
      names.filter((name) => place.exists(name)),
      names.slice(0, 3),
    )

    const root = `${place.base}/linked`
    await git("worktree", "add", "-q", root)
    await (await daemon.begin(await daemon.claim({ root }))).sh("rm tracked.log")
    await must(place, "restore", "--root", root, `${root}/tracked.log`)
    assert.equal(place.read(`${root}/tracked.log`), "tracked.log")
  })
})
