// With an index or without, a search gives the same reply, whatever was changed just before.
import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import fs from "node:fs"
import path from "node:path"
import test from "node:test"
import { setTimeout as sleep } from "node:timers/promises"
import { Place, random } from "../support/place.js"
import { fill, searching, withWatches } from "./support.js"

const SEEDS = process.env.NOTIONCODE_TEST_SEEDS?.split(",").map(Number) ?? [1, 2]
const ROUNDS = 8
const STEPS = 12
const FOLDERS = ["src", "lib", "build", "a b", "[id]", "#é", "!x", "{a,b}", ".hidden", "e\u0301"]
const STEMS = ["main", "util", "x y ", "*", "new\nline", "back\\slash", "日本語", "-v", "end."]
const ENDINGS = [".js", ".rs", ".log", ".txt", ""]
const WORDS = [
  ...["openProject", "OPEN_PROJECT", "close_window", "marker42", "Wetterbericht"],
  ...["größer_wert", "café_crème", "ПРИВЕТ_world", "表示label", "tasks_list"],
  ...["ta\u017f\u212as_list", "wide.narrow", "alpha(beta)"],
]
const RULES = [
  "build/",
  "*.log",
  "!util.log",
  "/src/lib",
  "lib/**",
  "!*/",
  "*.txt",
  "\\[id\\]",
  "*",
]
const RULE_FILES = [".gitignore", ".ignore", ".rgignore"]
const ENCODINGS = [
  (text) => text,
  (text) => text,
  (text) => `\uFEFF${text}`,
  (text) => text.replaceAll("\n", "\r\n"),
  (text) => text.replaceAll("\n", "\r"),
  (text) => Buffer.from(text, "latin1"),
  (text) => Buffer.from(`\uFEFF${text}`, "utf16le"),
  (text) => Buffer.from(`\uFEFF${text}`, "utf16le").swap16(),
  (text) => `${text}\0\0\0`,
]

function patternOf({ next, pick }) {
  const word = () => RegExp.escape(pick(WORDS))
  const plain = () => pick(WORDS).replace(/[.()]/g, "\\$&")
  return pick([
    plain,
    plain,
    word,
    () => `(?i)${plain().toUpperCase()}`,
    () => `${plain()}|${plain()}`,
    () => `(${plain()}|x)?${plain()}`,
    () => `^${plain()}`,
    () => `\\b${plain()}$`,
    () => `${plain()}.*${plain()}`,
    () => plain().replace(/\P{ASCII}/gu, next(2) ? "." : "\uFFFD"),
    () => "(?i)(open|close)_?(project|window)",
    () => `${plain()}_nowhere`,
    () => pick(["^wi.e", "é_", "^.{9} .{9}$", "(unclosed_group"]),
  ])()
}

function world(place, dice) {
  const { next, pick } = dice
  const folder = () => Array.from({ length: next(3) }, () => pick(FOLDERS)).join("/") || "."
  const newName = () => `${folder()}/${pick(STEMS)}${pick(ENDINGS)}`
  const names = []
  const oldName = () => pick(names.filter((name) => place.exists(name))) ?? create()
  const line = () => `${pick(WORDS)} ${pick(WORDS)}\n`
  const content = () => pick(ENCODINGS)(Array.from({ length: 1 + next(2) }, line).join(""))
  function create() {
    names.push(newName())
    place.write(names.at(-1), content())
    return names.at(-1)
  }
  function moved(move) {
    const [from, to] = [oldName(), newName()]
    if (place.exists(to)) return
    fs.mkdirSync(path.dirname(place.path(to)), { recursive: true })
    move(place.path(from), place.path(to))
    names.push(to)
  }
  function moveFolder() {
    const [from, to] = [pick(FOLDERS), pick(FOLDERS)]
    if (!place.exists(from) || from === to) return
    fs.rmSync(place.path(to), { recursive: true, force: true })
    fs.renameSync(place.path(from), place.path(to))
  }
  const rules = () => pick(["", "\uFEFF"]) + [pick(RULES), pick(RULES)].join(pick(["\n", "\r\n"]))
  const ofFiles = [
    () => place.write(oldName(), content()),
    () => place.write(oldName(), content()),
    () => fs.appendFileSync(place.path(oldName()), line()),
    () => fs.rmSync(place.path(oldName())),
    () => place.write(`${path.dirname(oldName())}/${pick(STEMS)}.rs`, content()),
  ]
  const ofShape = [
    create,
    () => moved(fs.renameSync),
    () => moved(fs.linkSync),
    moveFolder,
    () => place.write(`${pick(FOLDERS)}/${pick(RULE_FILES)}`, rules()),
    () => place.write(pick(RULE_FILES), rules().replace(/\*(\.txt)?(?=\r|$)/gm, "build")),
  ]
  return { create, ofFiles, ofShape }
}

/** Where there are too many files to show, ripgrep's threads decide which come first. */
async function reply(server, tool, input) {
  const { text, result } = await server.call(tool, input)
  return result?.metadata.truncated ? "cut" : text.replace(/(?<=they match: ).* and more/s, "")
}

for (const seed of SEEDS) {
  test(`indexed and plain searches agree, with seed ${seed}`, async (t) => {
    const place = new Place(t)
    const dice = random(seed)
    const { create, ofFiles, ofShape } = world(place, dice)
    fill(place)
    if (seed % 2) execFileSync("git", ["init", "-q"], { cwd: place.root })
    for (let count = 0; count < 60; count++) create()
    const indexed = await searching(t, place)
    const plain = await searching(t, place, { launch: withWatches(0) })

    let found = 0
    for (let round = 0; round < ROUNDS; round++) {
      await indexed.narrowed(150)
      for (let step = 0; step < STEPS; step++) {
        dice.pick(step < STEPS - 3 ? ofFiles : ofShape)()
        // Lets the index read some changes before the search, and not others.
        if (step === 4) await sleep(350)
        const name = `*${dice.pick([...STEMS, ...ENDINGS])}*`
        const [tool, input] = dice.pick([
          ["grep", { pattern: patternOf(dice) }],
          ["grep", { pattern: patternOf(dice) }],
          ["grep", { pattern: patternOf(dice), include: dice.pick(["*.js", "*.{rs,log}"]) }],
          [
            "glob",
            {
              pattern: dice.pick([
                name,
                "**/util.*",
                "*.{rs,js}",
                "src/**/main*",
                "**/lib/**",
                "**/{[id],bu*}/*.js",
              ]),
            },
          ],
        ])
        const replies = await Promise.all([indexed, plain].map((it) => reply(it, tool, input)))
        assert.equal(...replies, `${tool} ${JSON.stringify(input)}, ${round}.${step}`)
        if (replies[0].includes(place.root)) found++
      }
    }
    const narrowed = (server) => server.ways().filter((way) => way.startsWith("narrowed")).length
    assert.ok(found > (ROUNDS * STEPS) / 3, `only ${found} searches found anything`)
    assert.ok(narrowed(indexed) > (ROUNDS * STEPS) / 2, `only ${narrowed(indexed)} were narrowed`)
    assert.equal(narrowed(plain), 0)
  })
}
