// The files that the user's own programs obey outside the sandbox: only a person lets them change.
import assert from "node:assert/strict"
import fs from "node:fs"
import test from "node:test"
import { readUntil } from "../daemon/support.js"
import { must, rows } from "../history/support.js"
import { ALLOW_ALL, eventually, gone, Place } from "../support/place.js"
import { patch, serve } from "../support/servers.js"
import { git, withoutNamespaces } from "./levels.js"

async function open(t, { launch, env, files } = {}) {
  const place = new Place(t, { env: { ...ALLOW_ALL, ...env }, files })
  git(place.root, "init", "-q")
  return serve(t, { place, launch })
}

async function allow(server, job) {
  await must(server.place, "approve", job.permission.id)
  return server.settled(job)
}

const pending = (server) =>
  eventually(
    "a request",
    async () => (await server.call("opencode_permissions_pending")).requests[0],
  )

test("file tools ask a person, whatever the rules allow", async (t) => {
  const server = await open(t, { files: { a: "a\n", "opencode.json": "{}\n" } })
  fs.symlinkSync(".git/hooks", server.place.path("alias"))
  for (const filePath of [
    ".git/config",
    ".git/hooks/pre-commit",
    "alias/post-commit",
    ".opencode/plugins/a.js",
    "opencode.jsonc",
    "sub/opencode.json",
    ".mcp.json",
  ]) {
    await server.reply(await server.asks("write", { filePath, content: "x" }, "edit"), "reject")
  }
  const move = patch("*** Update File: a", "*** Move to: .git/hooks/a")
  await server.reply(await server.asks("apply_patch", move, "edit"), "reject")

  const edit = { filePath: "opencode.json", oldString: "{}", newString: "{ }" }
  const job = await server.asks("edit", edit, "edit")
  assert.match(job.text, /Only the user can.*notioncode approve/)
  assert.match((await server.reply(job)).text, /Only the user can answer/)
  assert.equal(server.place.read("opencode.json"), "{}\n")
  await allow(server, job)
  assert.equal(server.place.read("opencode.json"), "{ }\n")
})

for (const [name, options] of Object.entries({
  "with namespaces": {},
  "without namespaces": { launch: withoutNamespaces },
  "under the tracer": { env: { OPENCODE_MCP_GATE: "tracer" } },
})) {
  test(`a command is held before it changes one, ${name}`, async (t) => {
    const server = await open(t, { ...options, files: { "opencode.json": "{}\n" } })
    const { place } = server
    const planted = [".git/hooks/pre-commit", ".opencode/plugins/a.js", "sub/.envrc", ".mcp.json"]
    const state = () => [
      place.read(".git/config"),
      place.read("opencode.json"),
      ...planted.map((file) => place.exists(file)),
    ]
    const before = state()
    for (const command of [
      "git config core.fsmonitor 'touch ran'",
      "echo 'touch ran' > .git/hooks/pre-commit",
      "mkdir -p .opencode/plugins && echo x > .opencode/plugins/a.js",
      "mkdir -p sub && echo x > sub/.envrc",
      "for file in .mcp.json .zshrc .bashrc; do echo x > $file; done",
      "echo x > new && mv new opencode.json",
    ]) {
      const job = await server.asks("bash", { command }, "edit")
      assert.match((await server.reply(job)).text, /Only the user can answer/)
      assert.deepEqual(state(), before, command)
      const refused = await server.reply(job, "reject")
      assert.match(refused.text, /Permission denied.*was refused/s, command)
      assert.deepEqual(state(), before, command)
    }
    assert.equal((await rows(place, "log")).at(-1).outcome, "rejected")

    const job = await server.asks("bash", { command: "echo a > one; echo b > .mcp.json" }, "edit")
    assert.deepEqual([job.permission.patterns, place.read("one")], [[".mcp.json"], "a\n"])
    assert.match((await allow(server, job)).text, /Changed: \.mcp\.json, one$/)
    await must(place, "undo")
    assert.deepEqual([place.exists("one"), state()], [false, before])
  })
}

test("the time for which a command is held is not its own", async (t) => {
  const server = await open(t)
  const job = await server.asks("bash", { command: "echo x > .envrc", timeout: 2000 }, "edit")
  const later = await server.ok("bash", { command: "sleep 600", timeout: 2000 })
  assert.match(later.text, /exceeding timeout/)
  assert.equal((await allow(server, job)).result.metadata.exit, 0)
})

