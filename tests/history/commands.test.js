// Undo of what commands do.
import assert from "node:assert/strict"
import fs from "node:fs"
import { describe, test } from "node:test"
import { ordinaryUser } from "../sandbox/levels.js"
import { ALLOW_ALL, binary, eventually } from "../support/place.js"
import { serve } from "../support/servers.js"
import { must, openProject, openRepository, refuses, rows, tree } from "./support.js"

const FILES = { a: "a\n", "src/b": "b\n", "src/deep/c": "c\n", "src/run": "#!/bin/sh\n" }

/** Undoes the last change, takes that back, and undoes it again. */
async function thereAndBack(place, before, what, run = (...args) => rows(place, ...args)) {
  const after = tree(place.root)
  assert.notDeepEqual(after, before, what)
  const [{ job_id }] = await run("undo")
  assert.deepEqual(tree(place.root), before, what)
  await run("undo", job_id)
  assert.deepEqual(tree(place.root), after, what)
  await run("undo")
  assert.deepEqual(tree(place.root), before, what)
}

/** Without git's objects, which no undo removes, and its index, which any `git status` rewrites. */
function outsideObjects(root) {
  const isKept = ([name]) => !/^\.git\/(objects|index)/.test(name)
  return Object.fromEntries(Object.entries(tree(root)).filter(isKept))
}

