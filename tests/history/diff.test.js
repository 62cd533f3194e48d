// diff, undo --since, and what the log shows of a command.
import assert from "node:assert/strict"
import { describe, test } from "node:test"
import { patch } from "../support/servers.js"
import { must, openProject, openRepository, refuses, rows, tree } from "./support.js"

describe("diff", { concurrency: 2 }, () => {
  test("it adds up what is in effect: all, a turn, or since a job", async (t) => {
    const { place, turn, begin } = await openProject(t, { a: "one\n", b: "bye\n" })
    assert.equal(await must(place, "diff"), "No file has changed.\n")
    await turn.ok("edit", { filePath: "a", oldString: "one", newString: "two" })
    await turn.ok("write", { filePath: "scratch", content: "brief\n" })
    const next = await begin()
    await next.ok("edit", { filePath: "a", oldString: "two", newString: "three" })
    const last = await next.ok(
      "apply_patch",
      patch("*** Delete File: scratch", "*** Delete File: b"),
    )
    await next.ok("write", { filePath: "undone", content: "" })
    await must(place, "undo")

    assert.match(await must(place, "diff"), /^-one\n\+three$.*^-bye$/ms)
    const all = "M a  +1 -1\nD b  +0 -1\n2 files changed, +1 -2\n"
    assert.equal(await must(place, "diff", "--stat"), all)
    assert.match(await must(place, "diff", "--turn"), /^-two\n\+three$.*^-brief$/ms)
    const [files] = await rows(place, "diff", "--since", last.job_id)
    assert.deepEqual(
      files.map(({ path }) => path),
      [place.path("b"), place.path("scratch")],
    )
    await refuses(place, ["diff", "--since", "job_none"], /has no job/)
  })

  test("undo --since takes back a job and all after it, in any thread", async (t) => {
    const { place, turn, begin } = await openProject(t, { a: "0" })
    await turn.ok("write", { filePath: "kept", content: "" })
    const before = tree(place.root)
    const { job_id } = await turn.ok("read", { filePath: "a" })
    const other = await begin()
    await turn.ok("write", { filePath: "a", content: "1" })
    await other.ok("write", { filePath: "a", content: "undone" })
    await must(place, "undo")
    await other.ok("apply_patch", patch("*** Delete File: a"))
    await turn.ok("write", { filePath: "a/inside", content: "2" })
    const after = tree(place.root)

    const [undo] = await rows(place, "undo", "--since", job_id)
    assert.deepEqual(tree(place.root), before)
    await refuses(place, ["undo", "--since", job_id], /nothing to undo/)
    await must(place, "undo", undo.job_id)
    assert.deepEqual(tree(place.root), after)
  })

  test("a command has its diff, its status, and a line for git", async (t) => {
    const { place, turn } = await openRepository(t, { a: "old\n", b: "b\n", c: "bye\n", d: "" })
    const command = `sed -i s/old/new/ a; git mv b moved; rm c; chmod +x d; printf '\\0' > data
      git commit -qam second; mkdir -p node_modules/x; touch node_modules/x/y; exit 3`
    const { job_id } = await turn.ok("bash", { command })
    const shown = await must(place, "log", job_id)
    for (const expected of [
      /completed, exit 3/,
      /^-old\n\+new$/m,
      /^--- \S+\/b\n\+\+\+ \S+\/moved$/m,
      /^-bye$/m,
      /^Mode of \S+\/d: 100644 -> 100755$/m,
      /^Binary file \S+\/data: none -> 1 bytes$/m,
      /^\.git: main \w{7} -> \w{7}, index is changed$/m,
      /^changed the cache node_modules/m,
    ])
      assert.match(shown, expected)
    assert.doesNotMatch(shown + (await must(place, "log")), /\.git\//)
    const [entry] = await rows(place, "log")
    assert.deepEqual([entry.exit, entry.files.length], ["3", 5])

    await turn.call("bash", { command: "kill -KILL $$" })
    assert.match(await must(place, "log", "-n", "1"), /ended by SIGKILL/)
  })
})
