// Each limit's refusal, idle workers and spares, and the event queue.
import assert from "node:assert/strict"
import { describe, test } from "node:test"
import { descendants, eventually, gone, isAlive } from "../support/place.js"
import { workerBelow } from "../support/servers.js"
import { PNG } from "../support/web.js"
import {
  counts,
  countsReach,
  longJob,
  readUntil,
  refused,
  startDaemon,
  workerOf,
} from "./support.js"

const settings = (values) =>
  Object.fromEntries(Object.entries(values).map(([name, n]) => [`OPENCODE_MCP_${name}`, `${n}`]))

/**
 * Waits until a thread that goes idle now has been reclaimed, as any that went idle earlier would
 * have been.
 */
async function outlast(daemon, owner, isReclaimed) {
  const clock = await daemon.begin(owner)
  await clock.ok("glob", { pattern: "no" })
  await clock.end()
  await eventually("a later thread to be reclaimed", async () =>
    isReclaimed(await daemon.thread(clock)),
  )
}

describe("limits", { concurrency: 2 }, () => {
  test("each limit refuses by name, and lifts when room is made", async (t) => {
    const limits = {
      MAX_OWNERS: 3,
      MAX_ENVIRONMENTS: 2,
      MAX_THREADS: 2,
      MAX_CONCURRENT: 2,
      MAX_RUNNING_JOBS: 3,
    }
    const daemon = await startDaemon(t, {
      env: settings({ ...limits, REQUEST_BYTES: 8192, MAX_JOBS: 8 }),
    })
    const { place } = daemon
    const [owner, second] = [await daemon.claim(), await daemon.claim({ env_id: "second" })]
    const extra = { owner_id: "extra", env_id: "third", root: place.root }
    await refused(daemon, "claim", extra, 429, /2 environments.*OPENCODE_MCP_MAX_ENVIRONMENTS/)
    await daemon.claim()
    await refused(
      daemon,
      "claim",
      { ...extra, env_id: "second" },
      429,
      /3 owners.*OPENCODE_MCP_MAX_OWNERS/,
    )
    await daemon.must("release", second)
    await daemon.must("claim", extra)
    await refused(daemon, "status", { padding: "x".repeat(9000) }, 413, /limit of 8192 bytes/)

    const [one, two] = [await daemon.begin(owner), await daemon.begin(owner)]
    await refused(
      daemon,
      "begin",
      { ...owner, thread_id: "t", turn_id: "u" },
      429,
      /OPENCODE_MCP_MAX_THREADS/,
    )
    const { process_id } = (
      await one.ok("opencode_process_start", { command: "echo hello; sleep 600" })
    ).result
    await Promise.all([
      longJob(one, place, "a"),
      longJob(one, place, "b"),
      longJob(two, place, "c"),
    ])
    await Promise.all([
      one.fails("bash", { command: "touch no" }, /2 running jobs \(OPENCODE_MCP_MAX_CONCURRENT/),
      two.fails("bash", { command: "touch no" }, /3 running jobs \(OPENCODE_MCP_MAX_RUNNING_JOBS/),
    ])
    // A process can be read and stopped at both limits.
    await readUntil(one, process_id, /hello/)
    assert.equal((await one.call("opencode_process_stop", { process_id })).running, false)

    await one.end()
    const three = await daemon.begin(owner)
    const oldest = await three.ok("glob", { pattern: "no" })
    for (let count = 0; count < 8; count++) await three.ok("glob", { pattern: "no" })
    await three.fails("opencode_job_result", { job_id: oldest.job_id }, /too old/)
    const { workers, spares } = await counts(daemon)
    assert.deepEqual([workers, spares, place.exists("no")], [2, 0, false])
  })

  test("requests that nobody answers do not keep other threads from working", async (t) => {
    const daemon = await startDaemon(t, { env: settings({ MAX_RUNNING_JOBS: 1 }) })
    const owner = await daemon.claim({ permissions: {} })
    const [asking, other] = [await daemon.begin(owner), await daemon.begin(owner)]
    const job = await asking.asks("bash", { command: "echo ran" }, "bash")
    await other.ok("glob", { pattern: "*" })
    assert.equal((await asking.reply(job)).text, "ran\n")
  })

  test("a parked worker's thread keeps its state and its place, and an idle thread is forgotten", async (t) => {
    const env = settings({ WORKER_IDLE_SECONDS: 1, THREAD_IDLE_SECONDS: 2, MAX_THREADS: 1 })
    const daemon = await startDaemon(t, { env, files: { "a.txt": "old\n" } })
    const owner = await daemon.claim()
    const turn = await daemon.begin(owner)
    const todos = [{ content: "go on", status: "pending", priority: "high" }]
    await turn.ok("todowrite", { todos })
    await turn.ok("read", { filePath: "a.txt" })
    const long = await turn.ok("bash", { command: "echo kept > $TMPDIR/note; seq 100000" })
    await countsReach(daemon, { workers: 0 })
    await refused(
      daemon,
      "begin",
      { ...owner, thread_id: "t", turn_id: "u" },
      429,
      /active threads/,
    )

    daemon.place.write("a.txt", "theirs\n")
    await turn.fails("write", { filePath: "a.txt", content: "mine\n" }, /stale/)
    assert.match(
      (await turn.ok("read", { filePath: long.result.metadata.outputPath, limit: 2 })).text,
      /2: 2/,
    )
    assert.equal((await turn.ok("bash", { command: "cat $TMPDIR/note" })).text, "kept\n")
    assert.deepEqual((await turn.ok("todowrite", { todos })).result.metadata.todos, todos)

    await turn.end()
    await countsReach(daemon, { threads: 0 })
    await turn.fails("opencode_job_list", {}, /No turn has/)
    await refused(daemon, "begin", { ...owner, ...turn.scope }, 409, /has been used/)
  })

  test("a process keeps its thread from being forgotten", async (t) => {
    const daemon = await startDaemon(t, {
      env: settings({ WORKER_IDLE_SECONDS: 1, THREAD_IDLE_SECONDS: 1 }),
    })
    const owner = await daemon.claim()
    const turn = await daemon.begin(owner)
    await turn.ok("opencode_process_start", { command: "sleep 600" })
    await turn.end()
    await outlast(daemon, owner, (thread) => !thread)
    assert.equal((await daemon.thread(turn)).processes.length, 1)
  })

  test("the last output of a process is kept, with no worker, until it is read", async (t) => {
    const daemon = await startDaemon(t, { env: settings({ WORKER_IDLE_SECONDS: 1 }) })
    const owner = await daemon.claim()
    const turn = await daemon.begin(owner)
    const { process_id } = (
      await turn.ok("opencode_process_start", { command: "echo last words; exit 3" })
    ).result
    await countsReach(daemon, { processes: 0 })
    await countsReach(daemon, { workers: 0 })
    const last = await turn.call("opencode_process_io", { process_id })
    assert.deepEqual([last.output, last.running, last.exit], ["last words\n", false, 3])
    assert.equal((await counts(daemon)).workers, 0)
  })

  test("spares stay within their cap, serve only their own claim, and are not restarted", async (t) => {
    const daemon = await startDaemon(t, {
      env: settings({ MAX_SPARES: 1, THREAD_IDLE_SECONDS: 1 }),
    })
    const buns = () => descendants(daemon.pid).filter(({ name }) => name === "bun")
    const strict = await daemon.claim({ permissions: { bash: "deny" } })
    await daemon.claim()
    await eventually("one spare", () => buns().length === 1)
    assert.equal((await counts(daemon)).spares, 1)
    await (await daemon.begin(strict)).fails("bash", { command: "true" }, /denied/)
    await daemon.must("release", strict)

    const owner = await daemon.claim()
    assert.equal((await counts(daemon)).spares, 1)
    const clock = await daemon.begin(owner)
    await clock.ok("glob", { pattern: "no" })
    await countsReach(daemon, { spares: 1 })
    await eventually("the next spare", () => buns().length === 2)
    for (const { pid } of buns()) process.kill(pid, "SIGKILL")
    await countsReach(daemon, { spares: 0 })
    // A thread is forgotten by a later round of the housekeeping that dropped the spare.
    await clock.end()
    await countsReach(daemon, { threads: 0 })
    await eventually("no process to be left", () => descendants(daemon.pid).length === 0)
    assert.equal((await counts(daemon)).spares, 0)
    assert.equal(
      (await (await daemon.begin(owner)).ok("bash", { command: "echo hello" })).text,
      "hello\n",
    )
    await workerBelow(daemon.pid)
  })

  test("new terms hold from the next turn, and a process runs on", async (t) => {
    const daemon = await startDaemon(t)
    const owner = await daemon.claim()
    const first = await daemon.begin(owner)
    await first.ok("opencode_process_start", { command: "echo $$ > pid; exec sleep 600" })
    const worker = await workerOf(daemon, first)
    await daemon.claim({ ...owner, permissions: { bash: "deny" } })
    await first.sh("true")
    await first.end()
    await (await daemon.begin(owner, first.scope.thread_id)).fails(
      "bash",
      { command: "true" },
      /denied/,
    )
    await gone(worker)
    assert.ok(isAlive(await daemon.place.pid("pid")))
  })

  test("events", async (t) => {
    const env = settings({ MAX_EVENTS: 16, MAX_EVENT_BYTES: 65536 })
    const daemon = await startDaemon(t, { env, files: { "a.txt": "alpha\n" } })
    const open = async (permissions) => {
      const owner = await daemon.claim({ permissions })
      const poll = (cursor, wait_seconds) =>
        daemon.must("events", { ...owner, cursor, wait_seconds })
      return { owner, poll, turn: await daemon.begin(owner) }
    }
    const kinds = ({ events }) => events.map(({ event }) => `${event.type} ${event.job.status}`)

    await t.test(
      "a long poll ends at the first event, and superseded progress is no gap",
      async () => {
        const { turn, poll } = await open()
        const held = poll(0, 50)
        const command = "for n in 1 2 3; do echo $n; until [ -e seen$n ]; do sleep 0.02; done; done"
        const finished = turn.sh(command)
        for (const step of [1, 2, 3]) {
          await eventually(`the progress of step ${step}`, async () =>
            (await poll(0)).events.at(-1)?.event.job.progress?.output.endsWith(`${step}\n`),
          )
          daemon.place.write(`seen${step}`, "")
        }
        await finished
        const { event } = (await held).events[0]
        assert.deepEqual([event.type, event.input, event.scope], ["start", { command }, turn.scope])
        const all = await poll(0)
        assert.deepEqual([kinds(all), all.gap], [["start running", "update completed"], false])
        assert.ok(all.cursor > 2)
        assert.deepEqual((await poll(all.cursor)).events, [])
      },
    )

    await t.test("a stalled reader slows nobody, and learns of its gap once", async () => {
      const { turn, poll } = await open()
      for (let count = 0; count < 12; count++) await turn.ok("read", { filePath: "a.txt" })
      const late = await poll(0)
      assert.deepEqual([late.gap, late.events.length, late.cursor], [true, 16, 24])
      assert.equal((await poll(late.cursor)).gap, false)
    })

    await t.test("a cursor from an earlier claim is a gap, and hides nothing", async () => {
      const { turn, poll } = await open()
      await turn.ok("read", { filePath: "a.txt" })
      const batch = await poll(1)
      assert.deepEqual([batch.gap, batch.events.length], [true, 2])
    })

    await t.test("a huge diff or an image pushes no other event out", async () => {
      const { turn, poll } = await open({ edit: "ask" })
      daemon.place.write("large.png", Buffer.concat([PNG, Buffer.alloc(200_000)]))
      assert.equal((await turn.ok("read", { filePath: "large.png" })).content[1].type, "image")
      await turn.asks("write", { filePath: "b.txt", content: "a line\n".repeat(5000) }, "edit")
      const batch = await poll(0)
      assert.deepEqual([batch.gap, batch.events.length], [false, 4])
      assert.equal(batch.events[3].event.job.permission.metadata.clipped, true)
      assert.equal(
        (await daemon.must("approvals")).requests[0].metadata.diff.match(/^\+a line$/gm).length,
        5000,
      )
    })
  })
})
