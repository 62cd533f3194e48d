// The memory of a worker, and of the daemon with many threads.
import assert from "node:assert/strict"
import { setTimeout as sleep } from "node:timers/promises"
import { descendants, eventually, Place } from "../../support/place.js"
import { KIB, TextFile, tree } from "../inputs.js"
import { everyday } from "../jobs.js"
import { number, paragraph, table } from "../markdown.js"
import { quick, scaled } from "../options.js"
import { Daemon } from "../ours.js"
import { family, memory, quiet } from "../processes.js"
import { within } from "../scope.js"
import { judge } from "../targets.js"

const SEVERAL = 4
const WORKLOAD_ROUNDS = scaled(50, 3)
const THREADS = scaled(32, 4)
const THREADS_PER_PROJECT = 4
const BUSY_ROUNDS = scaled(10, 3)

/** Claims a new project. `thread()` opens a turn there, which has `work(rounds)`. */
async function project(scope, daemon) {
  const place = new Place(scope)
  const folder = tree(place, "tree", 200)
  const owner = await daemon.claim(place.root)
  async function thread() {
    const turn = await owner.begin()
    const file = new TextFile(place, `${turn.ids.thread_id.slice(0, 8)}.js`, 4 * KIB)
    async function work(rounds) {
      for (let round = 0; round < rounds; round++) await everyday(turn, file, folder)
      await owner.events()
    }
    return Object.assign(turn, { work })
  }
  return { thread }
}

/**
 * The mean of `count` workers, at ready and after work. The limit on threads leaves no room for a
 * further spare.
 */
async function workers(scope, count) {
  const limits = { OPENCODE_MCP_MAX_THREADS: `${count}`, OPENCODE_MCP_MAX_SPARES: `${count}` }
  const daemon = await Daemon.start(scope, new Place(scope), limits)
  const { pid } = daemon.child
  function look() {
    const below = descendants(pid)
    assert.equal(below.filter(({ name }) => name === "bun").length, count, "the number of workers")
    const { dirty, clean, pss } = memory(below.map((process) => process.pid))
    return {
      dirty: dirty / count,
      clean: clean / count,
      total: (dirty + clean) / count,
      pss: pss / count,
    }
  }
  const projects = []
  while (projects.length < count) projects.push(await project(scope, daemon))
  await quiet(pid)
  const ready = look()
  await Promise.all(projects.map(async ({ thread }) => (await thread()).work(WORKLOAD_ROUNDS)))
  await sleep(1000)
  return { ready, worked: look() }
}

export async function workerMemory() {
  const [one, several] = [
    await within((scope) => workers(scope, 1)),
    await within((scope) => workers(scope, SEVERAL)),
  ]
  paragraph(
    "MiB for each worker, from `smaps_rollup`: Bun and the launcher processes above it. Private memory is `Private_Dirty`",
    "plus `Private_Clean`. A lone worker's `Private_Clean` holds the pages of Bun and the runtime, which further workers",
    `share. The target is judged on both. "Ready" is a spare that has gone quiet and has had no call. The workload is`,
    `${WORKLOAD_ROUNDS} each of read, edit, grep and bash.`,
  )
  const moments = { ready: "at ready", worked: "a second after the workload" }
  const rows = Object.entries({ "One worker": one, [`Each of ${SEVERAL}`]: several }).flatMap(
    ([who, figures]) =>
      Object.entries(moments).map(([moment, when]) => [
        `${who}, ${when}`,
        ...Object.values(figures[moment]),
      ]),
  )
  table(["Worker", "`Private_Dirty`", "`Private_Clean`", "Private", "PSS"], rows)
  for (const [moment, most] of Object.entries({ ready: 60, worked: 100 })) {
    const [each, alone] = [several[moment].total, one[moment].total]
    const figures = `${number(each)} MiB for each of ${SEVERAL}; ${number(alone)} MiB alone`
    judge(moment, figures, Math.max(each, alone) <= most)
  }
}

export async function daemonMemory(scope) {
  const daemon = await Daemon.start(
    scope,
    new Place(scope),
    quick ? { OPENCODE_MCP_WORKER_IDLE_SECONDS: "3" } : {},
  )
  const { pid } = daemon.child
  async function look() {
    const { workers, spares } = await daemon.counts()
    return { workers, spares, own: memory([pid]).pss, total: memory(family(pid)).pss }
  }
  await quiet(pid)
  const alone = await look()

  const threads = []
  while (threads.length < THREADS) {
    const { thread } = await project(scope, daemon)
    const started = await Promise.all(Array.from({ length: THREADS_PER_PROJECT }, thread))
    await Promise.all(started.map((turn) => turn.work(1)))
    threads.push(...started)
  }
  let busy = await look()
  const working = Promise.all(threads.map((turn) => turn.work(BUSY_ROUNDS)))
  for (let isDone = false; !isDone;) {
    isDone = await Promise.race([working, sleep(1000)])
    const now = await look()
    if (now.total > busy.total) busy = now
  }

  for (const turn of threads) await turn.end()
  await eventually(
    "the idle workers to stop",
    () => sleep(250).then(async () => !(await daemon.counts()).workers),
    120,
  )
  await quiet(pid)
  const idle = await look()
  assert.equal((await daemon.counts()).threads, THREADS, "the idle threads must still be known")

  paragraph(
    `PSS in MiB. The threads are in ${THREADS / THREADS_PER_PROJECT} projects. Busy is the most seen, each second, while all of them read, edit, grep`,
    "and run commands. Idle is once `OPENCODE_MCP_WORKER_IDLE_SECONDS` have passed since their turns ended.",
  )
  const states = {
    Alone: alone,
    [`${THREADS} busy threads`]: busy,
    [`${THREADS} idle threads`]: idle,
  }
  table(
    ["Daemon", "Workers", "Spares", "Its own", "In all"],
    Object.entries(states).map(([state, figures]) => [state, ...Object.values(figures)]),
  )
  const judgeTotal = (target, { total }, most) =>
    judge(target, `${number(total)} MiB`, total <= most)
  judgeTotal("alone", alone, 20)
  if (quick) return
  judgeTotal("busy", busy, 2.5 * 1024)
  judgeTotal("idle", idle, 200)
}
