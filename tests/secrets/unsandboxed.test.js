// One command with the user's credentials, after a person has allowed exactly that.
import assert from "node:assert/strict"
import { execFileSync, spawn } from "node:child_process"
import { once } from "node:events"
import http from "node:http"
import path from "node:path"
import test from "node:test"
import { attachedTurn, readUntil, stopDaemonAfter } from "../daemon/support.js"
import { asUser, must } from "../history/support.js"
import { git, ordinaryUser, withoutNamespaces } from "../sandbox/levels.js"
import { ALLOW_ALL, binary, gone, Place } from "../support/place.js"
import { serve } from "../support/servers.js"

const TOOL = "opencode_unsandboxed"
const ask = (turn, command) => turn.asks(TOOL, { command, reason: "The user asked" }, "unsandboxed")

async function allow(turn, place, job) {
  await must(place, "approve", job.permission.id)
  return turn.settled(job)
}

async function makeRepository(place) {
  await asUser(
    place,
    `git config --global user.name A; git config --global user.email a@b
    git init -qb main; git commit -qm first --allow-empty`,
  )
}

/** A bare repository that takes a push only with this login. Returns its address. */
async function serveRemote(place, login) {
  const folder = place.folder("remote")
  git(folder, "init", "-q", "--bare")
  const server = http.createServer((request, response) => {
    if (request.headers.authorization !== `Basic ${btoa(login)}`) {
      return response.writeHead(401, { "www-authenticate": "Basic" }).end()
    }
    const isGreeting = request.method === "GET"
    const type = `application/x-git-receive-pack-${isGreeting ? "advertisement" : "result"}`
    response.writeHead(200, { "content-type": type })
    if (isGreeting) response.write("001f# service=git-receive-pack\n0000")
    const options = isGreeting ? ["--advertise-refs"] : []
    const child = spawn("git", ["receive-pack", "--stateless-rpc", ...options, folder])
    request.pipe(child.stdin)
    child.stdout.pipe(response)
  })
  await once(server.listen(0, "127.0.0.1"), "listening")
  place.defer(() => server.close())
  return { folder, host: `127.0.0.1:${server.address().port}` }
}

test("a push that needs the user's credential is told how, and then arrives", async (t) => {
  const place = new Place(t, { env: { ...ALLOW_ALL, PUSH_TOKEN: "canary-9d8c7b" } })
  const { folder, host } = await serveRemote(place, "me:canary-9d8c7b")
  place.env.OPENCODE_MCP_ALLOW_HOSTS = host
  await makeRepository(place)
  git(place.root, "remote", "add", "origin", `http://${host}/r`)
  const helper = "!f() { echo username=me; echo password=$PUSH_TOKEN; }; f"
  await asUser(place, `git config --global credential.helper '${helper}'`)
  stopDaemonAfter(place)
  const turn = await attachedTurn(place, place.start(["attach"]))

  const command = "git push -u origin main"
  assert.match((await turn.ok("bash", { command })).text, /with opencode_unsandboxed/)
  const job = await ask(turn, `${command} && echo $PUSH_TOKEN`)
  assert.match(job.text, /git push -u origin main.*The user asked.*no hook/s)
  const pushed = await allow(turn, place, job)
  assert.equal(pushed.result.metadata.exit, 0, pushed.text)
  assert.match(pushed.text, /\[secret:PUSH_TOKEN\]/)
  assert.equal(git(folder, "rev-parse", "main"), git(place.root, "rev-parse", "main"))
  assert.match(await must(place, "log"), /exit 0, approved by operator\n.*unsandboxed git push/)
  assert.match((await ask(turn, "git push")).text, /no hook/)
})

test("only approved changes to git's settings go unmentioned, under any name", async (t) => {
  const place = new Place(t, { env: ALLOW_ALL })
  git(place.root, "init", "-q", "--bare", "store.git")
  const server = await serve(t, { place })
  const set = (value) => `git -C store.git config branch.main.remote ${value}`
  await allow(server, place, await ask(server, set("origin")))
  const next = await ask(server, "git push")
  assert.match(next.text, /no hook/)
  await server.reply(next, "reject")
  await server.sh(set("other"))
  assert.match((await ask(server, "git push")).text, /may run: store\.git\/config\./)
})

test("no model, rule or earlier answer allows it", async (t) => {
  const env = { OPENCODE_MCP_PERMISSIONS: '{"*":{"*":"allow","echo 1 >> ran":"allow"}}' }
  const server = await serve(t, { env })
  const { place } = server
  const job = await ask(server, "echo 1 >> ran")
  assert.match((await server.reply(job)).text, /Only the user can answer/)
  assert.equal((await place.run(["approve", job.permission.id, "--always"])).code, 1)
  await must(place, "allow", "command", "echo 1 >> ran")
  await allow(server, place, job)
  await server.reply(await ask(server, "echo 1 >> ran"), "reject")
  assert.equal(place.read("ran"), "1\n")
  await server.fails(TOOL, { command: "true" }, /reason/)
  await server.fails(TOOL, { command: "true", reason: "A", workdir: ".." }, /no folder of the/)
  await must(place, "undo")
  assert.equal(place.exists("ran"), false)
})

