// Reads the code blocks of a page of the manual, and compares what they show with real output.
import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"
import { stripVTControlCharacters } from "node:util"
import { repository } from "../support/place.js"

/** A line that stands for any number of lines. */
const GAP = "..."
/** The same example id must stand for the same real one throughout. */
const ID = /\b(?:job|undo|per|signin|env|thread|turn)[_-][a-z0-9]{6,}\b/
/** Times, commits, ports and console links. */
const CHANGING = [
  /\d{4}-\d\d-\d\d \d\d:\d\d:\d\d/,
  /\b[0-9a-f]{7}\b/,
  /127\.0\.0\.1:\d+/,
  /console#\S+/,
]

/** Each block as `{kind, text}`, where `kind` is all that follows the opening fence. */
export function blocksOf(page) {
  const text = fs.readFileSync(path.join(repository, page), "utf8")
  const blocks = text.matchAll(/^```(.*)\n([\s\S]*?)^```$/gm)
  return [...blocks].map(([, kind, text]) => ({ kind, text }))
}

/** What the page's examples stand for in this run. */
export class Examples {
  #real = new Map()

  set(example, real) {
    this.#real.set(example, real)
  }

  /** The text with each known example replaced. */
  realise(text) {
    const replace = (result, [example, real]) => result.replaceAll(example, real)
    return [...this.#real].reduce(replace, text)
  }

  /** Whether the output is as shown. If it is, the ids in it become known. */
  matches(shown, output) {
    const ids = []
    const variable = new RegExp(`(${[ID, ...CHANGING].map(({ source }) => source).join("|")})`)
    const piece = (text, index) => {
      if (index % 2 === 0) return RegExp.escape(this.realise(text))
      if (!ID.test(text)) return CHANGING.find((kind) => kind.test(text)).source
      if (this.#real.has(text)) return RegExp.escape(this.#real.get(text))
      if (ids.includes(text)) return `\\${ids.indexOf(text) + 1}`
      ids.push(text)
      return `(${ID.source})`
    }
    const line = (text) =>
      text.trim() === GAP ? "(?:.*\\n)*?" : `${text.split(variable).map(piece).join("")}\\n`
    const pattern = new RegExp(`^${linesOf(shown).map(line).join("")}$`)
    const found = pattern.exec(`${linesOf(output).join("\n")}\n`)
    if (!found) return false
    for (const [index, id] of ids.entries()) this.set(id, found[index + 1])
    return true
  }

  check(shown, output) {
    assert.ok(this.matches(shown, output), `The page shows:\n${shown}\nThe output is:\n${output}`)
  }
}

/** As a reader sees them: without colours, or white space at the ends. */
function linesOf(text) {
  const lines = stripVTControlCharacters(text).trim().split("\n")
  return lines.map((line) => line.trimEnd())
}
