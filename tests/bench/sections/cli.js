// The commands that a person waits for.
import assert from "node:assert/strict"
import { once } from "node:events"
import fs from "node:fs"
import { binary, Place, runtime } from "../../support/place.js"
import { commitAll, KIB, TextFile, textOf, tree } from "../inputs.js"
import * as jobs from "../jobs.js"
import { launch, nextPort } from "../launch.js"
import { heading, paragraph, spread, table } from "../markdown.js"
import { scaled } from "../options.js"
import { Daemon } from "../ours.js"
import { quiet } from "../processes.js"
import { repeat, Samples, timed } from "../samples.js"
import { within } from "../scope.js"

const RUNS = scaled(15, 2)
const JOBS = scaled(200, 20)
const FILES = 500

export async function run(scope) {
  const newPlace = () => new Place(scope, { env: { OPENCODE_MCP_PORT: `${nextPort()}` } })
  const [place, unserved] = [newPlace(), newPlace()]
  const file = new TextFile(place, "file.js", 4 * KIB)
  const lost = new TextFile(place, "lost.js", 4 * KIB)
  tree(place, "tree", FILES)
  commitAll(place)
  const daemon = await Daemon.start(scope, place)
  const turn = await (await daemon.claim(place.root)).begin()
  await jobs.shell(turn, "rm -r tree && echo hi")
  await repeat(JOBS, () => jobs.edit(turn, file))
  await quiet(daemon.child.pid)

  const command = (line, output) =>
    timed(
      () => place.run(line.split(" ")),
      ({ code, stdout, stderr }) =>
        assert.ok(code === 0 && output.test(stdout), `${line}: ${stdout}${stderr}`),
    )
  async function undo() {
    await turn.edit(file, file.lines[0], "// To be undone.")
    const sample = await command("undo", /^Undid/)
    assert.equal(place.read(file.name), textOf(file.lines))
    return sample
  }
  async function restore() {
    await jobs.shell(turn, `rm ${lost.name} && echo hi`)
    const sample = await command(`restore ${lost.name}`, /lost\.js/)
    lost.checkOnDisk()
    return sample
  }
  function rehash() {
    const stamps = fs.readdirSync(runtime).filter((name) => name.endsWith(".stamps"))
    assert.ok(stamps.length, "the runtime has no stamps")
    for (const name of stamps) fs.rmSync(`${runtime}/${name}`)
    return command("setup", /are verified/)
  }
  async function attachAlone() {
    try {
      return await attach(unserved)
    } finally {
      await unserved.run(["stop", "--force"])
    }
  }
  const commands = {
    "`status`": () => command("status", /threads: 1/),
    "`log`": () => command("log", /file\.js/),
    "`undo` of one edit": undo,
    "`restore`, the list": () => command("restore", /\d+ files, before: /),
    "`restore` of one file": restore,
    "`approve --json`, with nothing waiting": () => command("approve --json", /"requests": ?\[\]/),
    "`setup`, with nothing to do": () => command("setup", /are verified/),
    "`setup`, hashing the runtime again, as a start does once its files have been touched": rehash,
    "`attach`, to its printed scope": () => attach(place),
    "`attach`, starting the daemon": attachAlone,
  }
  const samples = new Samples()
  for (const [name, job] of Object.entries(commands))
    samples.add(name, "", await repeat(RUNS, job, 1))

  heading("Commands")
  paragraph(
    `From spawn to exit, ${RUNS} times each, beside a daemon. The record has a removal of ${FILES} files and ${JOBS} edits.`,
  )
  table(
    ["Command", "Milliseconds, p50 / p99"],
    Object.keys(commands).map((name) => [name, spread(samples, name, "")]),
  )
}

function attach(place) {
  return within((scope) =>
    timed(async () => {
      const child = launch(scope, place, [binary, "attach", place.root])
      const ended = once(child, "close").then(() => assert.fail(`attach ended: ${child.errors}`))
      let output = ""
      const printed = new Promise((resolve) =>
        child.stdout.on("data", (text) => {
          output += text
          if (/^turn_id: \S+/m.test(output)) resolve()
        }),
      )
      await Promise.race([printed, ended])
    }),
  )
}
