// Compares project trees, and reads the record.
import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"
import { startDaemon } from "../daemon/support.js"
import { binary, eventually } from "../support/place.js"

/** Every entry below `root`, with its mode and its content or target. */
export function tree(root) {
  const describe = (name) => {
    const file = path.join(root, name)
    const status = fs.lstatSync(file)
    const content = status.isFile()
      ? fs.readFileSync(file, "latin1")
      : status.isSymbolicLink() && fs.readlinkSync(file)
    return [name, `${status.mode.toString(8)} ${content}`]
  }
  return Object.fromEntries(fs.readdirSync(root, { recursive: true }).map(describe))
}

/** The output of a command that must succeed. */
export async function must(place, ...args) {
  const { code, stdout, stderr } = await place.run(args)
  assert.equal(code, 0, stderr)
  return stdout
}

/** The same, for a command that prints a JSON object on each line. */
export async function rows(place, ...args) {
  return (await must(place, ...args, "--json")).split("\n").filter(Boolean).map(JSON.parse)
}

/** A daemon with one turn begun. `begin()` starts another, and `user(script)` acts as the user. */
export async function openProject(t, files) {
  const daemon = await startDaemon(t, { files })
  const { place } = daemon
  const owner = await daemon.claim()
  const begin = (thread_id) => daemon.begin(owner, thread_id)
  return { daemon, place, begin, turn: await begin(), user: (script) => asUser(place, script) }
}

/** The output of a script that runs outside any job, and must succeed. */
export async function asUser(place, script) {
  const { code, stdout, stderr } = await place.run(["-ec", script], { program: "sh" })
  assert.equal(code, 0, stderr)
  return stdout
}

/** A command that must fail in these words, and leave the project as it is. */
export async function refuses(place, args, words) {
  const before = tree(place.root)
  const { code, stderr } = await place.run(args)
  assert.equal(code, 1, stderr)
  assert.match(stderr, words)
  assert.deepEqual(tree(place.root), before)
}

/** A project that is a repository with one commit before any server sees it. */
export async function openRepository(t, files) {
  const daemon = await startDaemon(t, { files })
  const { place } = daemon
  const user = (script) => asUser(place, script)
  await user(`git init -qb main; git config user.name A; git config user.email a@b
    git add .; git commit -qm first`)
  return { place, user, turn: await daemon.begin(await daemon.claim()) }
}

/** Enough files that a change to all of them can be caught in the middle. */
export const NAMES = Array.from({ length: 300 }, (_, n) => `file${String(n).padStart(3, "0")}`)

/**
 * A command line that waits just before it puts its `count`th file in place. Every file is staged
 * by then. The process is still the one that was started, since strace runs beside it.
 */
export function pausing(count) {
  const pause = `inject=renameat2:delay_enter=3600s:when=${count}`
  const options = ["-Dfqq", "--detach-on=execve", "--signal=none", "--trace=renameat2", "-e", pause]
  return (line) => ["strace", ...options, ...line]
}

export function startPausing(place, args, count) {
  const [program, ...line] = pausing(count)([binary, ...args])
  return place.start(line, { program })
}

/** Waits for the pause. Returns `{resume, kill}`. */
export async function paused(child, count) {
  await eventually("the pause", () => child.output.stderr.split("renameat2(").length > count)
  const status = fs.readFileSync(`/proc/${child.pid}/status`, "utf8")
  const resume = () => process.kill(Number(/TracerPid:\s*(\d+)/.exec(status)[1]), "SIGKILL")
  async function kill() {
    child.kill("SIGKILL")
    resume()
    await child.ended
  }
  return { resume, kill }
}