describe("undo of commands", { concurrency: 2 }, () => {
  test("each kind of change is undone, and that can be undone", async (t) => {
    const { place, turn, user } = await openProject(t, FILES)
    await user("chmod 750 src/run; chmod 700 src/deep; ln -s b src/link; mkdir src/empty")
    const before = tree(place.root)
    for (const command of [
      "rm -rf *",
      "sed -i s/a/x/ a; mv src/b src/moved; rm src/run",
      "mv src lib",
      "mv src lib; mkdir src; echo new > src/b",
      "chmod 600 a; chmod 755 src/deep",
      "rm a; mkdir -p a/inner; echo new > a/inner/file",
      "rm -r src; echo new > src",
      "rm -r src; ln -s a src",
      "mv a swap; mv src a; mv swap src",
      "rm src/link; echo new > src/link; ln -sf nowhere a",
      "mkdir -p made/deep",
      "chmod -R go= .",
      "echo new > \"$(printf 'odd \\n name')\"",
    ]) {
      await turn.sh(command)
      await thereAndBack(place, before, command)
    }
  })

  test("hard links stay linked, and a new link spoils no other file", async (t) => {
    const { place, turn, user } = await openProject(t, FILES)
    await user("ln a twin")
    const before = tree(place.root)
    await turn.sh("echo more >> a")
    await thereAndBack(place, before, "a write")
    assert.equal(fs.statSync(place.path("a")).nlink, 2)
    await turn.sh("ln -f a src/b")
    await thereAndBack(place, before, "a link over a file")
  })

  test("a huge file comes back with its holes, and is never loaded", async (t) => {
    const { place, turn, user } = await openProject(t)
    await user("echo start > disk; truncate -s 3G disk; echo end >> disk")
    await user("head -c 40M /dev/urandom > dense")
    const facts = () => user("head -c 5 disk; tail -c 4 disk; stat -c %s disk; cksum dense")
    const before = await facts()
    const { job_id } = await turn.ok("bash", { command: "rm disk; echo short > dense" })
    assert.match(await must(place, "log", job_id), /^Large file \S+disk: \d+ bytes -> none$/m)
    const limited = ["-c", 'ulimit -d 200000; exec "$0" undo', binary]
    const { code, stderr } = await place.run(limited, { program: "sh" })
    assert.equal(code, 0, stderr)
    assert.equal(await facts(), before)
    assert.ok(fs.statSync(place.path("disk")).blocks < 10_000)
  })

  test("modes that shut an ordinary user out are no obstacle", async (t) => {
    const { place, launch } = ordinaryUser(t, { env: ALLOW_ALL, files: FILES })
    const server = await serve(t, { place, launch })
    async function run(...args) {
      const [program, ...line] = launch([binary, ...args, "--json"])
      const { code, stdout, stderr } = await place.run(line, { program })
      assert.equal(code, 0, stderr)
      return [JSON.parse(stdout)]
    }
    const before = tree(place.root)
    const { mode } = fs.statSync(place.root)
    for (const command of [
      "find src -depth -exec chmod 000 {} +",
      "echo new > src/deep/c; chmod -R 644 src",
      "echo new | tee a > src/added; chmod -R a-w .",
    ]) {
      await server.ok("bash", { command })
      const [{ job_id }] = await run("undo")
      assert.deepEqual(tree(place.root), before, command)
      await run("undo", job_id)
      assert.notEqual(fs.statSync(place.path("src")).mode & 0o700, 0o700)
      await run("undo")
      assert.deepEqual([tree(place.root), fs.statSync(place.root).mode], [before, mode], command)
    }
  })

  test("what git destroys comes back", async (t) => {
    const { place, turn, user } = await openRepository(t, { ...FILES, ".gitignore": ".env\n*.db" })
    await user("echo key > .env; head -c 9M /dev/urandom > app.db; echo work >> a; touch untracked")
    const before = outsideObjects(place.root)
    const state = () => user("git status -s; git for-each-ref; git stash list; git fsck")
    const status = await user("git status -s")
    for (const command of [
      "git clean -fdxq",
      "git reset -q --hard",
      "git stash -uq",
      "git switch -qc side && git add . && git commit -qm second",
    ]) {
      await turn.sh(command)
      const commit = (await user("git rev-parse HEAD")).trim()
      await user("touch -d 2001-01-01 src/b; git status")
      await must(place, "undo")
      assert.deepEqual(outsideObjects(place.root), before, command)
      assert.equal(await user("git status -s"), status, command)
      assert.equal(await user(`git cat-file -t ${commit}`), "commit\n")
    }
    await turn.sh("git commit -qam mine")
    await user("echo more >> a; git commit -qam theirs")
    const later = await state()
    await refuses(place, ["undo"], /has changed since/)
    assert.equal(await state(), later)
  })

  test("a removed repository comes back whole", async (t) => {
    const { place, turn, user } = await openRepository(t, FILES)
    await user("echo work >> a; git stash -q")
    const before = tree(place.root)
    for (const command of ["rm -rf .git", "mv .git $TMPDIR/g"]) {
      const { job_id } = await turn.ok("bash", { command })
      assert.match(await must(place, "log", job_id), /^\.git: the repository is removed$/m)
      await thereAndBack(place, before, command)
    }
    assert.match(await user("git fsck; git stash list"), /stash@\{0\}/)
  })

  test("an edit and the command that formats it are undone together", async (t) => {
    const { place, turn } = await openProject(t, FILES)
    const before = tree(place.root)
    await turn.ok("edit", { filePath: "a", oldString: "a", newString: "edited" })
    await turn.sh("sed -i 's/^/  /' a")
    await must(place, "undo", "--turn")
    assert.deepEqual(tree(place.root), before)
  })

  test("the user's work stays, or stops the undo", async (t) => {
    const { place, turn, user } = await openProject(t, FILES)
    await turn.sh("rm a; mkdir a made; touch a/one made/one made/two; echo new > src/b")
    await user("touch a/theirs made/theirs; rm made/two; echo theirs > src/deep/c")
    await refuses(place, ["undo"], /a\/theirs has changed since/)
    await user("rm a/theirs; echo theirs > src/b")
    await refuses(place, ["undo"], /src\/b has changed since/)
    await user("echo new > src/b")
    await must(place, "undo")
    assert.equal(await user("cat a src/b src/deep/c; ls made"), "a\nb\ntheirs\ntheirs\n")
  })

  test("a process that writes in several bursts is one job", async (t) => {
    const { place, turn } = await openProject(t, FILES)
    const before = tree(place.root)
    const wait = "until [ -e go ]; do sleep 0.05; done"
    const running = turn.ok("bash", { command: `rm -r src; echo 1 >> a; ${wait}; echo 2 >> a` })
    await eventually("the first burst", async () => (await must(place, "log")).includes("D src/b"))
    await turn.ok("write", { filePath: "go", content: "" })
    await must(place, "undo", (await running).job_id)
    const { go: _, ...rest } = tree(place.root)
    assert.deepEqual(rest, before)
  })

  test("thousands of files get a bounded list, and come back", async (t) => {
    const { place, turn, user } = await openProject(t)
    await user("for d in $(seq 30); do mkdir $d; (cd $d; seq 100 | split -l 1); done")
    const before = tree(place.root)
    const { job_id } = await turn.ok("bash", { command: "rm -r *" })
    const log = await must(place, "log")
    assert.match(log, new RegExp(`and 2980 more: notioncode log ${job_id} --stat`))
    assert.match(await must(place, "log", job_id, "--stat"), /^3000 files changed, \+0 -3000$/m)
    assert.ok((await must(place, "undo")).split("\n").length < 30)
    assert.deepEqual(tree(place.root), before)
  })
})
