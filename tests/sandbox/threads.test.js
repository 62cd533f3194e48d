// A thread's commands share one sandbox, which is made anew when what it was granted changes.
import assert from "node:assert/strict"
import fs from "node:fs"
import { test } from "node:test"
import { readUntil } from "../daemon/support.js"
import { ALLOW_ALL, descendants, eventually, gone, isAlive } from "../support/place.js"
import { serve } from "../support/servers.js"
import { git, ordinaryUser, withoutNamespaces } from "./levels.js"

const env = { ...ALLOW_ALL, PATH: `/usr/bin:${process.env.PATH}` }
const WAYS = {
  "as an ordinary user": ordinaryUser,
  "without namespaces": (_, options) => ({ ...options, launch: withoutNamespaces }),
}
const start = async (server, command, options) =>
  (await server.ok("opencode_process_start", { command, ...options })).result.process_id
const hasBun = (server) => descendants(server.pid).some(({ name }) => name === "bun")

async function startSite(server, options) {
  const process_id = await start(server, "exec python3 -u -m http.server 0 -b 127.0.0.1", options)
  const { output } = await readUntil(server, process_id, /port \d+ /)
  return { process_id, port: /port (\d+)/.exec(output)[1] }
}

for (const [way, prepare] of Object.entries(WAYS)) {
  const open = (t, settings) => prepare(t, { env: { ...env, ...settings } })

  test(`${way}: commands see and signal each other, with and without a worker`, async (t) => {
    const server = await serve(t, open(t, { OPENCODE_MCP_WORKER_IDLE_SECONDS: "1" }))
    for (const tty of [false, true]) {
      const { process_id, port } = await startSite(server, { tty })
      await eventually("the worker to stop", () => !hasBun(server))
      assert.equal((await fetch(`http://127.0.0.1:${port}/`)).status, 200)
      await readUntil(server, process_id, /GET \/ /)
      assert.equal(hasBun(server), false)

      const pid = Number(await server.sh(`lsof -ti :${port}`))
      assert.match(fs.readFileSync(`/proc/${pid}/cmdline`, "utf8"), /http\.server/)
      await server.sh(`kill ${pid}`)
      await gone(pid)
      assert.equal((await server.call("opencode_process_stop", { process_id })).signal, "SIGTERM")
    }
  })

  test(`${way}: any number of processes in a row can open their own terminal`, async (t) => {
    const server = await serve(t, open(t))
    for (let count = 0; count < 18; count++) {
      const process_id = await start(server, 'echo one > "$(tty)"; echo two > /dev/stderr', {
        tty: true,
      })
      assert.equal((await readUntil(server, process_id, /two|denied/)).output, "one\ntwo\n")
    }
  })
}

test("a process outlives its worker's death, and keeps its output and input", async (t) => {
  const server = await serve(t, { env: { ...env, OPENCODE_MCP_LOG: "error" } })
  const process_id = await start(server, "echo before; cat")
  const worker = await server.workerPid()
  process.kill(worker, "SIGKILL")
  await gone(worker)
  await readUntil(server, process_id, /before/)
  await eventually("the worker's sandbox to go", () => {
    return descendants(server.pid).filter(({ name }) => name === "nc-launcher").length === 1
  })
  const typed = await server.call("opencode_process_io", { process_id, input: "after\n" })
  assert.match(typed.text, /fresh worker/)
  await readUntil(server, process_id, /after/, typed)
})

test("a grant in config.toml holds from the next call, and processes run on", async (t) => {
  const server = await serve(t, { env })
  const { place } = server
  const notes = place.write("../outside/notes.txt", "a canary\n")
  const process_id = await start(server, "echo $$ > pid; cat")
  const refused = async () => {
    await server.fails("read", { filePath: notes }, /outside the project/)
    assert.match((await server.ok("bash", { command: `cat "$(echo ${notes})"` })).text, /denied/)
  }
  await refused()

  const config = `${place.config}/config.toml`
  place.write(config, `\uFEFFallow_write = ["${place.path("../outside")}"]\r\n`)
  assert.match((await server.ok("read", { filePath: notes })).text, /a canary/)
  await server.ok("edit", { filePath: notes, oldString: "a canary", newString: "one" })
  assert.equal(await server.sh(`echo two >> ${notes}; cat ${notes}`), "one\ntwo\n")

  place.write(config, "allow_write = [")
  await server.fails("bash", { command: "true" }, /config\.toml line 1 is not valid TOML/)
  fs.rmSync(config)
  await refused()
  assert.ok(isAlive(await place.pid("pid")))
  const typed = await server.call("opencode_process_io", { process_id, input: "still\n" })
  await readUntil(server, process_id, /still/, typed)
})

test("a granted folder that a command turns into a link grants nothing new", async (t) => {
  const server = await serve(t, { env })
  const { place } = server
  const canary = place.write("../elsewhere/canary", "a canary\n")
  const inner = place.folder("project/inner")
  place.write(`${place.config}/config.toml`, `allow_read = ["${inner}"]`)
  await eventually("the file to settle", () => {
    return Date.now() - fs.statSync(`${place.config}/config.toml`).ctimeMs > 100
  })
  await server.sh(`rmdir inner && ln -s "$(echo ${place.path("../elsewhere")})" inner`)
  assert.match((await server.ok("bash", { command: `cat "$(echo ${canary})"` })).text, /denied/)
})

test("a project that is removed and cloned again works with no restart", async (t) => {
  const server = await serve(t, { env, files: { "a.txt": "first\n" } })
  const { place } = server
  place.write("../origin/a.txt", "second\n")
  for (const step of [
    ["init", "-q"],
    ["add", "."],
    ["commit", "-qm", "One"],
  ]) {
    git(place.path("../origin"), ...step)
  }
  assert.equal(await server.sh("cat a.txt"), "first\n")
  for (const remove of [
    () => fs.rmSync(place.root, { recursive: true }),
    () => fs.renameSync(place.root, place.path("../moved")),
  ]) {
    remove()
    await server.fails("read", { filePath: "a.txt" }, /project's folder .* is gone/)
    git(place.base, "clone", "-q", "origin", place.root)
    assert.match((await server.ok("read", { filePath: "a.txt" })).text, /second/)
    await server.ok("edit", { filePath: "a.txt", oldString: "second", newString: "third" })
    assert.equal(await server.sh("git status --short; cat a.txt"), " M a.txt\nthird\n")
  }
})

test("what a killed runner leaves behind is ended, and other processes are not", async (t) => {
  const server = await serve(t, { env })
  await start(server, "echo $$ > bystander; exec sleep 600")
  const command = "setsid sleep 600 & echo $! > orphan; kill -KILL $PPID; wait"
  assert.match((await server.ok("bash", { command })).text, /killed by SIGKILL/)
  await gone(await server.place.pid("orphan"))
  assert.ok(isAlive(await server.place.pid("bystander")))
})
