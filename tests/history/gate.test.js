// Nothing that a command does is lost, on any machine and whatever is killed.
import assert from "node:assert/strict"
import fs from "node:fs"
import { describe, test } from "node:test"
import { git, LEVELS } from "../sandbox/levels.js"
import {
  ALLOW_ALL,
  binary,
  descendants,
  eventually,
  gone,
  Place,
  random,
} from "../support/place.js"
import { patch, serve } from "../support/servers.js"
import { must, rows, tree } from "./support.js"

const FILES = { a: "a\n", b: "b\n", "d/a": "da\n", "d/e/b": "deb\n", ".gitignore": "c\n", c: "c\n" }
const FOLDERS = ["d", "e", "d/e", "e/d"]
const PATHS = ["", ...FOLDERS.map((folder) => `${folder}/`)].flatMap((folder) =>
  ["a", "b", "c"].map((name) => folder + name),
)
const STEPS = 24

/** Without what no undo takes back or what is the user's. */
function snapshot(root) {
  const counts = ([name]) => !/^(\.git\/(objects|index)|mine)/.test(name)
  return Object.fromEntries(Object.entries(tree(root)).filter(counts))
}

function operation({ next, pick }) {
  const [file, other] = [pick(PATHS), pick(PATHS)]
  const [folder, otherFolder] = [pick(FOLDERS), pick(FOLDERS)]
  const word = `w${next(1000)}`
  return pick([
    `echo ${word} > ${file}`,
    `echo ${word} >> ${file}`,
    `sed -i s/^/${word}/ ${file}`,
    `truncate -s 1 ${file}`,
    `rm -f ${file}`,
    `rm -rf ${folder}`,
    `mkdir -p ${folder}`,
    `mv -T ${file} ${other}`,
    `mv -T ${folder} ${otherFolder}`,
    `mv -T ${folder} ${file}`,
    `mv ${folder} "$(mktemp -d)"`,
    `cp -a ${folder} ${otherFolder}`,
    `ln -f ${file} ${other}`,
    `ln -sfn ${pick([file, folder])} ${other}`,
    `chmod ${pick([600, 755, 444])} ${file}`,
    `chmod -R ${pick(["go=", "g+w"])} ${folder}`,
    `git add -A -- . ':!mine*' && git commit -qm ${word}`,
    `git switch -qc ${word}`,
    "git stash -q",
    "git reset -q --hard",
    "git clean -qfdx -e 'mine*'",
  ])
}

function step(dice) {
  const file = dice.pick(PATHS)
  const commands = Array.from({ length: 1 + dice.next(3) }, () => operation(dice))
  const shell = ["bash", { command: commands.join("; ") }]
  return dice.pick([
    shell,
    shell,
    shell,
    shell,
    ["write", { filePath: file, content: `written ${dice.next(1000)}\n` }],
    ["apply_patch", patch(`*** Delete File: ${file}`)],
  ])
}

async function open(t, level) {
  const { place, launch } = level(t, { env: ALLOW_ALL, files: FILES })
  git(place.root, "init", "-q")
  git(place.root, "config", "user.name", "A")
  git(place.root, "config", "user.email", "a@example.com")
  git(place.root, "add", ".")
  git(place.root, "commit", "-qm", "First")
  async function run(...args) {
    const [program, ...line] = launch([binary, ...args])
    const { code, stdout, stderr } = await place.run(line, { program })
    assert.equal(code, 0, stderr)
    return stdout
  }
  return { place, run, start: () => serve(t, { place, launch, transport: "http" }) }
}

