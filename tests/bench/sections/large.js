import { Place } from "../../support/place.js"
import { commitAll, flush, TextFile, tree } from "../inputs.js"
import * as jobs from "../jobs.js"
import { heading, number, paragraph, spread, table, times } from "../markdown.js"
import { scaled } from "../options.js"
import { OURS, stdio } from "../ours.js"
import { codingTools, desktopCommander, filesystem } from "../peers.js"
import { quiet } from "../processes.js"
import { interleaved, repeat, Samples } from "../samples.js"
import { within } from "../scope.js"
import { judge } from "../targets.js"

const PEERS = [codingTools, desktopCommander, filesystem]
const CONTENDERS = [...OURS, ...PEERS]
const FILE_MB = scaled(10, 1)
const FILES = scaled(50_000, 2000)
const OUTPUT_MB = scaled(200, 10)
const ROUNDS = scaled(3, 1)
const CALLS = scaled(5, 1)
const LINES_READ = 100

export async function run(scope) {
  const [small, large] = [new Place(scope), new Place(scope)]
  const folder = tree(large, "tree", FILES)
  commitAll(large)
  flush(large)

  const newFile = () => new TextFile(small, "large.js", FILE_MB * 1e6)
  const start = { first: 1, count: LINES_READ }
  const end = ({ lines }) => ({
    first: lines.length - LINES_READ + 1,
    count: LINES_READ,
    atEnd: true,
  })
  const flood = `yes ${"0123456789".repeat(8).slice(1)} | head -c ${OUTPUT_MB * 1e6}; echo the end`
  const [file, files] = [`${FILE_MB} MB file`, `${number(FILES)} files`]
  // Each case names the verb that it needs. Cases of one group share an input.
  const groups = [
    [
      small,
      newFile,
      [
        `${file}: read the first ${LINES_READ} lines`,
        "read",
        (verbs, input) => jobs.read(verbs, input, start),
      ],
      [
        `${file}: read the last ${LINES_READ} lines`,
        "read",
        (verbs, input) => jobs.read(verbs, input, end(input)),
      ],
      [`${file}: edit one line`, "edit", jobs.edit],
      [`${file}: write`, "write", jobs.write],
    ],
    [
      large,
      () => folder,
      [`${files}: grep`, "search", jobs.search],
      [`${files}: glob`, "glob", jobs.glob],
    ],
    [
      small,
      () => flood,
      [`${OUTPUT_MB} MB of output`, "shell", (verbs) => jobs.shell(verbs, flood, /^the end$/m)],
    ],
  ]

  const results = { first: new Samples(), warm: new Samples(), failures: new Map() }
  for (const [project, inputOf, ...cases] of groups) {
    for (const contender of interleaved(CONTENDERS, ROUNDS)) {
      await measure(contender, project, inputOf(), cases, results)
    }
  }
  const measures = groups.flatMap(([, , ...cases]) => cases.map(([name]) => name))
  print(measures, results)
  judgeTargets(measures, results.warm)
}

function judgeTargets([head, tail, edit, , , glob], warm) {
  const speed = (measure, ...peers) => {
    const able = peers.filter(({ name }) => warm.has(measure, name))
    return (
      Math.min(...able.map(({ name }) => warm.p50(measure, name))) / warm.p50(measure, stdio.name)
    )
  }
  const gains = [head, tail].map((measure) => speed(measure, codingTools))
  judge("window", `${gains.map(times).join(" and ")} as fast`, Math.min(...gains) >= 4)
  const costs = [head, tail].map((measure) => 1 / speed(measure, filesystem))
  judge("windowAlone", `${costs.map(times).join(" and ")} the time`, Math.max(...costs) <= 3)
  judge("largeEdit", `${times(speed(edit, ...PEERS))} as fast`, speed(edit, ...PEERS) >= 2)
  judge("glob", `${times(speed(glob, ...PEERS))} as fast`, speed(glob, ...PEERS) >= 5)
}

/** A peer's failure is a result; ours breaks the section. */
async function measure(contender, project, input, cases, { first, warm, failures }) {
  for (const [name, verb, job] of cases) {
    await within(async (scope) => {
      const { child, open } = await contender.start(scope, new Place(scope), project.root)
      const verbs = await open()
      if (!verbs[verb]) return
      try {
        const started = performance.now() - child.began
        first.add(name, contender.name, started + (await job(verbs, input)).ms)
        await quiet(child.pid)
        warm.add(name, contender.name, await repeat(CALLS, () => job(verbs, input)))
      } catch (error) {
        if (OURS.includes(contender)) throw error
        failures.set(`${contender.name}, ${name}`, error.message.replace(/\s+/g, " ").slice(0, 160))
      }
    })
  }
}

function print(measures, { first, warm, failures }) {
  heading("Large inputs")
  paragraph(
    `Milliseconds, from ${ROUNDS} fresh processes of each contender for each row, interleaved: from the spawn to the first`,
    `such result, then p50 / the slowest of ${CALLS} more calls in each. The tree is a git repository.`,
    "The ratio is the fastest peer's p50 divided by ours on stdio: above 1, we are faster.",
  )
  const row = (measure) => {
    const cells = CONTENDERS.map(({ name }) => {
      if (failures.has(`${name}, ${measure}`)) return "failed"
      return warm.has(measure, name)
        ? `${number(first.p50(measure, name))}; ${spread(warm, measure, name)}`
        : "no tool"
    })
    const theirs = PEERS.filter(({ name }) => warm.has(measure, name)).map(({ name }) =>
      warm.p50(measure, name),
    )
    return [
      measure,
      ...cells,
      theirs.length ? times(Math.min(...theirs) / warm.p50(measure, stdio.name)) : "",
    ]
  }
  table(["Work", ...CONTENDERS.map(({ name }) => name), "Ratio"], measures.map(row))
  if (failures.size) paragraph(...[...failures].map(([what, why]) => `- ${what}: ${why}`))
}
