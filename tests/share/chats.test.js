// Opening a shared project from a chat, and how long its ids last.
import assert from "node:assert/strict"
import fs from "node:fs"
import { test } from "node:test"
import { App, output } from "../clients/support.js"
import { attachedTurn, counts, countsReach, longJob, startDaemon } from "../daemon/support.js"
import { dumpSql, runSql } from "../support/database.js"
import { eventually, gone } from "../support/place.js"
import { Caller, connectHttp, Daemon } from "../support/servers.js"
import { LOCAL, openChat, printed, rejoin, share, sharingPlace, stranger } from "./support.js"

const OPEN = "opencode_project_open"
const UNKNOWN = /No turn has this env_id/
const keep = (place, ...args) => output(place, ["share", ...args, ...LOCAL, "--keep"])
const shares = async (place) => (await Daemon.find(place).must("status")).shares

test("only what was shared opens, by its name", async (t) => {
  const place = sharingPlace(t, { files: { "a.txt": "first\n" } })
  const attached = await attachedTurn(place, place.start(["attach", place.folder("attached")]))
  const caller = await stranger(place)
  await caller.fails(OPEN, {}, /No project is shared.*notioncode share/)
  const { tools } = await caller.client.listTools()
  assert.equal(tools.find(({ name }) => name === OPEN).inputSchema.required, undefined)

  await keep(place)
  const one = await openChat(caller)
  assert.equal(one.opened.directory, place.root)
  assert.equal(one.opened.turn_id, one.scope.turn_id)
  const namesake = place.folder("elsewhere/Project")
  assert.match(await keep(place, namesake), /as Project-2,.*can also open: project\./s)
  await caller.fails(OPEN, {}, /one of these as `project`: "Project-2", "project"/)
  for (const project of ["attached", place.root, "..", "project/..", "../attached"]) {
    await caller.fails(OPEN, { project }, /No shared project is called.*"project"/)
  }
  const two = await openChat(caller, { project: " project-2 " })
  assert.equal(await two.sh("pwd"), `${namesake}\n`)

  const again = await openChat(caller, { project: "PROJECT" })
  const { job_id } = await one.ok("read", { filePath: "a.txt" })
  await again.fails("opencode_job_result", { job_id }, /no such job_id/)
  for (const name of Object.keys(one.scope)) {
    const mixed = new Caller(caller.client, { ...one.scope, [name]: two.scope[name] })
    await mixed.fails("read", { filePath: "a.txt" }, UNKNOWN)
  }

  // With ids, it gives the brief again. What `attach` holds still asks.
  assert.equal((await one.call(OPEN)).directory, place.root)
  assert.match((await attached.call(OPEN)).directory, /attached$/)
  await attached.asks("bash", { command: "true" }, "bash")
  const listed = (await shares(place)).find(({ name }) => name === "project")
  assert.equal(listed.chats.length, 2)
  assert.ok(!JSON.stringify(listed).includes(one.scope.turn_id))

  const reader = await (await App.register({ place, url: Daemon.find(place).mcp_url })).signIn(
    {},
    "--read-only",
  )
  const token = reader.access_token
  const reading = new Caller(await connectHttp(place, Daemon.find(place).mcp_url, { token }))
  await reading.fails(OPEN, { project: "project", worktree: true }, /needs the scope/)
  await (await openChat(reading, { project: "project" })).ok("read", { filePath: "a.txt" })

  // New terms hold for chats that are open.
  await keep(place, "--policy", "read-only")
  await one.fails("write", { filePath: "b.txt", content: "" }, /read-only/)

  assert.match((await place.run(["unshare", "attached"])).stderr, /not shared; name one of these/)
  assert.match(await output(place, ["unshare", "project-2"]), /Project is no longer shared/)
  await two.fails("glob", { pattern: "*" }, UNKNOWN)
  await output(place, ["unshare"], { cwd: place.folder("project/below") })
  await keep(place)
  await one.fails("read", { filePath: "a.txt" }, UNKNOWN)
})

test("ids outlast a crash and a stop, and nothing runs twice", async (t) => {
  const place = sharingPlace(t)
  const terminal = await share(place)
  const before = await openChat(await stranger(place))
  const { job_id } = await before.ok("bash", { command: "echo run >> short.runs" })
  const calls = [{ tool: "bash", arguments: { command: "echo run >> batch.runs" } }]
  const batch = { calls, request_id: "first" }
  for (const _ of ["sent", "repeated"]) await before.ok("opencode_batch", batch)
  const long = await longJob(before, place, "long")
  process.kill(Daemon.find(place).pid, "SIGKILL")
  await gone(long.pid)
  await printed(terminal, /The daemon is back/)

  const chat = await rejoin(place, before)
  await chat.fails("opencode_job_result", { job_id }, /never run again/)
  await chat.fails("opencode_batch", batch, /Nothing was run again/)
  assert.equal(await chat.sh("cat short.runs long.runs batch.runs"), "run\nrun\nrun\n")
  await output(place, ["undo", job_id])
  assert.equal(place.exists("short.runs"), false)

  assert.match((await place.run(["stop"])).stderr, /still serves .*unshare.*--force/)
  await output(place, ["stop", "--force"])
  await startDaemon(t, { place })
  await printed(terminal, /is back[\s\S]*is back/)
  const last = await rejoin(place, before)
  await last.ok("opencode_process_start", { command: "echo $$ > p; sleep 600" })
  const pid = await place.pid("p")

  await output(place, ["unshare"])
  assert.equal((await terminal.ended).code, 0)
  await gone(pid)
  await last.fails("bash", { command: "true" }, UNKNOWN)
})