test("the person is told what the AI changed, and a later change voids the answer", async (t) => {
  const server = await serve(t, { env: ALLOW_ALL, files: { "users.sh": "" } })
  const { place } = server
  await makeRepository(place)
  const hook = { filePath: ".git/hooks/pre-push", content: "true\n" }
  await allow(server, place, await server.asks("write", hook, "edit"))
  await server.sh("echo 'touch ran' > deploy; echo {} > package.json; echo a > a.txt")
  const job = await ask(server, "sh deploy")
  assert.match(job.text, /may run: deploy, \.git\/hooks\/pre-push, package\.json\. /)
  await server.sh("echo true >> deploy")
  assert.match((await allow(server, place, job)).text, /changed while the user was being asked/)
  assert.equal(place.exists("ran"), false)
})

test("a program that the AI has put on the user's PATH does not run in place of theirs", async (t) => {
  const place = new Place(t, { env: ALLOW_ALL })
  place.env.PATH = `${place.path(".venv/bin")}:${place.env.PATH}`
  const server = await serve(t, { place })
  await server.sh("mkdir -p .venv/bin; echo 'echo planted' > .venv/bin/git; chmod +x .venv/bin/git")
  assert.match(
    (await allow(server, place, await ask(server, "git --version"))).text,
    /^git version/,
  )
})

test("an unsigned commit says so, and its advice signs it", async (t) => {
  const place = new Place(t, { env: ALLOW_ALL })
  await makeRepository(place)
  const server = await serve(t, { place })
  const commit = { command: "echo a >> a; git add a; git commit -qm more" }
  assert.doesNotMatch((await server.ok("bash", commit)).text, /unsigned/)
  const key = path.join(place.home, "key")
  execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", key])
  const set = "git config --global"
  await asUser(
    place,
    `${set} gpg.format ssh; ${set} user.signingkey ${key}; ${set} commit.gpgsign 1`,
  )
  const [, advice] = /unsigned.*?`(.*?)`/.exec((await server.ok("bash", commit)).text)
  assert.doesNotMatch((await server.ok("bash", { command: "git status" })).text, /unsigned/)
  await allow(server, place, await ask(server, advice))
  assert.match(git(place.root, "cat-file", "commit", "HEAD"), /BEGIN SSH SIGNATURE/)
})

test("a missing variable or folder names the command that grants it", async (t) => {
  // With namespaces, a folder in /tmp is not denied but hidden.
  const server = await serve(t, { env: ALLOW_ALL, launch: withoutNamespaces })
  for (const command of [
    "set -u; echo $DATABASE_URL",
    `echo "KeyError: 'DATABASE_URL'"; false`,
    "echo 'Error: Environment variable not found: DATABASE_URL.'; false",
    "echo 'DATABASE_URL is not set'; false",
  ]) {
    assert.match((await server.ok("bash", { command })).text, /`notioncode allow env DATABASE_URL`/)
  }
  const started = await server.ok("opencode_process_start", { command: "set -u; : $API_HOST" })
  assert.match(
    (await readUntil(server, started.result.process_id, /unbound/)).text,
    /allow env API/,
  )
  const folder = server.place.folder("beside")
  const { text } = await server.ok("bash", { command: `sh -c 'touch ${folder}/a'` })
  assert.ok(text.includes(`\`notioncode allow write ${folder}\``), text)
})

test("it ends with a cancel, its time limit and the server", async (t) => {
  const server = await serve(t, { transport: "http" })
  const hurried = await serve(t, { env: { OPENCODE_MCP_JOB_TIMEOUT_SECONDS: "5" } })
  const start = async (turn, name) => {
    const job = await ask(turn, `setsid sleep 600 & echo $! > ${name}; sleep 600`)
    await must(turn.place, "approve", job.permission.id)
    return { job, pid: await turn.place.pid(name) }
  }
  const late = await start(hurried, "late")
  const cancelled = await start(server, "cancelled")
  await server.call("opencode_job_cancel", { job_id: cancelled.job.job_id })
  await gone(cancelled.pid, late.pid)
  assert.match((await hurried.settled(late.job)).text, /OPENCODE_MCP_JOB_TIMEOUT_SECONDS/)
  const orphan = await start(server, "orphan")
  server.child.kill("SIGKILL")
  await gone(orphan.pid)
})

test("it reaches the user's home but not our tokens, at each level", async (t) => {
  const token = "canary-0123456789abcdef0123456789abcdef"
  const env = { OPENCODE_MCP_TOKEN: token, OPENCODE_MCP_MAX_LANDLOCK_ABI: "2" }
  const levels = [
    ordinaryUser(t, { env }),
    { place: new Place(t, { env }), launch: withoutNamespaces },
  ]
  for (const { place, launch } of levels) {
    place.write("../home/note", "mine\n")
    const server = await serve(t, { place, launch, transport: "http" })
    const command = `cat ~/note; echo "[$OPENCODE_MCP_TOKEN]"; cat ${place.state}/control-token`
    const [program, ...args] = launch([
      binary,
      "approve",
      (await ask(server, command)).permission.id,
    ])
    assert.equal((await place.run(args, { program })).code, 0)
    const [job] = (await server.call("opencode_job_list")).jobs
    assert.match((await server.settled(job)).text, /^mine\n\[\]\n\[secret:notioncode\]/)
  }
})
