// Compares project trees, and reads the record.
import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"
import { startDaemon } from "../daemon/support.js"
import { eventually } from "../support/place.js"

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
 * Suspends a change to `NAMES` after its first file is staged, and before it is replaced. `start`
 * gives `{child, done}`. If the stop comes too late, `again` takes the change back for another try.
 */
export async function stopWhileStaging(place, start, again) {
  const first = () => fs.statSync(place.path(NAMES[0])).ino
  const isStaged = (name) => name.startsWith(".notioncode-")
  for (let attempt = 0; attempt < 10; attempt++) {
    const untouched = first()
    let watcher
    const staging = new Promise((resolve) => {
      watcher = fs.watch(place.root, (_, name) => isStaged(name) && resolve())
    })
    const { child, done } = start()
    await Promise.race([staging, done])
    child.kill("SIGSTOP")
    watcher.close()
    await eventually("the stop", () => isStopped(child.pid))
    if (first() === untouched && fs.readdirSync(place.root).some(isStaged)) return { child, done }
    child.kill("SIGCONT")
    await again(await done)
  }
  assert.fail("no stop landed while files were staged")
}

/** Or gone. */
function isStopped(pid) {
  try {
    const tasks = fs.readdirSync(`/proc/${pid}/task`)
    return tasks.every((task) => /\) [TZ] /.test(fs.readFileSync(`/proc/${pid}/task/${task}/stat`)))
  } catch {
    return !fs.existsSync(`/proc/${pid}`)
  }
}
