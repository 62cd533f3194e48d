// What running through the `bash` tool costs real work, against the same work outside notioncode.
import assert from "node:assert/strict"
import { execFile, execFileSync } from "node:child_process"
import { randomUUID } from "node:crypto"
import fs from "node:fs"
import path from "node:path"
import { promisify } from "node:util"
import { Place } from "../../support/place.js"
import { commitAll, flush, KIB, linesOf, textOf } from "../inputs.js"
import { expectIn, shell } from "../jobs.js"
import { heading, number, paragraph, spread, table, times } from "../markdown.js"
import { quick, scaled } from "../options.js"
import { stdio } from "../ours.js"
import { workloadFolder } from "../pins.js"
import { quiet } from "../processes.js"
import { interleaved, Samples, timed } from "../samples.js"
import { within } from "../scope.js"
import { judge } from "../targets.js"

const ROUNDS = scaled(4, 1)
const FILES = scaled(5000, 500)
const TREE_FILES = scaled(200_000, 2000)
const FILES_PER_FOLDER = 100
const UNPACK = `Unpacking ${number(FILES)} files`
const REMOVE = "Removing them at once"
const REMOVE_LATER = "Removing them once they are on the disk"

/** Projects that `prepare.js` fetched. What a command `makes` is removed between runs. */
const BUILDS = [
  {
    name: "`npm ci`",
    folder: "npm",
    command:
      "npm ci --offline --ignore-scripts --no-audit --no-fund --no-update-notifier" +
      ' --cache "$INPUTS/npm-cache"',
    says: "added ",
    makes: "node_modules",
  },
  {
    name: "`cargo build`",
    folder: "cargo",
    // Inside, a user with no Cargo home would build in the project's cache.
    command: "CARGO_BUILD_BUILD_DIR=target cargo build --offline",
    says: "Compiling memchr",
    makes: "target",
  },
  {
    name: "The tests of toolz, with pytest",
    folder: "python",
    command: "python3 -m pytest -q toolz",
    says: " passed",
    makes: "__pycache__",
  },
]

export async function run() {
  const samples = new Samples()
  for (const build of BUILDS) await within((scope) => measureBuild(scope, build, samples))
  await within((scope) => measureFiles(scope, samples))

  const ratio = (work) => samples.p50(work, "inside") / samples.p50(work, "outside")
  const groups = { builds: BUILDS.map(({ name }) => name), files: [UNPACK, REMOVE, REMOVE_LATER] }
  heading("Commands, inside and outside")
  paragraph(
    `Milliseconds, p50 / the slowest of ${ROUNDS} runs, interleaved, in a git repository.`,
    '"Inside" is a call of `bash` over stdio. "Outside" is the same line in a plain `bash -c`.',
  )
  table(
    ["Work", "Outside", "Inside", "Ratio"],
    [...groups.builds, ...groups.files].map((work) => [
      work,
      spread(samples, work, "outside"),
      spread(samples, work, "inside"),
      times(ratio(work)),
    ]),
  )
  const judgeGroup = (target, most) => {
    const ratios = groups[target].map(ratio)
    judge(target, `${ratios.map(times).join(", ")} the time`, Math.max(...ratios) <= most)
  }
  judgeGroup("builds", 1.1)
  if (!quick) judgeGroup("files", 2.5)
  await within(firstCommand)
}

/** A place whose commands find the toolchains, and the folder `inputs` beside the project. */
function workplace(scope) {
  const output = (command) => execFileSync("sh", ["-c", command], { encoding: "utf8" }).trim()
  const place = new Place(scope)
  const inputs = place.folder("inputs")
  const tools = [output("command -v cargo"), process.execPath].map((file) => path.dirname(file))
  Object.assign(place.env, {
    // The system's Python: a version manager's shim would look in the throw-away home.
    PATH: [...tools, "/usr/bin", "/bin"].join(":"),
    RUSTUP_HOME: output("rustup show home"),
    INPUTS: inputs,
    OPENCODE_MCP_ALLOW_ENV: "INPUTS",
    OPENCODE_MCP_ALLOW_WRITE: inputs,
  })
  return { place, inputs }
}

