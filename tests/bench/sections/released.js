// Everyday calls beside an earlier release, and what a thread adds to the memory of its process.
import assert from "node:assert/strict"
import { setTimeout as sleep } from "node:timers/promises"
import { binary, descendants, eventually, Place, runtime } from "../../support/place.js"
import { KIB, TextFile } from "../inputs.js"
import { edit, read, shell } from "../jobs.js"
import { heading, number, paragraph, spread, table, times } from "../markdown.js"
import { baseline, scaled } from "../options.js"
import { Daemon, shared, stdio } from "../ours.js"
import { baselineRuntime } from "../pins.js"
import { family, memory, quiet } from "../processes.js"
import { interleaved, Samples } from "../samples.js"
import { within } from "../scope.js"
import { judge } from "../targets.js"

const INTERFACES = [stdio, shared]
const BUILDS = [
  { name: "earlier", program: baseline, runtime: baselineRuntime },
  { name: "current", program: binary, runtime },
]
const ROUNDS = scaled(6, 1)
const WARM_UPS = scaled(3, 1)
const CALLS = scaled({ read: 200, edit: 100, shell: 50 }, { read: 20, edit: 10, shell: 5 })
const JOBS = { read, edit, shell: (verbs) => shell(verbs) }
/** Several times the setting after which an idle worker stops. */
const IDLE_MS = 4000

export async function run() {
  heading("Beside the earlier release")
  if (baseline) await compare()
  else paragraph("Calls were not compared, because `NOTIONCODE_BENCH_BASELINE` is not set.")
  await within(processMemory)
}

/** Both builds run at once and take turns call by call, each with a home and project of its own. */
async function measure(scope, contender, builds, samples) {
  const running = []
  for (const { name, program, runtime } of builds) {
    const place = new Place(scope, { env: { OPENCODE_MCP_RUNTIME_DIR: runtime } })
    const file = new TextFile(place, "small.js", 4 * KIB)
    const { child, open } = await contender.start(scope, place, place.root, {}, program)
    const verbs = await open()
    for (let count = 0; count < WARM_UPS; count++) {
      for (const job of Object.values(JOBS)) await job(verbs, file)
    }
    running.push({ name, child, verbs, file })
  }
  await Promise.all(running.map(({ child }) => quiet(child.pid)))
  for (const [verb, job] of Object.entries(JOBS)) {
    const taken = { earlier: [], current: [] }
    for (const { name, verbs, file } of interleaved(running, CALLS[verb]))
      taken[name].push((await job(verbs, file)).ms)
    for (const { name } of running) samples.add(`${contender.name}: ${verb}`, name, taken[name])
  }
}

async function compare() {
  const samples = new Samples()
  for (let round = 0; round < ROUNDS; round++) {
    const builds = round % 2 ? BUILDS.toReversed() : BUILDS
    for (const contender of INTERFACES)
      await within((scope) => measure(scope, contender, builds, samples))
  }

  const calls = INTERFACES.flatMap(({ name }) =>
    Object.keys(JOBS).map((verb) => `${name}: ${verb}`),
  )
  const ratio = (call) => samples.p50(call, "current") / samples.p50(call, "earlier")
  paragraph(
    `Milliseconds, p50 / p99, from ${ROUNDS} fresh processes of each build.`,
    "The builds take turns call by call: a read of 4 KiB, a one-line edit and `echo hi`.",
    "At a ratio below 1, this build is faster.",
  )
  table(
    ["Call", "Earlier release", "This build", "Ratio"],
    calls.map((call) => [
      call,
      ...BUILDS.map(({ name }) => spread(samples, call, name)),
      times(ratio(call)),
    ]),
  )
  const [worst] = calls.toSorted((left, right) => ratio(right) - ratio(left))
  judge("released", `At worst ${times(ratio(worst))} the time (${worst})`, ratio(worst) <= 1)
  const extra = (call) => samples.p50(call, "current") - samples.p50(call, "earlier")
  const most = Math.max(...calls.filter((call) => call.endsWith("shell")).map(extra))
  judge("echo", `At worst ${most > 0 ? "+" : ""}${number(most)} ms`, most <= 1)
}

async function processMemory(scope) {
  const place = new Place(scope)
  const daemon = await Daemon.start(scope, place, {
    OPENCODE_MCP_WORKER_IDLE_SECONDS: "1",
    OPENCODE_MCP_THREAD_IDLE_SECONDS: "1",
    OPENCODE_MCP_MAX_SPARES: "0",
  })
  const { pid } = daemon.child
  const owner = await daemon.claim(place.root)
  const start = (turn) => turn.call("opencode_process_start", { command: "exec sleep 600" })
  const named = (wanted) => descendants(pid).filter(({ name }) => name === wanted)

  // A first thread comes and goes, so that the code which it pages in is not counted.
  const first = await owner.begin()
  const { process_id } = (await start(first)).result
  await first.call("opencode_process_stop", { process_id })
  await first.end()
  await eventually("the first thread to go", async () => !(await daemon.counts()).threads)
  await quiet(pid)
  const before = memory(family(pid)).pss

  const turn = await owner.begin()
  await start(turn)
  await turn.end()
  await sleep(IDLE_MS)
  await quiet(pid)
  const sleepers = named("sleep").map((process) => process.pid)
  assert.equal(sleepers.length, 1, "the process must still run")
  const after = memory(family(pid)).pss
  const own = memory(sleepers).pss
  const added = after - before - own
  const workers = named("bun").length

  paragraph(
    "PSS in MiB of the daemon and all below it, before and after a thread has started `sleep` and",
    "gone idle. What the thread adds is the difference, less the memory of `sleep` itself.",
  )
  table(
    ["Before", "After", "`sleep` itself", "The thread adds", "Workers left"],
    [[before, after, own, added, workers]],
  )
  const figure = `${number(added)} MiB${workers ? ", and its worker did not stop" : ""}`
  judge("process", figure, added <= 10 && !workers)
}