test("a share ends with its last terminal, unless it is kept", async (t) => {
  const place = sharingPlace(t)
  const [first, second] = [await share(place), await share(place)]
  first.kill("SIGINT")
  await first.ended
  assert.equal((await shares(place)).length, 1)
  // As at a power cut.
  const { pid } = Daemon.find(place)
  second.kill("SIGSTOP")
  process.kill(pid, "SIGKILL")
  second.kill("SIGKILL")
  await gone(pid, second.pid)
  const daemon = await startDaemon(t, { place })
  assert.deepEqual(await shares(place), [])

  const third = await share(place)
  await keep(place)
  third.kill("SIGINT")
  await third.ended
  assert.equal((await shares(place))[0].keep, true)
  daemon.child.kill()
  await daemon.child.ended
  assert.match(await output(place, ["unshare", "--all"]), /no longer shared/)
  await startDaemon(t, { place })
  assert.deepEqual(await shares(place), [])
})

test("idle chats hold no worker and no place", async (t) => {
  const env = {
    OPENCODE_MCP_MAX_THREADS: "1",
    OPENCODE_MCP_MAX_SPARES: "0",
    OPENCODE_MCP_WORKER_IDLE_SECONDS: "1",
    OPENCODE_MCP_THREAD_IDLE_SECONDS: "1",
  }
  const place = sharingPlace(t, { env })
  await keep(place)
  const daemon = Daemon.find(place)
  const caller = await stranger(place)
  const chats = [await openChat(caller), await openChat(caller), await openChat(caller)]
  for (const chat of chats) await chat.sh("true")
  assert.ok((await counts(daemon)).workers <= 1)
  await countsReach(daemon, { threads: 0, workers: 0 })
  assert.equal((await shares(place))[0].chats.length, 3)

  const started = await chats[0].ok("opencode_process_start", { command: "sleep 600" })
  const [process_id] = /proc_\w+/.exec(started.text)
  await chats[1].fails("bash", { command: "true" }, /limit of 1 active threads/)
  await caller.fails(OPEN, {}, /limit of 1 active threads/)
  assert.equal((await shares(place))[0].chats.length, 3)
  await chats[0].call("opencode_process_stop", { process_id })
  await eventually("a place", async () => !(await chats[1].call("glob", { pattern: "*" })).isError)
})

test("a chat ends after a week without a call, and a missing folder is waited for", async (t) => {
  const place = sharingPlace(t)
  const disk = place.folder("disk")
  await keep(place, disk)
  const caller = await stranger(place)
  const [old, recent] = [await openChat(caller), await openChat(caller)]
  await output(place, ["stop", "--force"])
  const age = ({ scope }, hours) =>
    `UPDATE shared_chats SET used = used - ${hours * 3600} WHERE thread = '${scope.thread_id}';`
  await runSql(place, age(old, 7 * 24 + 1) + age(recent, 7 * 24 - 1))
  fs.renameSync(disk, `${disk}.away`)

  await startDaemon(t, { place })
  await (await rejoin(place, old)).fails("bash", { command: "true" }, UNKNOWN)
  const chat = await rejoin(place, recent)
  await chat.fails("bash", { command: "true" }, /folder cannot be used/)
  fs.renameSync(`${disk}.away`, disk)
  await chat.sh("true")
  await eventually("the time of use to be stored", async () => {
    const [, used] = /INSERT INTO "shared_chats".*,(\d+)\);/.exec(await dumpSql(place))
    return Date.now() / 1000 - used < 3600
  })
})

test("after a restart, an approved command still finds the user's agent", async (t) => {
  const place = sharingPlace(t)
  const [first, second] = ["first", "second"].map((name) => place.write(`../agents/${name}`, ""))
  const env = { SSH_AUTH_SOCK: first, PUSH_TOKEN: "canary" }
  await output(place, ["share", ...LOCAL, "--keep"], { env })
  await output(place, ["stop", "--force"])
  assert.doesNotMatch(await dumpSql(place), /canary/)
  place.env.SSH_AUTH_SOCK = second
  await startDaemon(t, { place })
  const chat = await openChat(await stranger(place))
  const command = "echo at $SSH_AUTH_SOCK"
  const outside = async () => {
    const job = await chat.call("opencode_unsandboxed", { command, reason: "To push" })
    await output(place, ["approve", job.permission.id])
    return (await chat.settled(job)).result.output
  }
  assert.equal(await outside(), `at ${first}\n`)
  // As after a new login.
  fs.rmSync(first)
  assert.equal(await outside(), `at ${second}\n`)
  assert.equal(await chat.sh(command), "at\n")
})