/** The two ways to run a command that must succeed. Each gives `{text}`. */
async function sidesOf(scope, place) {
  const { child, open } = await stdio.start(scope, place, place.root)
  const verbs = await open()
  await shell(verbs)
  await quiet(child.pid)
  async function inside(command) {
    const { text, result } = await verbs.shell(command)
    assert.equal(result.metadata.exit, 0, text)
    return { text }
  }
  async function outside(command) {
    const options = { cwd: place.root, env: place.env }
    const { stdout, stderr } = await promisify(execFile)("bash", ["-c", command], options)
    return { text: stdout + stderr }
  }
  return { sides: Object.entries({ outside, inside }), pid: child.pid }
}

async function measureBuild(scope, { name, folder, command, says, makes }, samples) {
  const { place, inputs } = workplace(scope)
  fs.cpSync(path.join(workloadFolder, folder), place.root, { recursive: true })
  fs.cpSync(path.join(workloadFolder, "npm-cache"), `${inputs}/npm-cache`, { recursive: true })
  place.write(".gitignore", `${makes}/\n`)
  commitAll(place)
  const { sides } = await sidesOf(scope, place)
  function build(execute) {
    const made = [place.root, "-name", makes, "-prune"]
    execFileSync("find", [...made, "-exec", "rm", "-r", "{}", "+"])
    flush(place)
    return timed(
      () => execute(command),
      (reply) => expectIn(reply, says),
    )
  }
  // Whichever side came first would otherwise pay for reading the toolchain from disk.
  await build(sides[0][1])
  for (const [side, execute] of interleaved(sides, ROUNDS))
    samples.add(name, side, (await build(execute)).ms)
}

function fill(place, folder, count, contentOf) {
  for (let index = 0; index < count; index++) {
    const name = `${folder}/folder${Math.floor(index / FILES_PER_FOLDER)}/file${index}.js`
    place.write(name, contentOf(index))
  }
}

async function measureFiles(scope, samples) {
  const { place, inputs } = workplace(scope)
  commitAll(place)
  // Each file has content of its own, so that history cannot share one saved version among them.
  const unique = () => textOf(linesOf(2 * KIB, randomUUID()))
  const { sides, pid } = await sidesOf(scope, place)
  for (const [side, execute] of interleaved(sides, ROUNDS)) {
    fill(place, `${inputs}/tree`, FILES, unique)
    execFileSync("tar", ["--remove-files", "-cf", "tree.tar", "tree"], { cwd: inputs })
    flush(place)
    const unpack = await timed(() => execute('tar -xf "$INPUTS/tree.tar"'))
    const names = fs.readdirSync(place.path("tree"), { recursive: true })
    assert.equal(names.filter((name) => name.endsWith(".js")).length, FILES)
    // No flush here: freeing blocks on the disk would take long enough to hide our own cost.
    const remove = await timed(() => execute("rm -rf tree"))
    assert.equal(place.exists("tree"), false)
    samples.add(UNPACK, side, unpack.ms)
    samples.add(REMOVE, side, remove.ms)
    execFileSync("tar", ["-xf", `${inputs}/tree.tar`], { cwd: place.root })
    await quiet(pid)
    flush(place)
    samples.add(REMOVE_LATER, side, (await timed(() => execute("rm -rf tree"))).ms)
    assert.equal(place.exists("tree"), false)
  }
}

async function firstCommand(scope) {
  const projects = { empty: new Place(scope), large: new Place(scope) }
  fill(projects.large, "tree", TREE_FILES, () => "")
  for (const project of Object.values(projects)) commitAll(project)
  flush(projects.large)

  const samples = new Samples()
  for (const [size, project] of interleaved(Object.entries(projects), ROUNDS)) {
    await within(async (scope) => {
      const { child, open } = await stdio.start(scope, new Place(scope), project.root)
      await shell(await open())
      samples.add("first", size, performance.now() - child.began)
    })
  }
  const ratio = samples.p50("first", "large") / samples.p50("first", "empty")
  paragraph(
    "Milliseconds from the spawn of a server with no history to the result of its first `echo hi`.",
  )
  table(
    ["An empty repository", `One of ${number(TREE_FILES)} empty files`, "Ratio"],
    [[spread(samples, "first", "empty"), spread(samples, "first", "large"), times(ratio)]],
  )
  if (!quick) judge("tree", `${times(ratio)} the time`, ratio <= 1.25)
}
