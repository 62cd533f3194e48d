// attach, status, stop, the logs and the systemd unit.
import assert from "node:assert/strict"
import fs from "node:fs"
import { describe, test } from "node:test"
import { binary, eventually, gone, isAlive, Place } from "../support/place.js"
import { Daemon, serve } from "../support/servers.js"
import { attachedTurn, countsReach, longJob, startDaemon, stopDaemonAfter } from "./support.js"

const TOKEN = "a-token-that-must-never-be-shown"

describe("for people", { concurrency: 2 }, () => {
  test("attach starts the daemon, shows requests, and outlives a crash and a stop", async (t) => {
    const place = new Place(t, {
      files: { "a.txt": "alpha\n" },
      env: { OPENCODE_MCP_LOG: "debug" },
    })
    stopDaemonAfter(place)
    const attach = place.start(["attach", place.root], { cwd: place.base })
    const turn = await attachedTurn(place, attach)
    await turn.ok("read", { filePath: "a.txt" })
    const job = await turn.asks("bash", { command: "echo hello" }, "bash")
    await eventually("the request", () =>
      attach.output.stdout.includes(`notioncode approve ${job.permission.id}`),
    )
    assert.match(attach.output.stdout, /\| echo hello/)
    assert.equal((await place.run(["approve", job.permission.id])).code, 0)
    assert.equal((await turn.settled(job)).result.output, "hello\n")

    const log = place.read(`${place.state}/daemon.log`)
    const { env_id, thread_id, turn_id } = turn.scope
    assert.match(
      log,
      new RegExp(`env=${env_id} thread=${thread_id} turn=${turn_id}.*job completed`),
    )
    assert.equal(fs.statSync(`${place.state}/daemon.log`).mode & 0o777, 0o600)
    const shown =
      log +
      attach.output.stdout +
      attach.output.stderr +
      (await place.run(["status", "--json"])).stdout
    for (const name of ["mcp-token", "control-token"]) assert.ok(!shown.includes(place.token(name)))

    process.kill(Daemon.find(place).pid, "SIGKILL")
    const again = await attachedTurn(place, attach, 2)
    assert.deepEqual({ ...again.scope, turn_id }, turn.scope)
    await again.ok("read", { filePath: "a.txt" })

    const { pid } = Daemon.find(place)
    assert.match((await place.run(["stop"])).stderr, /still serves.*--force/)
    assert.equal((await place.run(["stop", "--force"])).code, 0)
    await gone(pid)
    assert.match((await place.run(["stop"])).stdout, /No daemon is running/)
    const restarted = await startDaemon(t, { place })
    await (await attachedTurn(place, attach, 3)).ok("read", { filePath: "a.txt" })
    attach.kill("SIGINT")
    assert.equal((await attach.ended).code, 0)
    await countsReach(restarted, { owners: 0, workers: 0 })
  })

  test("attach takes the answer on its terminal", async (t) => {
    const { place } = await startDaemon(t)
    const terminal = place.start(["-qec", `exec '${binary}' attach`, "/dev/null"], {
      program: "script",
    })
    const turn = await attachedTurn(place, terminal)
    const job = await turn.asks("write", { filePath: "a.txt", content: "hello\n" }, "edit")
    await eventually("the question", () => terminal.output.stdout.includes("Allow once?"))
    terminal.stdin.write("y\n")
    await turn.settled(job)
    assert.equal(place.read("a.txt"), "hello\n")
    terminal.stdin.write("\x03")
    assert.equal((await terminal.ended).code, 0)
  })

  test("a full log file makes way for a new one", async (t) => {
    const place = new Place(t)
    place.write(`${place.state}/daemon.log`, "old line\n".repeat(500_000))
    place.write(`${place.state}/daemon.log.1`, "older line\n")
    await startDaemon(t, { place, args: ["--log-to-file"] })
    await eventually("a new file", () =>
      /^\S+ +INFO serving/.test(place.read(`${place.state}/daemon.log`)),
    )
    const logs = fs.readdirSync(place.state).filter((name) => name.startsWith("daemon.log"))
    assert.deepEqual(logs.sort(), ["daemon.log", "daemon.log.1"])
  })

  test("status shows projects, owners, threads, jobs, processes and memory", async (t) => {
    const place = new Place(t)
    const none = await place.run(["status", "--json"])
    assert.deepEqual([none.code, JSON.parse(none.stdout).running], [1, false])
    const daemon = await startDaemon(t, { place })
    const owner = await daemon.claim()
    const turn = await daemon.begin(owner)
    const { process_id } = (await turn.ok("opencode_process_start", { command: "sleep 601" }))
      .result
    const job = await longJob(turn, place, "long")

    const { projects, memory } = JSON.parse((await place.run(["status", "--json"])).stdout)
    const [{ root, owners, threads }] = projects
    assert.deepEqual([root, owners], [place.root, [{ owner_id: owner.owner_id }]])
    assert.deepEqual(
      [threads[0].jobs[0].tool, threads[0].processes[0].process_id],
      ["bash", process_id],
    )
    assert.ok(
      memory.server > 0 &&
        threads[0].memory > 0 &&
        memory.total >= memory.server + threads[0].memory,
    )

    const suspended = await serve(t, { place })
    process.kill(suspended.pid, "SIGSTOP")
    const { stdout, stderr } = await place
      .run(["status"])
      .finally(() => process.kill(suspended.pid, "SIGCONT"))
    for (const part of [
      root,
      owner.owner_id,
      turn.scope.thread_id,
      "bash running",
      `${process_id} sleep 601`,
      "MiB",
    ]) {
      assert.ok(stdout.includes(part), `${part} is not in ${stdout}`)
    }
    assert.match(stderr, new RegExp(`pid ${suspended.pid}: it does not answer`))
    assert.equal((await place.run(["stop", "--force"])).code, 0)
    assert.deepEqual([isAlive(job.pid), (await daemon.child.ended).code], [false, 0])
  })

  test("service install writes a unit that systemd accepts, with no secret", async (t) => {
    const place = new Place(t)
    const env = {
      OPENCODE_MCP_TOKEN: TOKEN,
      NOTION_TOKEN_V2: TOKEN,
      OPENCODE_MCP_PERMISSIONS: '{"bash":{"echo 5% $X":"allow"}}',
    }
    const installed = await place.run(["service", "install", "--port", "9000"], { env })
    assert.equal(installed.code, 0, installed.stderr)
    const file = `${place.home}/.config/systemd/user/notioncode.service`
    const unit = place.read(file)
    for (const line of [
      "Type=notify",
      "daemon --idle-exit never",
      "Restart=on-failure",
      "PORT=9000",
      '\\"echo 5%% $X',
    ]) {
      assert.ok(unit.includes(line), `${line} is not in ${unit}`)
    }
    assert.ok(!(unit + installed.stdout).includes(TOKEN))
    const options = { program: "systemd-analyze", env: { XDG_RUNTIME_DIR: place.folder("run") } }
    const verified = await place.run(["--user", "verify", file], options)
    assert.deepEqual(
      [verified.code, verified.stderr.match(/.*notioncode\.service.*/g)],
      [0, null],
      verified.stderr,
    )

    assert.equal((await place.run(["service", "uninstall"])).code, 0)
    assert.equal(place.exists(file), false)
    place.write(file, "[Service]\n")
    assert.match((await place.run(["service", "install"])).stderr, /left alone/)
    assert.equal(place.read(file), "[Service]\n")
  })

  test("the daemon tells a notify socket once it serves", async (t) => {
    const place = new Place(t)
    const socket = `${place.base}/notify`
    const script = `import os, socket, sys
listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
listener.bind(sys.argv[1])
print(listener.recv(4096).decode().strip(), os.path.exists(sys.argv[2]))`
    const systemd = place.start(["-c", script, socket, `${place.state}/daemon.json`], {
      program: "python3",
    })
    await eventually("the socket", () => place.exists(socket))
    const daemon = await startDaemon(t, { place, env: { NOTIFY_SOCKET: socket } })
    assert.equal((await systemd.ended).stdout, "READY=1 True\n")
    assert.equal(
      await (await daemon.begin(await daemon.claim())).sh("echo [$NOTIFY_SOCKET]"),
      "[]\n",
    )
  })
})