describe("the gate", { concurrency: 2 }, () => {
  for (const [index, [name, level]] of Object.entries(LEVELS).entries()) {
    const seed = Number(process.env.NOTIONCODE_TEST_SEED ?? 1) + index

    test(`${name}: any work, undone in reverse, gives back each earlier tree`, async (t) => {
      const { place, run, start } = await open(t, level)
      const server = await start()
      const dice = random(seed)
      const done = []
      for (let count = 0; count < STEPS; count++) {
        const before = snapshot(place.root)
        const [tool, input] = step(dice)
        const call = server.call(tool, input)
        place.write(`mine${count % 3}`, `edit ${count}\n`)
        const job = await call
        assert.notEqual(job.status, "awaiting_permission", job.text)
        done.push({ job, before, what: `seed ${seed}: ${JSON.stringify(input)}` })
      }
      let undone = 0
      for (const { job, before, what } of done.reverse()) {
        if (JSON.stringify(snapshot(place.root)) === JSON.stringify(before)) continue
        await run("undo", job.job_id).catch((error) => assert.fail(`${what}: ${error.message}`))
        assert.deepEqual(snapshot(place.root), before, what)
        undone++
      }
      assert.ok(undone >= STEPS / 4, `only ${undone} steps changed anything`)
      const mine = [0, 1, 2].map((number) => place.read(`mine${number}`))
      assert.deepEqual(
        mine,
        [3, 2, 1].map((back) => `edit ${STEPS - back}\n`),
      )
    })

    test(`${name}: a kill of the command, what runs it or the server loses nothing`, async (t) => {
      const { place, run, start } = await open(t, level)
      const before = snapshot(place.root)
      const work = ["echo new > a", "mv d e", "rm -r e/e c", "chmod 700 e; rm -rf .git/refs"]
      for (const [count, victim] of ["sleep", "nc-runner", "nc-supervisor", "server"].entries()) {
        const server = await start()
        // The last file is still open for writing when the kill comes.
        const rest = "exec 3> b; echo half >&3; echo $$ > mine; exec sleep 600"
        const command = [...work.slice(0, count + 1), rest].join("; ")
        const call = server.call("bash", { command }).catch(() => {})
        const pid = await place.pid("mine")
        const found = descendants(server.pid).find((process) => process.name === victim)
        process.kill({ sleep: pid, server: server.pid }[victim] ?? found.pid, "SIGKILL")
        await call
        await gone(pid)
        await run("undo")
        assert.deepEqual([snapshot(place.root), place.exists("mine")], [before, false], victim)
        server.child.kill()
        await server.child.ended
      }
    })

    test(`${name}: a protected path waits for a person`, async (t) => {
      const { place, run, start } = await open(t, level)
      const server = await start()
      const job = await server.asks("bash", { command: "echo x > .git/hooks/pre-push" }, "edit")
      assert.equal(place.exists(".git/hooks/pre-push"), false)
      await run("approve", job.permission.id)
      await server.settled(job)
      assert.equal(place.read(".git/hooks/pre-push"), "x\n")
    })
  }

  test("a server killed in the middle of a removal loses nothing", async (t) => {
    const files = Object.fromEntries(Array.from({ length: 2000 }, (_, n) => [`src/${n}`, `${n}`]))
    const place = new Place(t, { env: ALLOW_ALL, files })
    const before = tree(place.root)
    const server = await serve(t, { place, transport: "http" })
    const watcher = fs.watch(place.path("src"), () => server.child.kill("SIGKILL"))
    await server.call("bash", { command: "rm -rf src; sleep 600" }).catch(() => {})
    watcher.close()
    await server.child.ended
    await must(place, "undo")
    assert.deepEqual(tree(place.root), before)
  })

  test("a save by the user during a command that never pauses is theirs, and is kept", async (t) => {
    const place = new Place(t, { env: ALLOW_ALL, files: FILES })
    const server = await serve(t, { place })
    const busy = "until [ -e $TMPDIR/go ]; do : > $TMPDIR/tick; sleep 0.02; done"
    const call = server.call("bash", { command: `sed -i s/b/B/ b; ${busy}; rm b` })
    await eventually("its first change", async () => (await rows(place, "log"))[0]?.files.length)
    place.write("b", "the user's\n")
    await server.sh("touch $TMPDIR/go")
    await call
    await must(place, "restore", "b")
    assert.equal(place.read("b"), "the user's\n")
  })

  test("daily git needs no question, and a clone with protected files needs one", async (t) => {
    const { place, run, start } = await open(t, LEVELS["with namespaces"])
    const server = await start()
    const library = `git init -q $TMPDIR/library && cd $TMPDIR/library && mkdir .vscode
      echo x | tee .envrc .mcp.json .vscode/tasks.json .git/hooks/pre-push && git add .
      git -c user.name=A -c user.email=a@example.com commit -qm Library`
    for (const command of [
      library,
      "git init -q --bare $TMPDIR/remote && git remote add origin $TMPDIR/remote",
      "git push -qu origin HEAD && git push -q origin HEAD:theirs",
      "git switch -q --track origin/theirs && git branch -m renamed",
      "git sparse-checkout set d && git sparse-checkout disable",
    ]) {
      await server.sh(`set -e; ${command}`)
    }
    assert.equal(await server.sh("git rev-parse --abbrev-ref @{u}"), "origin/theirs\n")
    for (const command of [
      "git worktree add -q tree && git worktree remove tree",
      "git clone -q $TMPDIR/library clone",
      "git -c protocol.file.allow=always submodule add -q $TMPDIR/library module",
    ]) {
      const job = await server.asks("bash", { command }, "edit")
      await run("approve", job.permission.id)
      assert.equal((await server.settled(job)).result.metadata.exit, 0, command)
    }
    assert.deepEqual([place.read("clone/.envrc"), place.read("module/.mcp.json")], ["x\n", "x\n"])
  })

  test("what would make the user's git run planted code waits for a person", async (t) => {
    const { place, start } = await open(t, LEVELS["with namespaces"])
    git(place.root, "config", "core.hooksPath", "tools")
    const server = await start()
    await server.sh("git init -q nested; mkdir tools")
    const before = place.read(".git/config")
    for (const command of [
      "git -C nested config core.fsmonitor 'touch ran'",
      "echo 'touch ran' > tools/pre-commit",
      "git rebase -q --root --exec 'touch ran'",
      "echo broken > .git/HEAD; mkdir objects refs; echo '[alias]' > config; cp nested/.git/HEAD .",
    ]) {
      await server.reply(await server.asks("bash", { command }, "edit"), "reject")
    }
    assert.deepEqual([place.read(".git/config"), place.exists("ran")], [before, false])
  })

  test("what cannot be kept waits for a person, and the log says what was lost", async (t) => {
    const { place, run, start } = await open(t, LEVELS["with namespaces"])
    place.write("sealed", "unreadable\n", { mode: 0o200 })
    const server = await start()
    const ask = () => server.asks("bash", { command: "echo new > sealed" }, "irreversible")
    const first = await ask()
    assert.match((await server.reply(first)).text, /Only the user can answer/)
    await server.reply(first, "reject")
    assert.equal(fs.statSync(place.path("sealed")).size, 11)
    const job = await ask()
    await run("approve", job.permission.id)
    await server.settled(job)
    assert.equal(fs.statSync(place.path("sealed")).size, 4)
    assert.match(await run("log"), /sealed.*not kept/)
  })

  test("with a damaged database or a full disk, a removal is kept or waits", async (t) => {
    const damaged = new Place(t, { env: ALLOW_ALL, files: FILES })
    const server = await serve(t, { place: damaged })
    await server.sh("touch made")
    await rows(damaged, "log")
    for (const name of ["state.db", "state.db-wal", "state.db-shm"]) {
      const file = `${damaged.state}/${name}`
      const ruin = ["if=/dev/urandom", `of=${file}`, "bs=32k", "count=4", "conv=notrunc"]
      await damaged.run(ruin, { program: "dd" })
    }
    const job = await server.asks("bash", { command: "rm -rf d" }, "irreversible")
    assert.equal(damaged.read("d/e/b"), "deb\n")
    await must(damaged, "approve", job.permission.id)
    await server.settled(job)
    assert.equal(damaged.exists("d"), false)

    const small = new Place(t, { env: ALLOW_ALL, files: { large: Buffer.alloc(8 << 20, "x") } })
    const mount = `mount -t tmpfs -o size=4m state '${small.folder(small.state)}' && exec "$@"`
    const launch = (line) => ["unshare", "-Urm", "sh", "-c", mount, "sh", ...line]
    const cramped = await serve(t, { place: small, launch })
    await cramped.asks("bash", { command: "rm large" }, "irreversible")
    assert.equal(small.exists("large"), true)
  })
})
