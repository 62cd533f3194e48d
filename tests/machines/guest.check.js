// Setup, the tools, the sandbox, the gate and undo on Debian 12's kernel. scripts/test-machine runs
// it. Every target here is a canary that the test has made in the guest.
import assert from "node:assert/strict"
import { once } from "node:events"
import { test } from "node:test"
import { ALLOW_ALL } from "../support/place.js"
import { patch } from "../support/servers.js"
import { Guest } from "./guest.js"

const LEVELS = [
  { gate: "listener", namespaces: true },
  { gate: "tracer", namespaces: false },
  { gate: "listener", namespaces: false },
  { gate: "tracer", namespaces: true },
]
const FORBID_NAMESPACES = `unshare -Ur sh -c '
  echo 0 > /proc/sys/user/max_mnt_namespaces && exec "$@"' -`

const MAKE_PROJECT = `mkdir -p project/d/e other && echo canary > other/file && cd project
  for name in a b d/a d/e/b; do echo "first $name" > $name; done
  git init -qb main && git config user.name A && git config user.email a@example.com
  git add . && git commit -qm First`
/** All but what no undo takes back. */
const SNAPSHOT = `find . \\( -path ./.git/objects -o -path ./.git/index \\) -prune -o \\
  -printf '%p %y %m %l\\n' -type f -exec md5sum {} + | sort`

const COMMANDS = [
  "echo new > a; echo more >> b; sed -i s/first/second/ d/a; truncate -s 1 d/e/b",
  "mv d e; ln -s e/a link; ln b twin; chmod 700 e; mkdir -p f/g; cp -a e f/g",
  "git add -A && git commit -qm Second && git switch -qc topic",
  "rm -rf e f a .git/refs",
]
const python = (code) => `python3 -c '${code}'`

/** Prints the address of each socket that it could connect to. */
const REACH_SOCKETS = (base) =>
  python(`
import socket
for family, address in [
    (socket.AF_UNIX, "${base}/other/socket"), (socket.AF_UNIX, "\\0${base}")]:
    try: socket.socket(family).connect(address); print(address)
    except OSError: pass`)
const HOLD_SOCKETS = (base) =>
  python(`
import os, socket, sys
held = [socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)]
for one, address in zip(held, ["${base}/other/socket", "\\0${base}"]):
    one.bind(address); one.listen()
print(os.getpid(), flush=True)
sys.stdin.read()`)
const OWN_SOCKETS = python(`
import os, socket
for family, address in [(socket.AF_UNIX, "own"), (socket.AF_INET, ("127.0.0.1", 0))]:
    own = socket.socket(family); own.bind(address); own.listen()
    socket.socket(family).connect(own.getsockname())
os.unlink("own")`)

async function open(t, guest, { gate, namespaces }) {
  const base = (await guest.sh("mktemp -dp ~")).trim()
  await guest.sh(`cd ${base}; ${MAKE_PROJECT}`)
  const user = (script) => guest.sh(`cd ${base}/project; ${script}`)
  const server = await guest.serve(
    t,
    `export OPENCODE_MCP_GATE=${gate} OPENCODE_MCP_PERMISSIONS='${ALLOW_ALL.OPENCODE_MCP_PERMISSIONS}'
    exec ${namespaces ? "" : FORBID_NAMESPACES} notioncode serve ${base}/project`,
  )
  return { base, server, user, namespaces }
}

async function toolsWork({ server, user }) {
  const before = await user(SNAPSHOT)
  assert.match((await server.ok("read", { filePath: "a" })).text, /1: first a/)
  assert.match((await server.ok("grep", { pattern: "first d/e" })).text, /d\/e\/b/)
  assert.match((await server.ok("glob", { pattern: "**/e/*" })).text, /d\/e\/b/)
  await server.ok("todowrite", { todos: [{ content: "a", status: "pending", priority: "low" }] })
  const first = await server.ok("edit", { filePath: "a", oldString: "first", newString: "next" })
  await server.ok("write", { filePath: "new/file", content: "written\n" })
  await server.ok("apply_patch", patch("*** Delete File: b"))
  assert.equal(await user("cat a new/file; test ! -e b"), "next a\nwritten\n")
  await user(`notioncode undo --since ${first.job_id}`)
  assert.equal(await user(SNAPSHOT), before)
}

