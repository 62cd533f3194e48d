// Each of our tools on each interface: the first call of a fresh process, and warm calls.
import { Place } from "../../support/place.js"
import { everyTool } from "../every-tool.js"
import { heading, paragraph, spread, table, times } from "../markdown.js"
import { scaled } from "../options.js"
import { OURS, stdio } from "../ours.js"
import { quiet } from "../processes.js"
import { interleaved, repeat, Samples } from "../samples.js"
import { within } from "../scope.js"
import { judge } from "../targets.js"

const ROUNDS = scaled(2, 1)
const CALLS = scaled(20, 3)
const WARM_UPS = scaled(3, 0)

export async function run(scope) {
  const place = new Place(scope)
  const calls = await everyTool(scope, place)
  const [first, warm] = [new Samples(), new Samples()]
  const inProcess = (contender, env, work) =>
    within(async (scope) => {
      const { child, open } = await contender.start(scope, place, place.root, env)
      await work(await open(), child)
    })

  for (const contender of interleaved(OURS, ROUNDS)) {
    for (const { name, run, env } of calls) {
      await inProcess(contender, env, async (tools) =>
        first.add(name, contender.name, (await run(tools)).ms),
      )
    }
    for (const [env, group] of bySettings(calls)) {
      await inProcess(contender, env, async (tools, child) => {
        for (const { run } of group) await run(tools)
        await quiet(child.pid)
        for (const { name, run } of group)
          warm.add(name, contender.name, await repeat(CALLS, () => run(tools), WARM_UPS))
      })
    }
  }

  heading("Every tool")
  paragraph(
    `Milliseconds, in a small git repository. "First" is the median over ${ROUNDS} fresh processes of a call sent as soon as`,
    "the tools are listed (on the daemon, as the turn is open), so it includes the rest of the worker's start",
    "(except for process io and stop, which need a process).",
    `"Warm" is p50 / p99 of ${ROUNDS * CALLS} calls. Language servers are on for \`lsp\` alone.`,
  )
  const interfaces = OURS.map(({ name }) => name)
  table(
    [
      "Tool",
      ...interfaces.flatMap((name) =>
        ["first", "warm"].map((kind) => `${name.split(", ")[1]}, ${kind}`),
      ),
    ],
    calls.map(({ name }) => [
      name,
      ...interfaces.flatMap((on) => [first.p50(name, on), spread(warm, name, on)]),
    ]),
  )
  const firstOf = (tool) =>
    first.p50(calls.find(({ name }) => name.startsWith(tool)).name, stdio.name)
  const costs = ["todowrite", "webfetch"].map((tool) => firstOf(tool) / firstOf("read"))
  judge("firstCalls", `${costs.map(times).join(" and ")} the time`, Math.max(...costs) <= 1.5)
}

function bySettings(calls) {
  return [...new Set(calls.map(({ env }) => env))].map((env) => [
    env,
    calls.filter((call) => call.env === env),
  ])
}
