// Many mixed calls on the daemon, to show that nothing grows with their number.
import { execFileSync } from "node:child_process"
import { Place, random } from "../../support/place.js"
import { todosOf } from "../every-tool.js"
import { commitAll, KIB, TextFile, tree } from "../inputs.js"
import * as jobs from "../jobs.js"
import { heading, number, paragraph, table } from "../markdown.js"
import { quick, scaled } from "../options.js"
import { Daemon } from "../ours.js"
import { descriptors, family, memory, quiet } from "../processes.js"
import { mean } from "../samples.js"
import { judge } from "../targets.js"

const CALLS = scaled(100_000, 1600)
const STAGES = scaled(20, 8)
const PROJECTS = 2
const THREADS_PER_PROJECT = 2
const CALLS_PER_TURN = 50
const ALLOWED_GROWTH = 0.1

/** Each kind of call, as often as its share in twenty. */
const MIX = [
  [8, (tools, { file }) => jobs.read(tools, file)],
  [5, (tools, { file }) => jobs.edit(tools, file)],
  [2, (tools) => jobs.shell(tools)],
  [1, (tools, { file }) => jobs.write(tools, file)],
  [1, (tools, { folder }) => jobs.search(tools, folder)],
  [1, (tools, { folder }) => jobs.glob(tools, folder)],
  [1, async (tools) => jobs.expectIn(await tools.call("todowrite", todosOf(3)), "Step 3")],
  [
    1,
    async (tools) =>
      jobs.expectIn(await tools.attempt("read", { filePath: "absent.js" }), "not found"),
  ],
].flatMap(([share, call]) => Array(share).fill(call))

const GAUGES = {
  "Daemon, PSS MiB": ({ pid }) => memory([pid]).pss,
  "Workers, PSS MiB": ({ workers }) => memory(workers).pss,
  "Daemon's descriptors": ({ pid }) => descriptors([pid]),
  "Workers' descriptors": ({ workers }) => descriptors(workers),
  Processes: ({ pid }) => family(pid).length,
  "State directory, MiB": ({ state }) =>
    Number.parseInt(execFileSync("du", ["-sk", state]), 10) / 1024,
}

export async function run(scope) {
  const home = new Place(scope)
  // A spare would expire part of the way through, and hide growth.
  const daemon = await Daemon.start(scope, home, { OPENCODE_MCP_MAX_SPARES: "0" })
  const { pid } = daemon.child
  const threads = await makeThreads(scope, daemon)
  const readings = []
  for (let stage = 1; stage <= STAGES; stage++) {
    await Promise.all(threads.map((thread) => work(thread, CALLS / STAGES / threads.length)))
    await quiet(pid)
    const workers = family(pid).slice(1)
    readings.push(Object.values(GAUGES).map((gauge) => gauge({ pid, workers, state: home.state })))
    console.error(
      `${number((CALLS / STAGES) * stage)} calls: ${readings.at(-1).map(number).join("; ")}`,
    )
  }
  print(readings)
}

async function makeThreads(scope, daemon) {
  const threads = []
  for (let project = 0; project < PROJECTS; project++) {
    const place = new Place(scope)
    const folder = tree(place, "tree", 200)
    commitAll(place)
    const owner = await daemon.claim(place.root)
    for (let index = 0; index < THREADS_PER_PROJECT; index++) {
      const file = new TextFile(place, `file${index}.js`, 4 * KIB)
      threads.push({ owner, folder, file, id: `thread${index}`, pick: random(threads.length).pick })
    }
  }
  return threads
}

async function work(thread, calls) {
  for (let made = 0; made < calls; made += CALLS_PER_TURN) {
    const turn = await thread.owner.begin(thread.id)
    for (let call = 0; call < CALLS_PER_TURN; call++) await thread.pick(MIX)(turn, thread)
    await turn.end()
    await thread.owner.events()
  }
}

function print(readings) {
  const names = Object.keys(GAUGES)
  const quarter = (index, gauge) =>
    mean(
      readings
        .slice((index * STAGES) / 4, ((index + 1) * STAGES) / 4)
        .map((reading) => reading[gauge]),
    )
  const growth = names.map((_, gauge) => quarter(3, gauge) / quarter(1, gauge) - 1)
  const percent = (share) => `${share < 0 ? "" : "+"}${(share * 100).toFixed(1)}%`
  heading("Soak")
  paragraph(
    `${number(CALLS)} checked calls (40% reads, 30% edits and writes, 10% commands; also searches, to-dos and failures) from`,
    `${PROJECTS * THREADS_PER_PROJECT} threads at once in ${PROJECTS} repositories, in ${number(CALLS / CALLS_PER_TURN)} turns. Of ${STAGES} readings, taken at rest, these are the first, the middle and the last.`,
    `The first quarter fills the bounded tables. Flat means that the last quarter's mean is at most ${ALLOWED_GROWTH * 100}% above the second's.`,
  )
  table(
    ["Calls", ...names],
    [
      ...[1, STAGES / 2, STAGES].map((stage) => [(CALLS / STAGES) * stage, ...readings[stage - 1]]),
      [
        "Growth",
        ...growth.map(
          (share) => `${percent(share)}, ${share <= ALLOWED_GROWTH ? "flat" : "**grows**"}`,
        ),
      ],
    ],
  )
  if (quick) return
  const worst = Math.max(...growth)
  judge(
    "soak",
    `At worst ${percent(worst)} (${names[growth.indexOf(worst)]})`,
    worst <= ALLOWED_GROWTH,
  )
}