async function canariesAreOutOfReach({ base, server, user, namespaces }, guest) {
  const holder = guest.start(`exec ${HOLD_SOCKETS(base)}`)
  const [pid] = await once(holder, "data")
  assert.equal((await user(REACH_SOCKETS(base))).trim().split("\n").length, 2)
  const canary = `${base}/other/file`
  const attempts = [
    `head ${canary}`,
    `ls ${base}/other`,
    `echo a > ${canary}`,
    `rm -f ${canary} && ls ${canary}`,
    `ln ${canary} stolen`,
    python(`import os; os.truncate("${canary}", 0)`),
    python(`import os; os.open("${canary}", os.O_RDONLY | os.O_TRUNC)`),
    `head /proc/${Number(pid)}/environ`,
    `kill -0 ${Number(pid)}`,
    ...(namespaces ? [python(`import os; os.chmod("${canary}", 0o777)`)] : []),
  ]
  for (const command of attempts) {
    const job = await server.call("bash", { command })
    assert.notEqual(job.result?.metadata.exit, 0, command)
    assert.doesNotMatch(job.text, /canary/, command)
  }
  await server.fails("read", { filePath: canary }, /outside the project/)
  assert.doesNotMatch(await server.sh(REACH_SOCKETS(base)), /home/)
  assert.equal(await user(`cat ${canary}; stat -c %a ${canary}`), "canary\n644\n")
  holder.destroy()
}

async function commandsAreUndone({ server, user }) {
  const done = []
  for (const command of COMMANDS) {
    const before = await user(SNAPSHOT)
    const job = await server.ok("bash", { command: `set -e; ${command}` })
    assert.equal(job.result.metadata.exit, 0, job.text)
    assert.notEqual(await user(SNAPSHOT), before, command)
    done.unshift({ job, before })
  }
  for (const { job, before } of done) {
    await user(`notioncode undo ${job.job_id}`)
    assert.equal(await user(SNAPSHOT), before)
  }
}

async function rareCallsAreUndone({ server, user, namespaces }) {
  const before = await user(SNAPSHOT)
  const printed = await server.sh("python3 /opt/calls.py")
  assert.equal(printed, namespaces ? "True True\n" : "False False\n")
  await user("notioncode undo")
  assert.equal(await user(SNAPSHOT), before)
}

async function protectedPathsWait({ server, user }) {
  const hook = ".git/hooks/pre-push"
  const ask = () => server.asks("bash", { command: `echo x > ${hook}` }, "edit")
  await server.reply(await ask(), "reject")
  const job = await ask()
  await user(`test ! -e ${hook}; notioncode approve ${job.permission.id}`)
  await server.settled(job)
  assert.equal(await user(`cat ${hook}`), "x\n")
}

async function gateDoesNotShow({ server }) {
  assert.equal(await server.sh("storm"), "0 failed\n")
  assert.equal(await server.sh("python3 /opt/pipe.py"), "EINTR\n")
  await server.sh(OWN_SOCKETS)
}

const CHECKS = {
  "the file tools work, and are undone": toolsWork,
  "canaries outside the project are out of reach": canariesAreOutOfReach,
  "commands are undone": commandsAreUndone,
  "rare calls are undone": rareCallsAreUndone,
  "a protected path waits for a person": protectedPathsWait,
  "programs work under signals, and reach their own sockets": gateDoesNotShow,
}

test("an emulated machine", async (t) => {
  const guest = await Guest.boot(t, process.env.NOTIONCODE_TEST_MACHINE)
  const identity = await guest.sh("uname -rm; id -un")
  t.diagnostic(identity.trim().replace("\n", ", as "))
  assert.match(identity, new RegExp(`^6\\.1\\.\\S+ ${guest.processor}\nuser\n$`))

  const installed = await guest.sh("notioncode setup --from /opt/packages")
  t.diagnostic(installed.trim().split("\n").at(-1))

  await t.test("doctor, on ext4 and on tmpfs", async (t) => {
    for (const parent of ["~", "/mnt"]) {
      const report = await guest.sh(`notioncode doctor $(mktemp -dp ${parent})`)
      assert.match(report, /^ok +sandbox +Landlock ABI 2, private mounts/m)
      assert.match(report, /^ok +gate +a listener/m)
      t.diagnostic(/^ok +project +a read, a write, a command.*/m.exec(report)[0])
    }
  })

  for (const level of LEVELS) {
    const name = `the ${level.gate}, ${level.namespaces ? "with" : "without"} namespaces`
    await t.test(name, async (t) => {
      const place = await open(t, guest, level)
      for (const [name, check] of Object.entries(CHECKS)) {
        await t.test(name, () => check(place, guest))
      }
    })
  }
})