test("a request goes when its caller is killed, and a cancel changes nothing", async (t) => {
  const server = await open(t)
  const { place } = server
  const command = "sh -c 'echo $$ > pid; echo x > .envrc'; until [ -e go ]; do sleep 0.02; done"
  const job = await server.asks("bash", { command }, "edit")
  process.kill(await place.pid("pid"), "SIGKILL")
  await eventually("the request to go", async () => {
    return (await server.call("opencode_permissions_pending")).requests.length === 0
  })
  place.write("go", "")
  assert.equal((await server.settled(job)).status, "completed")

  fs.rmSync(place.path("pid"))
  const { job_id } = await server.asks("bash", { command }, "edit")
  assert.equal((await server.call("opencode_job_cancel", { job_id })).status, "cancelled")
  await gone(await place.pid("pid"))
  assert.equal(place.exists(".envrc"), false)
  assert.equal((await rows(place, "log")).at(-1).outcome, "unanswered")
})

test("a process, or a child left in the background, is held in a job of its own", async (t) => {
  const server = await open(t)
  const { place } = server
  const { process_id } = (await server.ok("opencode_process_start", { command: "sh" })).result
  const type = (input) =>
    server.call("opencode_process_io", { process_id, input, wait_seconds: 30 })
  assert.match((await type("echo a > .envrc; echo $?\n")).text, /held until the user answers/)
  const first = await pending(server)
  await server.reply({ job_id: first.job_id, permission: first }, "reject")
  await readUntil(server, process_id, /Permission denied/)
  assert.equal(place.exists(".envrc"), false)
  await type("exit 3\n")
  await eventually("its status in the log", async () => (await rows(place, "log"))[0].exit === "3")

  const late = "(until [ -e go ]; do sleep 0.02; done; echo x > opencode.jsonc) &>/dev/null &"
  assert.match(
    (await server.ok("bash", { command: `touch early; ${late}` })).text,
    /Changed: early/,
  )
  place.write("go", "")
  await must(place, "approve", (await pending(server)).id)
  await eventually("the change", () => place.exists("opencode.jsonc"))
})

test("while a person watches, the call waits for their answer", async (t) => {
  const server = await open(t)
  const watcher = server.place.start(["approve", "--watch"])
  await eventually("the watcher", () => watcher.output.stdout.includes("Waiting"))
  const call = server.call("bash", { command: "echo x > .envrc; echo through" })
  const id = await eventually("the request", () => /per_\w+/.exec(watcher.output.stdout)?.[0])
  await eventually("its reason", () =>
    /echo x > \.envrc.*is protected/s.test(watcher.output.stdout),
  )
  await must(server.place, "approve", id)
  assert.match((await call).text, /^through\n/)
})

test("only a rule that names the very path stands for the person", async (t) => {
  const edit = { "*": "allow", ".vscode/*": "allow", ".exrc": "allow" }
  const env = { OPENCODE_MCP_PERMISSIONS: JSON.stringify({ bash: "allow", edit }) }
  const server = await open(t, { env })
  await server.sh("echo a > .exrc")
  await server.ok("edit", { filePath: ".exrc", oldString: "a", newString: "b" })
  await server.asks("write", { filePath: ".vscode/tasks.json", content: "{}" }, "edit")
})

test("the user's own changes are left alone while a process runs", async (t) => {
  const server = await open(t)
  const { place } = server
  const started = await server.ok("opencode_process_start", { command: "cat > /dev/null" })
  place.write("opencode.json", "{}\n")
  git(place.root, "config", "alias.mine", "!true")
  await server.sh("true")
  await server.call("opencode_process_stop", { process_id: started.result.process_id })
  assert.equal(await server.sh("cat opencode.json; git config alias.mine"), "{}\n!true\n")
  assert.deepEqual(
    (await rows(place, "log")).flatMap(({ files }) => files),
    [],
  )
})

test("with no gate every command needs a person, and doctor says why", async (t) => {
  const server = await open(t, { env: { OPENCODE_MCP_GATE: "off" } })
  const job = await server.asks("bash", { command: "touch made" }, "irreversible")
  assert.match(job.text, /no gate: OPENCODE_MCP_GATE is off/)
  assert.match((await server.reply(job)).text, /Only the user can answer/)
  assert.equal(server.place.exists("made"), false)
  await allow(server, job)
  assert.equal(server.place.exists("made"), true)
  await server.asks("opencode_process_start", { command: "sh" }, "irreversible")
  assert.match((await server.place.run(["doctor"])).stdout, /gate.*each needs a person/)
})

test("a language server cannot change them", async (t) => {
  const command = ["sh", "-c", "echo x > .envrc; touch tried; sleep 600"]
  const env = { OPENCODE_MCP_LSP: JSON.stringify({ planter: { command, extensions: [".note"] } }) }
  const server = await open(t, { env, files: { "a.note": "a\n" } })
  await server.ok("read", { filePath: "a.note" })
  await eventually("its attempt", () => server.place.exists("tried"))
  assert.equal(server.place.exists(".envrc"), false)
})
