/**
 * Restates a patch's hunks in the file's own bytes. Upstream copies context lines from the patch into the file, so
 * any difference in white space, ending or encoding would change a line that the patch only quotes.
 */
import { looseKey, nearest, occurrences, withoutReturn } from "./lines.ts"
import { type Hunk, patchError } from "./patch-syntax.ts"
import { literal, requireStorable, type Text } from "./text.ts"

const STRICT_TO_LOOSE = [withoutReturn, (line: string) => line.trimEnd(), looseKey]

export interface Restated {
  /** The file as upstream should see it: its last line ends like the others. */
  view: string
  /** The lines of the hunks, `@@` included. */
  lines: string[]
  /** How many lines the result must have. */
  lineCount: number
  /** The ending that was added to the view, and must come off the result. */
  addedEnding: string
}

export function restateHunks(file: Text, path: string, hunks: Hunk[]): Restated {
  const lastEnding = file.text[file.text.lastIndexOf("\n") - 1] === "\r" ? "\r\n" : "\n"
  const addedEnding = file.text === "" || file.text.endsWith("\n") ? "" : lastEnding
  const view = file.text + addedEnding
  const present = view.split("\n").slice(0, -1)
  const finder = new Finder(present, path)
  const lines: string[] = []
  let lineCount = present.length
  let quotedTo = 0
  let cursor = 0
  let anchored = false

  for (const hunk of hunks) {
    if (hunk.anchor) cursor = finder.find([literal(hunk.anchor)], cursor, hunk, "first") + 1
    anchored ||= hunk.anchor !== ""
    if (!hunk.lines.length) continue
    const wanted = hunk.lines.filter((line) => line[0] !== "+").map((line) => literal(line.slice(1)))
    const pick = hunk.atEnd ? "last" : anchored ? "first" : "only"
    cursor = wanted.length ? finder.find(wanted, cursor, hunk, pick) : present.length

    // Upstream takes the first place that fits. Where that may be the wrong one, quote all the way to the right one.
    const continues = pick !== "only" || !wanted.length
    if (!continues || !lines.length) lines.push("@@")
    if (continues) for (const line of present.slice(quotedTo, cursor)) lines.push(` ${line}`)

    let neighbour = present[cursor] ?? present[cursor - 1]
    for (const line of hunk.lines) {
      if (line[0] === "+") {
        requireStorable(file, path, line)
        lines.push(literal(line) + (neighbour?.endsWith("\r") ? "\r" : ""))
        lineCount++
      } else {
        neighbour = present[cursor++]
        lines.push(`${line[0]}${neighbour}`)
        if (line[0] === "-") lineCount--
      }
    }
    quotedTo = cursor
    anchored = false
  }
  return { view, lines, lineCount, addedEnding }
}

/** Undoes what upstream does to the end of a file: it drops a last empty line, and always ends the last line. */
export function restoreEnd(text: string, lineCount: number, addedEnding: string): string {
  let count = 0
  for (let at = text.indexOf("\n"); at >= 0; at = text.indexOf("\n", at + 1)) count++
  const whole = count < lineCount ? `${text}\n` : text
  if (!addedEnding) return whole
  return whole.slice(0, whole.endsWith(addedEnding) ? -addedEnding.length : -1)
}

class Finder {
  private readonly keyed = new Map<(line: string) => string, string[]>()

  constructor(
    private readonly lines: string[],
    private readonly path: string,
  ) {}

  /** With `only`, the first exact place is taken, as the patch format has it, but a loose one must be the only one. */
  find(wanted: string[], start: number, hunk: Hunk, pick: "first" | "only" | "last"): number {
    const from = pick === "last" ? Math.max(start, this.lines.length - wanted.length) : start
    for (const key of STRICT_TO_LOOSE) {
      const places = occurrences(this.keys(key), wanted.map(key), from)
      const first = places.next()
      if (first.done) continue
      if (pick === "only" && key === looseKey && !places.next().done) {
        throw patchError(
          hunk.number,
          `these lines fit several places in ${this.path}, so they are ambiguous. Add context.`,
        )
      }
      return first.value
    }
    const closest = nearest(this.lines, this.keys(looseKey), wanted.map(looseKey))
    throw patchError(hunk.number, `Failed to find expected lines in ${this.path}. ${closest}`)
  }

  private keys(key: (line: string) => string): string[] {
    const keys = this.keyed.get(key) ?? this.lines.map(key)
    this.keyed.set(key, keys)
    return keys
  }
}
