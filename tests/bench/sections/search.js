// `grep` and `glob` with the index, beside coding-tools-mcp and ripgrep alone.
import assert from "node:assert/strict"
import { execFile, execFileSync } from "node:child_process"
import fs from "node:fs"
import path from "node:path"
import { promisify } from "node:util"
import { Place, random } from "../../support/place.js"
import { flush, MIB, NEEDLE, tree } from "../inputs.js"
import { whenUp } from "../launch.js"
import { heading, number, paragraph, table, times } from "../markdown.js"
import { scaled } from "../options.js"
import { OURS, stdio } from "../ours.js"
import { codingTools } from "../peers.js"
import { crateFolder, peerFolder } from "../pins.js"
import { interleaved, mean, Samples, timed } from "../samples.js"
import { within } from "../scope.js"
import { judge } from "../targets.js"

const ROUNDS = scaled(10, 2)
const IDENTIFIERS = 5
const MOST_MATCHES = 20
const RIPGREP = ["--no-config", "--hidden", "--no-require-git", "--line-number", "--null"]
const ALONE = "`rg` alone"

const generated = (count) => (place) => tree(place, "tree", count) && [NEEDLE]
const copied = (source) => (place) => {
  execFileSync("cp", ["-r", source, place.path("tree")])
  return rareIdentifiers(place.path("tree"))
}
const TREES = {
  "Generated, small": generated(5000),
  "Generated, large": generated(scaled(50_000, 20_000)),
  "This project's crates": copied(crateFolder),
  "The peers' npm packages": copied(path.join(peerFolder, "node_modules")),
}

async function ripgrep(folder, ...options) {
  const run = promisify(execFile)("rg", [...RIPGREP, ...options, "."], {
    cwd: folder,
    maxBuffer: 256 * MIB,
  })
  return (await run).stdout
}

/** Drawn from random files, so that nobody chose them. */
async function rareIdentifiers(folder) {
  const { pick } = random(1)
  const names = (await ripgrep(folder, "--files", "--sort=path", "-trust", "-tjs")).split("\0")
  const found = new Set()
  while (found.size < IDENTIFIERS) {
    const text = fs.readFileSync(path.join(folder, pick(names.slice(0, -1))), "utf8")
    const word = pick(text.match(/\b[a-z]+(_[a-z]+|[A-Z][a-z]+)+\b/g) ?? [])
    if (word && (await ripgrep(folder, word)).split("\n").length <= MOST_MATCHES) found.add(word)
  }
  return [...found]
}

/** The same matches, with no four letters in a row. */
const obscured = (word) => word.replace(/(..)(.)/g, "$1[$2~]")

export async function run() {
  const results = []
  for (const [name, fill] of Object.entries(TREES)) {
    results.push({ name, ...(await within((scope) => measure(scope, fill))) })
  }
  print(results)
  judgeTargets(results)
}

async function measure(scope, fill) {
  const place = new Place(scope)
  const words = await fill(place)
  const folder = { name: "tree", path: place.path("tree") }
  flush(place)
  const searches = { [ALONE]: (pattern) => ripgrep(folder.path, pattern) }
  let index
  for (const contender of [...OURS, codingTools]) {
    const env = contender === codingTools ? undefined : { OPENCODE_MCP_LOG: "debug" }
    const { child, open } = await contender.start(scope, new Place(scope), place.root, env)
    const verbs = await open()
    searches[contender.name] = (pattern) => verbs.search(folder, pattern)
    if (env) index = await buildIndex(child, () => verbs.search(folder, words[0]))
  }

  const samples = new Samples()
  for (const word of words) {
    const files = (await ripgrep(folder.path, "-l", word)).split("\0").slice(0, -1)
    const check = ({ text }) => {
      for (const file of files) assert.ok(text.includes(file.slice(2)), `${word}: no ${file}`)
    }
    const time = async (measure, name, pattern) => {
      const isOurs = OURS.some((contender) => contender.name === name)
      samples.add(
        measure,
        name,
        (await timed(() => searches[name](pattern), isOurs ? check : undefined)).ms,
      )
    }
    for (const name of interleaved(Object.keys(searches), ROUNDS)) await time(word, name, word)
    for (const name of interleaved([ALONE, stdio.name], Math.ceil((2 * ROUNDS) / words.length))) {
      await time("plain", name, obscured(word))
    }
  }
  const rare = (name) => mean(words.map((word) => samples.p50(word, name)))
  const gain = Math.min(rare(ALONE), rare(codingTools.name)) / rare(stdio.name)
  const plain = (name) => samples.p50("plain", name)
  return { index, rare, gain, plain, cost: plain(stdio.name) / plain(ALONE) }
}

async function buildIndex(child, search) {
  await search()
  const began = performance.now()
  const built = /files=(\d+) text_bytes=(\d+) bytes=(\d+)/
  const [, files, text, bytes] = (await whenUp(child, () => built.exec(child.errors))).map(Number)
  return { files, text, share: (100 * bytes) / text, ms: performance.now() - began }
}

function print(results) {
  heading("Search")
  paragraph(
    `Milliseconds to find a rare identifier once the index is built: the p50 of ${ROUNDS} interleaved calls.`,
    `In a real tree it is the mean over ${IDENTIFIERS} identifiers, drawn at random from those with under ${MOST_MATCHES} matches.`,
    "The gain is the time of the faster of the other two, divided by ours on stdio.",
  )
  const names = [...OURS.map(({ name }) => name), codingTools.name, ALONE]
  table(
    ["Tree", "Files", ...names, "Gain"],
    results.map(({ name, index, rare, gain }) => [
      name,
      index.files,
      ...names.map(rare),
      times(gain),
    ]),
  )
  paragraph("For a search that the index cannot help, every third letter is written as a class.")
  table(
    ["Tree", "Text, MiB", "Index", "Built in, ms", "Unhelped, ms", `${ALONE}, ms`, "Ratio"],
    results.map(({ name, index, plain, cost }) => [
      name,
      index.text / MIB,
      `${number(index.share)}%`,
      index.ms,
      plain(stdio.name),
      plain(ALONE),
      times(cost),
    ]),
  )
}

function judgeTargets(results) {
  const [small, ...large] = results
  const list = (values) => values.map(times).join(", ")
  const gains = large.map(({ gain }) => gain)
  judge("rareInLarge", `${list(gains)} as fast`, Math.min(...gains) >= 10)
  judge("rareInSmall", `${times(small.gain)} as fast`, small.gain >= 4)
  const costs = results.map(({ cost }) => cost)
  judge("unhelped", `${list(costs)} the time`, Math.max(...costs) <= 1.15)
  const share = Math.max(...results.map(({ index }) => index.share))
  judge("index", `At most ${number(share)}%`, share < 5)
}
