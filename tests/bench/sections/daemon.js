// The shared daemon: new threads, /control, a flooding neighbour and the text of replies. Its
// memory has its own file.
import assert from "node:assert/strict"
import { eventually, Place } from "../../support/place.js"
import { everyTool } from "../every-tool.js"
import { KIB, TextFile, tree } from "../inputs.js"
import * as jobs from "../jobs.js"
import { heading, number, paragraph, spread, table, times } from "../markdown.js"
import { scaled } from "../options.js"
import { Daemon, stdio } from "../ours.js"
import { quiet } from "../processes.js"
import { interleaved, repeat, Samples, timed } from "../samples.js"
import { within } from "../scope.js"
import { judge } from "../targets.js"
import { daemonMemory, workerMemory } from "./daemon-memory.js"

const NO_SPARES = { OPENCODE_MCP_MAX_SPARES: "0" }

export async function run() {
  heading("The shared daemon")
  for (const part of [newThreads, control, besideFlood, replyText, workerMemory, daemonMemory])
    await within(part)
}

/** A daemon with a claim on a project of one file. */
async function claimed(scope, env) {
  const place = new Place(scope)
  const file = new TextFile(place, "file.js", 4 * KIB)
  const daemon = await Daemon.start(scope, place, env)
  return { place, file, daemon, owner: await daemon.claim(place.root) }
}

async function newThreads(scope) {
  const [withSpare, without] = [await claimed(scope), await claimed(scope, NO_SPARES)]
  const calls = {
    read: (tools, { file }) => jobs.read(tools, file),
    edit: (tools, { file }) => jobs.edit(tools, file),
    search: (tools, { folder }) => jobs.search(tools, folder),
    shell: (tools) => jobs.shell(tools),
  }
  for (const side of [withSpare, without]) side.folder = tree(side.place, "tree", 100)
  async function begin(side, call) {
    let turn
    const { ms } = await timed(async () => {
      turn = await side.owner.begin()
      await call(turn, side)
    })
    await turn.end()
    return ms
  }
  const coldStart = (call) =>
    within(async (scope) => {
      const { place } = without
      return (
        await timed(async () => call((await stdio.start(scope, place, place.root)).open(), without))
      ).ms
    })
  const ways = Object.entries({
    "`begin`, with a spare": (call) => begin(withSpare, call),
    "`begin`, with no spare": (call) => begin(without, call),
    "Cold start: spawn `serve`": coldStart,
  })
  const samples = new Samples()
  for (const [name, way] of interleaved(ways, scaled(5, 1))) {
    for (const [verb, call] of Object.entries(calls)) {
      await eventually("a spare", async () => (await withSpare.daemon.counts()).spares)
      await quiet(withSpare.daemon.child.pid)
      samples.add(name, verb, await way(call))
    }
  }
  const verbs = Object.keys(calls)
  const share = (verb) => samples.p50(ways[0][0], verb) / samples.p50(ways.at(-1)[0], verb)
  paragraph("A new thread and its first call, in a project of 100 files. Milliseconds, p50 / p99.")
  table(
    ["First call", ...ways.map(([name]) => name), "With a spare, of a cold start"],
    verbs.map((verb) => [
      verb,
      ...ways.map(([name]) => spread(samples, name, verb)),
      times(share(verb)),
    ]),
  )
  const figures = verbs.map((verb) => `${verb} ${times(share(verb))}`).join(", ")
  judge("spare", `${figures} a cold start`, Math.max(...verbs.map(share)) <= 0.1)
}

async function control(scope) {
  const { place, daemon, owner } = await claimed(scope, NO_SPARES)
  const samples = new Samples()
  const measured = new Set()
  async function take(name, work, check) {
    const { ms, reply } = await timed(work, check)
    samples.add(name, "", ms)
    measured.add(name)
    return reply
  }
  for (let round = 0; round < scaled(100, 10); round++) {
    const other = await take("`claim`", () => daemon.claim(place.root, owner.ids.env_id))
    await take("`claim`, renewed", () =>
      daemon.control("claim", { ...other.ids, root: place.root }),
    )
    const turn = await take("`begin`", () => owner.begin("thread"))
    await turn.shell("true")
    await take("`events`", owner.events.bind(owner), (events) => assert.ok(events.length))
    await take("`status`", daemon.counts.bind(daemon), ({ owners, turns }) =>
      assert.deepEqual([owners, turns], [2, 1]),
    )
    await take("`end`", turn.end)
    await owner.begin("thread")
    await take("`fence`", () => daemon.control("fence", { ...owner.ids, thread_id: "thread" }))
    await take("`release`", () => other.release())
  }
  table(
    ["`/control`, on a known project and thread", "Milliseconds, p50 / p99"],
    [...measured].map((name) => [name, spread(samples, name, "")]),
  )
}

async function besideFlood(scope) {
  const { file, daemon, owner } = await claimed(scope)
  const reader = await owner.begin()
  const samples = new Samples()
  const reads = async (state) =>
    samples.add(state, "", await repeat(scaled(300, 30), () => jobs.read(reader, file), 20))
  for (let round = 0; round < scaled(3, 1); round++) {
    const flooder = await owner.begin("flooder")
    await jobs.shell(flooder)
    await quiet(daemon.child.pid)
    await reads("idle")
    await owner.events()
    const flood = flooder.attempt("bash", { command: "yes" })
    await eventually("the flood", async () =>
      (await owner.events()).some(({ event }) => event.job.progress?.output),
    )
    await reads("flood")
    await flooder.end()
    assert.equal((await flood).status, "cancelled", "the flood ended early")
  }
  const ratio = samples.p50("flood", "") / samples.p50("idle", "")
  table(
    ["A read of 4 KiB", "Milliseconds, p50 / p99"],
    [
      ["Beside an idle thread", spread(samples, "idle", "")],
      ["Beside a thread that runs `yes`", spread(samples, "flood", "")],
    ],
  )
  judge("flood", `${times(ratio)} idle`, ratio <= 2)
}

async function replyText(scope) {
  const { place, owner } = await claimed(scope)
  const command = (name, line, output) => ({
    name,
    run: (tools) => jobs.shell(tools, line, output),
  })
  const calls = [
    ...(await everyTool(scope, place)).filter(({ env }) => !env),
    command("bash, exit status 3", "exit 3", /status 3/),
    command("bash, truncated output", "seq 100000", /^100000$/m),
    command("bash, denied by the sandbox", "echo a > ../outside", /allow write/),
    command("bash, many files changed", "touch file-{1..50}.txt", /Changed: .* more/),
    command("bash, a background child", "sleep 60 &", /process_id/),
  ]
  const tools = await owner.begin()
  const extras = []
  for (const { name, run } of calls) {
    const { text, result, output = result.output } = (await run(tools)).reply
    extras.push([name, Buffer.byteLength(text) - Buffer.byteLength(output)])
  }
  paragraph(
    `Of ${extras.length} kinds of reply, these have more text than the tool's own output.`,
    "A reply that needs several notes has them all.",
  )
  table(
    ["Reply", "Bytes added"],
    extras.filter(([, bytes]) => bytes > 0),
  )
  const most = Math.max(...extras.map(([, bytes]) => bytes))
  judge("reply", `At most ${number(most)} bytes more`, most <= 200)
}
