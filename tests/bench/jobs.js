// The jobs that any contender can be given. Each returns `{ms, reply}`, and checks the result off
// the clock.
import assert from "node:assert/strict"
import fs from "node:fs"
import { MARKED_FILES, NEEDLE, textOf } from "./inputs.js"
import { timed } from "./samples.js"

export function expectIn({ text }, ...wanted) {
  const missing = wanted.find((words) => !text.includes(words))
  assert.ok(missing === undefined, `the reply lacks "${missing}": ${text.slice(0, 300)}`)
}

/** `lines` is `{first, count, atEnd}`; without it, the whole file. */
export function read(verbs, file, lines) {
  const wanted = lines
    ? file.lines.slice(lines.first - 1, lines.first - 1 + lines.count)
    : file.lines
  // A peer that counts from the end may take the final newline for a line.
  return timed(
    () => verbs.read(file, lines),
    (reply) => expectIn(reply, ...wanted.slice(lines?.atEnd ? 1 : 0)),
  )
}

export function edit(verbs, file) {
  const [before, after] = file.revise()
  return timed(
    () => verbs.edit(file, before, after),
    () => file.checkOnDisk(),
  )
}

/** Of a file that is not there, since one peer overwrites only what it has read. */
export function write(verbs, file) {
  file.revise()
  fs.rmSync(file.path, { force: true })
  const content = textOf(file.lines)
  return timed(
    () => verbs.write(file, content),
    () => file.checkOnDisk(),
  )
}

function findsMarked(folder) {
  return ({ text }) => {
    const found = [...new Set(text.match(/file\d+\.\w+/g))]
    assert.deepEqual(
      found.sort(),
      folder.marked.toSorted(),
      `the wrong files were found: ${text.slice(0, 300)}`,
    )
  }
}

export function search(verbs, folder) {
  return timed(() => verbs.search(folder, NEEDLE), findsMarked(folder))
}

export function glob(verbs, folder) {
  return timed(() => verbs.glob(folder, MARKED_FILES), findsMarked(folder))
}

export function shell(verbs, command = "echo hi", output = /^hi$/m) {
  return timed(
    () => verbs.shell(command),
    ({ text }) => assert.ok(output.test(text), `the reply lacks ${output}: ${text.slice(0, 300)}`),
  )
}

/** One call of each everyday kind. */
export async function everyday(verbs, file, folder) {
  await read(verbs, file)
  await edit(verbs, file)
  await search(verbs, folder)
  await shell(verbs)
}
