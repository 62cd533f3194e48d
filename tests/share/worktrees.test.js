// Chats that work in a git worktree of their own.
import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"
import { test } from "node:test"
import { output } from "../clients/support.js"
import { countsReach, startDaemon } from "../daemon/support.js"
import { Daemon } from "../support/servers.js"
import { LOCAL, openChat, rejoin, sharingPlace, stranger } from "./support.js"

const OPEN = "opencode_project_open"
const WORKTREE = { worktree: true }
const FILES = { "a.txt": "one\n", ".gitignore": "ignored\n", "app/b.txt": "two\n" }

/** A repository with one commit. `git` runs the user's own. */
async function repository(t, options) {
  const place = sharingPlace(t, { files: FILES, ...options })
  place.write(`${place.home}/.gitconfig`, "[user]\nname = Test\nemail = test@example.com\n")
  const git = (...args) => output(place, args, { program: "git" })
  await git("init", "-qb", "main")
  await git("add", ".")
  await git("commit", "-qm", "First")
  return { place, git }
}

async function keep(place) {
  const screen = await output(place, ["share", ...LOCAL, "--keep"])
  assert.doesNotMatch(screen, /rest of the repository/)
  return stranger(place)
}

test("a worktree is the chat's own, and is never removed while it holds work", async (t) => {
  const { place, git } = await repository(t)
  const caller = await keep(place)
  const work = {
    committed: "echo more >> a.txt && git commit -qam More",
    edited: "echo more >> a.txt",
    untracked: "touch new",
    ignored: "touch ignored",
    staged: "echo more >> a.txt && git add a.txt && echo one > a.txt",
    overlooked: "git update-index --assume-unchanged a.txt && echo two > a.txt",
    detached: "git checkout -q --detach && git commit -q --allow-empty -m Loose",
    nested: "cd app && git init -q . && echo x > x && git add x && git commit -qm x && rm x",
    left: "git checkout -q --detach && touch w && git add . && git commit -qm W && git checkout -q -",
    reset: "touch r && git add r && git commit -qm Reset && git reset -q --hard HEAD~",
    besideCache: "mkdir -p new/node_modules && touch new/node_modules/a new/notes",
    locked: "true",
  }
  const tag = "echo 'Signature: 8a477f597d28d172789f06886806bc55' > target/CACHEDIR.TAG"
  const idle = {
    untouched: "git status",
    merged: "touch m && git add m && git commit -qm Draft && git commit -q --amend -m Merged",
    cached: "mkdir -p app/node_modules/x && touch app/node_modules/x/a",
    built: `mkdir target && ${tag} && touch target/a`,
  }
  const chats = {}
  for (const [name, command] of Object.entries({ ...work, ...idle })) {
    chats[name] = await openChat(caller, WORKTREE)
    await chats[name].sh(command)
  }
  assert.equal(await git("status", "--porcelain"), "")
  const { committed, merged } = chats
  assert.equal(await committed.sh("git branch --show-current"), `${committed.opened.branch}\n`)
  await committed.sh(`! echo no 2>/dev/null >> '${place.path("a.txt")}'`)
  await git("merge", "-q", merged.opened.branch)
  await git("worktree", "unlock", chats.locked.opened.directory)
  await git("worktree", "lock", chats.locked.opened.directory)
  assert.match(merged.opened.text, /install dependencies/)

  await output(place, ["stop", "--force"])
  await startDaemon(t, { place })
  assert.equal(await (await rejoin(place, chats.edited)).sh("cat a.txt"), "one\nmore\n")

  const said = await output(place, ["unshare"])
  const listed = (await git("worktree", "list")) + (await git("branch"))
  for (const [name, { opened }] of Object.entries(chats)) {
    const { directory, branch } = opened
    const found = [fs.existsSync(directory), said.includes(directory), listed.includes(branch)]
    assert.deepEqual(found, Array(3).fill(name in work), name)
  }
  await git("fsck", "--strict")

  for (const reason of ["app/.git is a repository", "only its reflog has", "new/ is not as"]) {
    assert.ok(said.includes(`It stays because ${reason}`), said)
  }
  await output(place, ["-ec", said.match(/^ {2}git .*/gm).join("\n")], { program: "sh" })
  assert.equal(await git("branch"), "* main\n")
})

test("a command prunes no worktree that its sandbox hides", async (t) => {
  const { place, git } = await repository(t)
  const [users, gone] = ["users", "gone"].map((name) => path.join(place.folder("outside"), name))
  const caller = await keep(place)
  const [chat, apart] = [await openChat(caller), await openChat(caller, WORKTREE)]
  const entries = () => fs.readdirSync(place.path(".git/worktrees"))
  for (const folder of [gone, "inner"]) await git("worktree", "add", "-q", folder)
  fs.rmSync(gone, { recursive: true })
  await chat.sh("git worktree remove inner && git worktree prune && git gc -q")
  assert.deepEqual(entries(), [path.basename(apart.opened.directory)])

  await git("worktree", "add", "-q", users)
  await chat.sh("git gc -q")
  const files = () => fs.readdirSync(place.path(".git/worktrees/users"), { recursive: true })
  const before = files()
  for (const [asker, command] of [
    [chat, "git worktree prune"],
    [apart, "git worktree prune"],
    [chat, "rm -r .git/worktrees/users"],
    [chat, "mv .git/worktrees/users moved"],
  ]) {
    const job = await asker.call("bash", { command })
    assert.match(job.text, /outside the project needs it|moved\/commondir/, command)
    assert.match((await asker.reply(job)).text, /Only the user can answer/)
    await output(place, ["approve", job.permission.id, "--reject"])
    await asker.settled(job)
    assert.ok(
      before.every((file) => files().includes(file) || file === "refs"),
      command,
    )
  }
  await git("-C", users, "status")
  await apart.sh("git status")
})

