// Undo and restore beside a running process, and beside the user's own git.
import assert from "node:assert/strict"
import { describe, test } from "node:test"
import { eventually } from "../support/place.js"
import { must, openProject, openRepository, refuses, rows, tree } from "./support.js"

const FILES = { a: "a\n", b: "b\n", c: "c\n" }
const run = async (turn, command) => (await turn.ok("bash", { command })).job_id

describe("undo and restore in daily work", { concurrency: 3 }, () => {
  test("a process that writes a log does not take them over", async (t) => {
    const { place, turn, begin, user } = await openProject(t, { ...FILES, "dev.log": "" })
    await user("mkfifo tick")
    await run(turn, "(while :; do cat tick >> dev.log; done) >/dev/null 2>&1 &")
    for (const args of [["undo"], ["undo", "--turn"], ["restore", "."]]) {
      await run(await begin(), "sed -i s/a/bad/ a")
      const line = `${args.join(" ")} comes next`
      await user(`echo ${line} > tick`)
      await eventually("the line", () => place.read("dev.log").includes(line))
      const log = place.read("dev.log")
      await must(place, ...args)
      assert.deepEqual([place.read("a"), place.read("dev.log")], ["a\n", log])
    }
  })

  test("an undo says where a cache has stayed", async (t) => {
    const files = { "app/a.js": "", "app/node_modules/b.js": "", "app/__pycache__/c": "" }
    const { place, turn } = await openProject(t, files)
    await run(turn, "mv app web")
    assert.deepEqual((await must(place, "undo")).match(/an undo leaves.*/g), [
      "an undo leaves web/node_modules there: move it back to app/node_modules",
    ])
  })

  test("a job that began earlier and wrote later is not the last", async (t) => {
    const { place, turn, begin } = await openProject(t, FILES)
    const slow = run(turn, "touch began; until [ -e go ]; do sleep 0.1; done; echo late >> b")
    await eventually("the start", () => place.exists("began"))
    await run(await begin(), "sed -i s/a/bad/ a")
    place.write("go", "")
    await slow
    for (const args of [["undo"], ["undo", "--turn"], ["restore", "."]]) {
      const [{ job_id }] = await rows(place, ...args)
      assert.deepEqual([place.read("a"), place.read("b")], ["a\n", "b\nlate\n"])
      await must(place, "undo", job_id)
    }
  })

  test("a refusal names the job, the files and a command that works", async (t) => {
    const { place, turn, user } = await openProject(t, FILES)
    const first = await run(turn, "echo 1 | tee a b > c")
    const second = await run(turn, "echo 2 | tee a > b")
    const words = `cannot undo ${first} \\(bash echo 1.*: a has changed since, as has b,`
    await refuses(place, ["undo", first], RegExp(`${words}.*${second}.*--since ${first}\``))
    await must(place, "undo", "--since", first)
    await run(turn, "echo 3 | tee a b > c")
    await user("echo theirs | tee a b > c")
    const { stderr } = await place.run(["undo"])
    assert.match(stderr, /a has changed since, as have b, c,/)
    await must(place, ...stderr.match(/`notioncode (restore .*?)`/)[1].split(" "))
    assert.equal(await user("cat a b"), "a\ntheirs\n")
  })

  test("the last turn is the AI's, also after a restore", async (t) => {
    const { place, turn } = await openProject(t, FILES)
    const before = tree(place.root)
    await run(turn, "touch new")
    const removal = await run(turn, "rm a")
    const heading = `Restored a from the versions kept for ${removal}:`
    assert.equal((await must(place, "restore", "a")).split("\n")[0], heading)
    await must(place, "undo", "--turn")
    assert.deepEqual(tree(place.root), before)
    await run(turn, "rm b")
    place.write("b", "b\n")
    assert.match(await must(place, "undo"), /^Undid \S+\. The files were already as before/)
  })

  test("git's bookkeeping is no conflict, but a moved ref is", async (t) => {
    const { place, turn, user } = await openRepository(t, FILES)
    await user("git branch other")
    await run(turn, "git fetch -q . main; git switch -qc side; echo 1 > a; git commit -qam one")
    await user("git fetch -q . other; git checkout -q main; git checkout -q -; git reset -q")
    await run(turn, "echo 2 > a; git commit -qam two")
    await user("git checkout -q main; git checkout -q -; git branch -f other")
    await user("git commit -q --allow-empty -m theirs")
    await refuses(place, ["undo", "--turn"], /refs\/heads\/side has changed since, so/)
    await user("git reset -q HEAD~")
    const books = () => user("cat .git/FETCH_HEAD .git/logs/HEAD .git/COMMIT_EDITMSG")
    const kept = await books()
    await must(place, "undo", "--turn")
    assert.equal(await books(), kept)
    assert.equal(await user("git status -sb; git branch --list side; cat a"), "## main\na\n")
  })

  test("a folder's restore reverts the last command, and no step of a rebase", async (t) => {
    const { place, turn, user } = await openRepository(t, FILES)
    await user(`git switch -qc side; echo side > b; git commit -qam side
      git switch -q main; echo main > b; git commit -qam main; git switch -q side`)
    await run(turn, "sed -i s/a/wanted/ a; git commit -qam wanted")
    await run(turn, "git rebase main || true")
    await run(turn, "echo both > b")
    await must(place, "restore", ".")
    assert.equal(place.read("b"), "both\n")
    await run(turn, "git add b; GIT_EDITOR=true git rebase --continue")
    assert.match(await must(place, "restore", "."), /^Nothing would change/)
    const bad = await run(turn, "sed -i s/c/bad/ c")
    const report = await must(place, "restore", ".")
    assert.match(report, RegExp(`^Restored the project from .* ${bad}:\n    M c\nTo take`))
    assert.equal(await user("git status -s; cat a b c"), "wanted\nboth\nc\n")
  })

  test("a repository comes back whole from one point, or not at all", async (t) => {
    const { place, turn, user } = await openRepository(t, FILES)
    const fresh = "git init -qb new; git -c user.name=B -c user.email=b@b commit --allow-empty -m b"
    await run(turn, "git branch old; echo 1 > a; git commit -qam one")
    await refuses(place, ["restore", ".git"], /only whole.*notioncode undo job_/)
    const first = tree(place.path(".git"))
    const removal = await run(turn, "rm -rf .git")
    await user(fresh)
    await refuses(place, ["restore", ".git"], RegExp(`${removal} removed, move .* away`))
    await user("mv .git ../away")
    await must(place, "restore", ".git")
    assert.deepEqual(tree(place.path(".git")), first)
    assert.doesNotMatch(await must(place, "diff"), /repository is removed/)

    await run(turn, "rm -rf .git")
    await user(fresh)
    const second = tree(place.path(".git"))
    await run(turn, "rm -rf .git")
    await must(place, "restore", ".")
    assert.deepEqual(tree(place.path(".git")), second)
  })
})
