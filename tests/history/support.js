// Compares project trees, and reads the record.
import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"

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