test("the project's settings and grants hold there, and an idle one holds no claim", async (t) => {
  const env = { OPENCODE_MCP_THREAD_IDLE_SECONDS: "1" }
  const { place } = await repository(t, { env })
  const table = `[projects."${place.path("app")}"]\n`
  const configure = (text) => place.write(`${place.config}/config.toml`, table + text)
  configure('policy = "ask"\n')
  const screen = await output(place, ["share", "app", ...LOCAL, "--keep"])
  assert.match(screen, /can also read the rest of the repository/)
  const caller = await stranger(place)
  const chat = await openChat(caller, WORKTREE)
  assert.equal(path.basename(chat.opened.directory), "app")
  const job = await chat.asks("bash", { command: "cat b.txt" }, "bash")
  await output(place, ["approve", job.permission.id, "--always"])
  await countsReach(Daemon.find(place), { threads: 0, environments: 1 })
  assert.equal(await chat.sh("cat b.txt"), "two\n")
  assert.equal(await (await openChat(caller)).sh("cat b.txt"), "two\n")

  configure('policy = "read-only"\n')
  await chat.fails("write", { filePath: "c.txt", content: "" }, /read-only/)
  await caller.fails(OPEN, WORKTREE, /No worktree was made: the project is read-only/)
})

test("making one runs nothing and follows nothing that the repository names", async (t) => {
  const { place, git } = await repository(t)
  const canary = path.join(place.folder("outside"), "canary")
  const script = `#!/bin/sh\ntouch '${canary}'\ncat\n`
  for (const hook of ["post-checkout", "reference-transaction", "post-index-change", "program"]) {
    place.write(`.git/hooks/${hook}`, script, { mode: 0o755 })
  }
  place.write(".git/info/attributes", "* filter=planted\n")
  const program = place.path(".git/hooks/program")
  const config = place.read(".git/config")
  const planted = `[core]\nfsmonitor = ${program}\n[filter "planted"]\nsmudge = ${program}\n`
  place.write(".git/config", `${config}${planted}clean = ${program}\n`)
  const caller = await keep(place)
  const { directory } = (await openChat(caller, WORKTREE)).opened
  assert.equal(fs.readFileSync(`${directory}/a.txt`, "utf8"), "one\n")
  await output(place, ["unshare"])
  assert.deepEqual([fs.existsSync(directory), fs.existsSync(canary)], [false, false])
  place.write(".git/config", config)
  fs.rmSync(place.path(".git/hooks"), { recursive: true })

  await keep(place)
  fs.rmSync(place.path(".git/worktrees"), { recursive: true, force: true })
  fs.symlinkSync(path.dirname(canary), place.path(".git/worktrees"))
  await caller.fails(OPEN, WORKTREE, /worktrees is a link/)
  assert.deepEqual(fs.readdirSync(path.dirname(canary)), [])
  fs.rmSync(place.path(".git/worktrees"))

  // A protected file that is only in the commit, where nobody has seen it.
  place.write(".vscode/tasks.json", "{}\n")
  await git("add", ".")
  await git("commit", "-qm", "Tasks")
  fs.rmSync(place.path(".vscode"), { recursive: true })
  await caller.fails(OPEN, WORKTREE, /\.vscode\/tasks\.json is protected/)
  assert.equal(await git("branch"), "* main\n")
  await git("restore", ".")
  await openChat(caller, WORKTREE)
})

test("the user's git settings hold for one, with the files that they include", async (t) => {
  const { place } = await repository(t)
  fs.appendFileSync(`${place.home}/.gitconfig`, "[include]\npath = ~/dots/first\n")
  place.write(`${place.home}/dots/first`, "[include]\npath = more/second\n")
  place.write(`${place.home}/dots/more/second`, "[core]\nautocrlf = true\n")
  const { directory } = (await openChat(await keep(place), WORKTREE)).opened
  assert.equal(fs.readFileSync(`${directory}/a.txt`, "utf8"), "one\r\n")
})

test("without a repository or a commit, it says so", async (t) => {
  const place = sharingPlace(t)
  const caller = await keep(place)
  await caller.fails(OPEN, WORKTREE, /not in a git repository/)
  await output(place, ["init", "-q"], { program: "git" })
  await caller.fails(OPEN, WORKTREE, /no commit yet/)
})
