// What the tests of the daemon, its processes and its history share.
import assert from "node:assert/strict"
import { descendants, eventually, gone, isAlive } from "../support/place.js"
import { Caller, Daemon, workerBelow } from "../support/servers.js"

/** With a lease that outlasts any test, since these owners do not poll. */
export function startDaemon(test, options = {}) {
  return Daemon.start(test, {
    ...options,
    env: { OPENCODE_MCP_LEASE_SECONDS: "3600", ...options.env },
  })
}

/**
 * Starts a command that runs until it is killed, with a detached child. Each start adds a line to
 * `<name>.runs`.
 */
export async function longJob(turn, place, name) {
  const command = `echo run >> ${name}.runs; setsid sleep 600 & echo $! > ${name}.pid; sleep 600`
  const reply = turn
    .call("bash", { command })
    .catch((error) => ({ isError: true, text: error.message }))
  return { reply, pid: await place.pid(`${name}.pid`) }
}

export function counts(daemon) {
  return daemon.must("status").then((status) => status.counts)
}

export function countsReach(daemon, wanted) {
  return eventually(`the counts ${JSON.stringify(wanted)}`, async () => {
    const now = await counts(daemon)
    return Object.entries(wanted).every(([name, count]) => now[name] === count)
  })
}

export async function workerOf(daemon, turn) {
  return workerBelow(await eventually("a launcher", async () => (await daemon.thread(turn)).pid))
}

/** The process ids of a thread's launchers, and of everything below them. */
export async function treeOf(daemon, turn) {
  const { pids } = await daemon.thread(turn)
  return pids.flatMap((pid) => [pid, ...descendants(pid).map((process) => process.pid)])
}

export async function refused(daemon, op, fields, code, words) {
  const answer = await daemon.control(op, fields)
  assert.equal(answer.code, code, answer.error)
  assert.match(answer.error, words)
}

/**
 * Reads a process until its output so far matches. Returns the last reply, with all that output.
 */
export async function readUntil(turn, process_id, pattern, first = { output: "" }) {
  let last = first
  await eventually(`output that matches ${pattern}`, async () => {
    if (pattern.test(last.output)) return true
    const next = await turn.call("opencode_process_io", { process_id, wait_seconds: 5 })
    assert.equal(next.isError, false, next.text)
    last = { ...next, output: last.output + next.output }
  })
  return last
}

/** Stops whichever daemon an `attach` has started here, after the test. */
export function stopDaemonAfter(place) {
  place.defer(async () => {
    const pid = Daemon.find(place)?.pid
    if (!pid || !isAlive(pid)) return
    process.kill(pid)
    await gone(pid)
  })
}

/** The `number`th scope that an `attach` has printed. */
export async function printedScope(child, number = 1) {
  const found = await eventually(
    `scope ${number}`,
    () => {
      assert.equal(child.exitCode, null, child.output.stderr)
      return [
        ...child.output.stdout.matchAll(/env_id: (\S+)\s+thread_id: (\S+)\s+turn_id: (\S+)\s/g),
      ][number - 1]
    },
    90,
  )
  return { env_id: found[1], thread_id: found[2], turn_id: found[3] }
}

export async function attachedTurn(place, child, number) {
  const scope = await printedScope(child, number)
  return new Caller(await Daemon.find(place).client(), scope)
}

/** Runs `work` while another program holds the database's write lock. */
export async function whileDatabaseIsBusy(place, work) {
  const script = `import sqlite3, sys
database = sqlite3.connect(sys.argv[1], timeout=30, isolation_level=None)
database.execute("BEGIN IMMEDIATE")
print("held", flush=True)
sys.stdin.read()`
  const holder = place.start(["-c", script, `${place.state}/state.db`], { program: "python3" })
  await eventually("the lock", () => holder.output.stdout)
  try {
    return await work()
  } finally {
    holder.stdin.end()
    await holder.ended
  }
}
