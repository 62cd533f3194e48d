/**
 * Restates a patch's hunks in the file's own bytes. Upstream copies context lines from the patch
 * into the file, so any difference in white space, ending or encoding would change a line that the
 * patch only quotes.
 */
import { indentOf, reindenter } from "./indentation.ts"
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

  // Lines with no context go at the end, whatever hunks follow them.
  const appends = (hunk: Hunk) =>
    !hunk.anchor && hunk.lines.length > 0 && hunk.lines.every((line) => line[0] === "+")
  for (const given of hunks.toSorted(
    (one, other) => Number(appends(one)) - Number(appends(other)),
  )) {
    if (given.anchor) cursor = finder.findAnchor(given, cursor) + 1
    anchored ||= given.anchor !== ""
    if (!given.lines.length) continue
    const { hunk, pick, at } = finder.findHunk(given, cursor, anchored ? "first" : "only")
    const wanted = quotedBy(hunk)
    cursor = at
    const indent = indenterFor(hunk, present.slice(at, at + wanted.length))

    // Upstream takes the first place that fits. Where that may be the wrong one, quote all the way
    // to the right one.
    const continues = pick !== "only"
    if (!continues || !lines.length) lines.push("@@")
    if (continues) for (const line of present.slice(quotedTo, cursor)) lines.push(` ${line}`)

    let neighbour = present[cursor] ?? present[cursor - 1]
    for (const line of hunk.lines) {
      if (line[0] === "+") {
        requireStorable(file, path, line)
        lines.push(`+${literal(indent(line.slice(1)))}${neighbour?.endsWith("\r") ? "\r" : ""}`)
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

/**
 * Undoes what upstream does to the end of a file: it drops a last empty line, and always ends the
 * last line.
 */
export function restoreEnd(text: string, lineCount: number, addedEnding: string): string {
  let count = 0
  for (let at = text.indexOf("\n"); at >= 0; at = text.indexOf("\n", at + 1)) count++
  const whole = count < lineCount ? `${text}\n` : text
  if (!addedEnding) return whole
  return whole.slice(0, whole.endsWith(addedEnding) ? -addedEnding.length : -1)
}

function quotedBy(hunk: Hunk): string[] {
  return hunk.lines.filter((line) => line[0] !== "+").map((line) => literal(line.slice(1)))
}

/** A model that quotes the indentation of the lines it removes knows that of the lines it adds. */
function indenterFor(hunk: Hunk, present: string[]): (line: string) => string {
  const old = hunk.lines.filter((line) => line[0] !== "+")
  const removedRightly = old.flatMap((line, index) =>
    line[0] === "-" && line.slice(1).trim()
      ? [indentOf(line.slice(1)) === indentOf(present[index] ?? "")]
      : [],
  )
  if (removedRightly.length && removedRightly.every(Boolean)) return (line) => line
  const added = hunk.lines.filter((line) => line[0] === "+").map((line) => line.slice(1))
  return reindenter(quotedBy(hunk), present, added)
}

/**
 * With `only`, the first exact place is taken, as the patch format has it, but a loose one must be
 * the only one.
 */
type Pick = "first" | "only" | "last" | "near the end"

class Finder {
  private readonly keyed = new Map<(line: string) => string, string[]>()

  constructor(
    private readonly lines: string[],
    private readonly path: string,
  ) {}

  findAnchor(hunk: Hunk, start: number): number {
    const wanted = [literal(hunk.anchor)]
    return this.find(wanted, start, hunk, "first") ?? this.refuse(wanted, hunk)
  }

  /**
   * As upstream does, it forgives a stray blank line at a hunk's end, and an `End of File` that is
   * not quite there.
   */
  findHunk(given: Hunk, start: number, usual: Pick): { hunk: Hunk; pick: Pick; at: number } {
    if (!quotedBy(given).length) return { hunk: given, pick: "last", at: this.lines.length }
    const shorter =
      given.lines.at(-1) === " " ? [{ ...given, lines: given.lines.slice(0, -1) }] : []
    for (const hunk of [given, ...shorter].filter((hunk) => quotedBy(hunk).length)) {
      for (const pick of given.atEnd ? (["last", "near the end"] as const) : [usual]) {
        const at = this.find(quotedBy(hunk), start, hunk, pick)
        if (at !== undefined) return { hunk, pick, at }
      }
    }
    return this.refuse(quotedBy(given), given)
  }

  private find(wanted: string[], start: number, hunk: Hunk, pick: Pick): number | undefined {
    const end =
      pick === "last" ? this.lines.length : this.lines.findLastIndex((line) => line.trim()) + 1
    const from = pick === "first" || pick === "only" ? start : Math.max(start, end - wanted.length)
    for (const key of STRICT_TO_LOOSE) {
      const places = occurrences(this.keys(key), wanted.map(key), from)
      const first = places.next()
      if (first.done) continue
      if (pick === "only" && key !== withoutReturn && !places.next().done) {
        throw patchError(
          hunk.number,
          `these lines fit several places in ${this.path}, so they are ambiguous. Add context.`,
        )
      }
      return first.value
    }
    return undefined
  }

  private refuse(wanted: string[], hunk: Hunk): never {
    const closest = nearest(this.lines, this.keys(looseKey), wanted.map(looseKey))
    throw patchError(hunk.number, `Failed to find expected lines in ${this.path}. ${closest}`)
  }

  private keys(key: (line: string) => string): string[] {
    const keys = this.keyed.get(key) ?? this.lines.map(key)
    this.keyed.set(key, keys)
    return keys
  }
}
