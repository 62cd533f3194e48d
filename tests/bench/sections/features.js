// Batches, the brief, the network gate, diff, undo and the console, each beside a reference.
import { Place } from "../../support/place.js"
import { callRows } from "../features/calls.js"
import { reviewRows } from "../features/review.js"
import { commitAll, realTree } from "../inputs.js"
import { heading, paragraph, table, times } from "../markdown.js"
import { scaled } from "../options.js"
import { interleaved, Samples } from "../samples.js"
import { within } from "../scope.js"

const TREE_SIZES = [30, scaled(1500, 100)]
const CALL_ROUNDS = scaled(7, 1)
const REVIEW_ROUNDS = scaled(3, 1)

export async function run(scope) {
  const projects = TREE_SIZES.map((count) => {
    const place = new Place(scope)
    const names = realTree(place, "tree", count)
    commitAll(place)
    return { place, names }
  })
  const reviews = await measure(projects, reviewRows, REVIEW_ROUNDS)
  const calls = await measure(projects, callRows, CALL_ROUNDS)

  heading("Features")
  paragraph(
    "Milliseconds, in git repositories of source files from npm packages.",
    "The ratio is the slowest interface's time divided by the reference's: below 1, we are faster.",
    `What a model calls, p50 of ${CALL_ROUNDS} interleaved runs. The daemon's turns come from \`/control\`.`,
  )
  print(calls)
  paragraph(
    `What a person does, p50 of ${REVIEW_ROUNDS} interleaved runs.`,
    "The CLI is timed from spawn to exit, and the console until its answer has arrived.",
  )
  print(reviews)
}

/**
 * A row has `work`, what it is measured `against`, and its `ways`, of which the first is the
 * reference. Each small row comes back just before its large one, with the `p50s` of its ways.
 */
async function measure(projects, rowsOf, rounds) {
  const measured = []
  for (const [size, project] of projects.entries()) {
    await within(async (scope) => {
      let position = 0
      for await (const row of rowsOf(scope, project, size)) {
        const samples = new Samples()
        for (const [name, way] of interleaved(row.ways, rounds))
          samples.add(row.work, name, (await way()).ms)
        const p50s = row.ways.map(([name]) => samples.p50(row.work, name))
        measured.push({ ...row, position: position++, p50s })
      }
    })
  }
  return measured.sort((one, other) => one.position - other.position)
}

function print(rows) {
  // A row that lacks an interface lacks the last.
  const widest = rows.toSorted((one, other) => other.ways.length - one.ways.length)[0]
  const ways = widest.ways.map(([name]) => name.replace("notioncode, ", ""))
  const cells = ({ work, against, p50s: [reference, ...ours] }) => [
    work,
    against,
    reference,
    ...ways.slice(1).map((_, index) => ours[index] ?? ""),
    times(Math.max(...ours) / reference),
  ]
  table(["Work", "Against", ...ways, "Ratio"], rows.map(cells))
}
