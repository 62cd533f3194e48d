// The files that every contender works on. Each has `name`, relative to the project, and `path`.
import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import fs from "node:fs"
import path from "node:path"
import { repository } from "../support/place.js"

export const KIB = 2 ** 10
export const MIB = 2 ** 20
export const NEEDLE = "needle_in_the_tree"
export const MARKED_FILES = "*.marked"

const LINE_BYTES = 64
const FILES_PER_FOLDER = 100
const MARKED_COUNT = 10
const LARGEST_SOURCE = 256 * KIB

const line = (words) => `// ${words} `.padEnd(LINE_BYTES - 1, "abcdefghij ").replace(/ $/, ".")

/** Distinct lines, of `bytes` in all, rounded up to a whole line. */
export function linesOf(bytes, label = "text") {
  return Array.from({ length: Math.ceil(bytes / LINE_BYTES) }, (_, index) =>
    line(`${label} line ${index + 1}`),
  )
}

export const textOf = (lines) => `${lines.join("\n")}\n`

export class TextFile {
  #revision = 0

  constructor(place, name, bytes) {
    Object.assign(this, { name, lines: linesOf(bytes, name) })
    this.path = place.write(name, textOf(this.lines))
  }

  /** Expects a new middle line from now on, and returns the old one and the new. */
  revise() {
    const middle = this.lines.length >> 1
    const before = this.lines[middle]
    this.lines[middle] = line(`revision ${++this.#revision}`)
    return [before, this.lines[middle]]
  }

  checkOnDisk() {
    assert.ok(
      fs.readFileSync(this.path, "utf8") === textOf(this.lines),
      `${this.name} has the wrong content`,
    )
  }
}

/**
 * Folders of 100 files of 2 KiB. Those in `marked` hold the needle, and have names that match
 * `MARKED_FILES`.
 */
export function tree(place, name, count, markedCount = MARKED_COUNT) {
  const marked = []
  const body = textOf(linesOf(2 * KIB - LINE_BYTES))
  for (let index = 0; index < count; index++) {
    const isMarked = marked.length < markedCount && index % Math.floor(count / markedCount) === 0
    const file = `file${index}.${isMarked ? "marked" : "js"}`
    if (isMarked) marked.push(file)
    const folder = `${name}/folder${Math.floor(index / FILES_PER_FOLDER)}`
    place.write(`${folder}/${file}`, `${body}${line(`${isMarked ? NEEDLE : "file"} ${index}`)}\n`)
  }
  return { name, path: place.path(name), marked }
}

/** Copies source files of the tests' own packages, picked evenly, and returns their names. */
export function realTree(place, name, count) {
  const cwd = path.join(repository, "tests/node_modules")
  const isUsual = (file) => {
    const { size } = fs.statSync(path.join(cwd, file))
    return size > 0 && size <= LARGEST_SOURCE && !file.includes("node_modules")
  }
  const all = fs.globSync("**/*.{js,ts,pyi}", { cwd }).filter(isUsual).sort()
  assert.ok(all.length >= count, `the tests' packages have only ${all.length} source files`)
  return Array.from({ length: count }, (_, index) => {
    const file = all[Math.floor((index * all.length) / count)]
    place.write(`${name}/${file}`, fs.readFileSync(path.join(cwd, file)))
    return `${name}/${file}`
  })
}

export function git(place, ...args) {
  const settings = [
    "user.name=Benchmark",
    "user.email=benchmark@example.com",
    "gc.auto=0",
    "maintenance.auto=false",
  ]
  const options = { cwd: place.root, env: place.env, encoding: "utf8" }
  return execFileSync("git", [...settings.flatMap((setting) => ["-c", setting]), ...args], options)
}

export function commitAll(place) {
  git(place, "init", "--quiet")
  // Straight into one pack, in place of a file for each object.
  git(place, "-c", "core.bigFileThreshold=1", "-c", "core.compression=0", "add", ".")
  git(place, "commit", "--quiet", "--allow-empty", "--message=Start")
}

/** So that writing the inputs back to disk does not fall into a measurement. */
export function flush(place) {
  execFileSync("sync", ["--file-system", place.root])
}
