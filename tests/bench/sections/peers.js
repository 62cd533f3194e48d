// Start-up, everyday calls and memory, beside the peers.
import { Place } from "../../support/place.js"
import { flush, KIB, TextFile, tree } from "../inputs.js"
import { edit, read, search, shell } from "../jobs.js"
import { heading, number, paragraph, spread, table, times } from "../markdown.js"
import { scaled } from "../options.js"
import { http, OURS, shared, stdio } from "../ours.js"
import { codingTools, codingToolsHttp, desktopCommander, filesystem } from "../peers.js"
import { family, memory, quiet } from "../processes.js"
import { geometricMean, interleaved, repeat, Samples } from "../samples.js"
import { within } from "../scope.js"
import { judge } from "../targets.js"

const PEERS = [codingTools, codingToolsHttp, desktopCommander, filesystem]
const CONTENDERS = [...OURS, ...PEERS]
const ROUNDS = scaled(7, 1)
const WARM_UPS = scaled(3, 1)
const CALLS = scaled(
  { read: 200, edit: 100, search: 15, shell: 30 },
  { read: 20, edit: 10, search: 3, shell: 5 },
)
const JOBS = { read, edit, search, shell }
const VERBS = Object.keys(JOBS)
const COLUMNS = [
  "To `tools/list`",
  "To first read",
  "Read 4 KiB",
  "One-line edit",
  "Search 5,000 files",
  "`echo hi`",
]
const MEASURES = ["list", "first", ...VERBS]

export async function run(scope) {
  const project = new Place(scope)
  const file = new TextFile(project, "file.js", 4 * KIB)
  const inputs = { read: file, edit: file, search: tree(project, "tree", 5000) }
  const homes = new Map(CONTENDERS.map((contender) => [contender, new Place(scope)]))
  // A first start fills caches and makes state, which later ones find.
  for (const [contender, home] of homes) {
    await within(async (scope) =>
      read(await (await contender.start(scope, home, project.root)).open(), file),
    )
  }
  flush(project)

  const samples = new Samples()
  for (const contender of interleaved(CONTENDERS, ROUNDS)) {
    await within(async (scope) => {
      const add = (measure, values) => samples.add(measure, contender.name, values)
      const { child, open } = await contender.start(scope, homes.get(contender), project.root)
      add("list", performance.now() - child.began)
      const verbs = await open()
      await read(verbs, file)
      add("first", performance.now() - child.began)
      await quiet(child.pid)
      add("before", memory(family(child.pid)).pss)
      for (const verb of VERBS.filter((verb) => verbs[verb])) {
        const job = () => JOBS[verb](verbs, inputs[verb])
        await repeat(WARM_UPS, job)
        // The first search starts our index.
        if (verb === "search") await quiet(child.pid)
        add(verb, await repeat(CALLS[verb], job))
      }
      add("after", memory(family(child.pid)).pss)
    })
  }
  print(samples)
  judgeTargets(samples)
}

/** How many times as long `one` takes as `other`: over several measures, the geometric mean. */
function ratio(samples, one, other, ...measures) {
  return geometricMean(
    measures.map((measure) => samples.p50(measure, one.name) / samples.p50(measure, other.name)),
  )
}

function print(samples) {
  heading("Beside the peers")
  paragraph(
    `Milliseconds, p50 / p99, from ${ROUNDS} fresh processes of each contender, interleaved, with every result checked.`,
    `Each process makes ${CALLS.read} reads, ${CALLS.edit} edits, ${CALLS.search} searches and ${CALLS.shell} commands,`,
    `after ${WARM_UPS} of each that do not count, and searches once it has gone quiet. p50 is the median of the processes' medians; p99 is of all samples.`,
    "The project is not a git repository. PSS is of the process tree, after the first read and right after the workload.",
    "The daemon's first read includes `claim` and `begin`, and its PSS includes a spare worker.",
  )
  table(
    ["Contender", ...COLUMNS, "PSS, MiB"],
    CONTENDERS.map(({ name }) => [
      name,
      ...MEASURES.map((measure) => spread(samples, measure, name)),
      `${number(samples.p50("before", name))}, ${number(samples.p50("after", name))}`,
    ]),
  )
  paragraph(
    "Their p50 divided by ours: above 1, we are faster. The mean is of the calls that both have.",
  )
  const pairs = [
    ...PEERS.map((peer) => [peer === codingToolsHttp ? http : stdio, peer]),
    [shared, codingToolsHttp],
  ]
  table(
    ["Ours", "Theirs", ...COLUMNS, "Geometric mean"],
    pairs.map(([ours, peer]) => {
      const has = (measure) => samples.has(measure, peer.name)
      const cells = MEASURES.map((measure) =>
        has(measure) ? times(ratio(samples, peer, ours, measure)) : "",
      )
      return [
        ours.name,
        peer.name,
        ...cells,
        times(ratio(samples, peer, ours, ...VERBS.filter(has))),
      ]
    }),
  )
}

function judgeTargets(samples) {
  const speed = (peer, ...measures) => ratio(samples, peer, stdio, ...measures)
  const rivals = [codingTools, desktopCommander]
  const means = rivals.map((peer) => speed(peer, ...VERBS))
  judge("mean", `${means.map(times).join(" and ")} as fast`, Math.min(...means) >= 2)
  const ofFiles = rivals.map((peer) => speed(peer, "read", "edit", "search"))
  judge("meanOfFiles", `${ofFiles.map(times).join(" and ")} as fast`, Math.min(...ofFiles) > 1)
  const list = speed(codingTools, "list")
  judge("list", `${times(list)} as fast`, list >= 5)
  for (const [measure, most] of Object.entries({ read: 2.5, first: 2 })) {
    const cost = 1 / speed(codingTools, measure)
    judge(measure, `${times(cost)} the time`, cost <= most)
  }

  function judgeEach(target, verbs, costOf, most, than) {
    const figures = verbs.map((verb) => `${verb} ${times(costOf(verb))}`).join(", ")
    judge(target, `${figures} the time of ${than}`, Math.max(...verbs.map(costOf)) <= most)
  }
  const againstBest = (verb) => Math.max(...rivals.map((peer) => 1 / speed(peer, verb)))
  judgeEach("each", ["edit", "search", "shell"], againstBest, 1, "the faster")
  judgeEach("shared", VERBS, (verb) => ratio(samples, shared, stdio, verb), 1.5, "stdio")
  judgeEach(
    "sharedPeer",
    VERBS,
    (verb) => ratio(samples, shared, codingToolsHttp, verb),
    1,
    "theirs",
  )
}
