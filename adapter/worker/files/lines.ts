/** The lines of a file, and the places where they fit what a model has quoted. */
import { commonEnds, occurrences } from "./common.ts"
import { levelIn } from "./indentation.ts"
import { plainly } from "./spelling.ts"
import { endingOf, shown, splitLines, withoutEnding } from "./text.ts"

const NEAREST_LINES = 12
const NEAREST_WIDTH = 240
/** A line that occurs more often than this says nothing about where the model meant. */
const TELLING_OCCURRENCES = 8
/** An index of the lines costs about as much as this many searches without one. */
const SEARCHES_BEFORE_INDEX = 8

/** From strict to loose. `sparse` is `loose` with no regard for blank lines. */
export const FITS = ["exact", "trimmed", "loose", "sparse"] as const
export type Fit = (typeof FITS)[number]

export interface Place {
  start: number
  end: number
  /** For each quoted line, the file's. A blank one may have none. */
  lines: (number | undefined)[]
}

/** What is left of a line when its spelling does not count. */
export function looseKey(line: string): string {
  return plainly(shown(line).trim())
}

const KEYS = {
  exact: shown,
  trimmed: (line: string) => shown(line).trimEnd(),
  loose: looseKey,
  sparse: looseKey,
}

export class Lines {
  readonly bodies: string[]
  readonly endings: string[]
  private readonly haystacks = new Map<Fit, Haystack>()
  private knownLevel?: string
  private words?: Map<string, number[]>

  constructor(text: string) {
    const lines = splitLines(text)
    this.bodies = lines.map(withoutEnding)
    this.endings = lines.map(endingOf)
  }

  /** One level of indentation. */
  level(): string {
    this.knownLevel ??= levelIn(this.bodies)
    return this.knownLevel
  }

  /** Every place of `quoted` from the line `start` on, in order. */
  *places(quoted: string[], fit: Fit, start = 0): Generator<Place> {
    const keys = quoted.map(KEYS[fit])
    const wanted = fit === "sparse" ? keys.filter(Boolean) : keys
    if (!wanted.length) return
    for (const found of this.haystack(fit).find(wanted, start)) {
      const lines = fit === "sparse" ? this.withBlanks(keys, found, start) : found
      const first = lines.find((line) => line !== undefined) ?? 0
      const last = lines.findLast((line) => line !== undefined) ?? 0
      yield { start: first, end: last + 1, lines }
    }
  }

  /** The lines that hold `part`, which must have a word and may not cut one. */
  containing(part: string): number[] {
    const wanted = looseKey(part)
    const isIn = (key: string) =>
      occurrences(key, wanted).some((at) => isWhole(key, at, at + wanted.length))
    const { keys } = this.haystack("loose")
    this.words ??= linesByWord(keys)
    const lists = (wanted.match(/\w+/g) ?? []).map((word) => this.words?.get(word) ?? [])
    const rarest = lists.sort((one, other) => one.length - other.length)[0] ?? []
    return rarest.filter((line) => isIn(keys[line] ?? ""))
  }

  /** The end of an error message: the part of the file that most resembles `quoted`. */
  nearest(quoted: string[]): string {
    const { keys } = this.haystack("loose")
    const wanted = quoted.map(looseKey)
    const start = sharedLines(keys, wanted) ?? similarLine(keys, wanted.find(Boolean) ?? "")
    if (start === undefined) return "Read the file again and quote it exactly."
    const text = this.bodies
      .slice(start, start + Math.min(wanted.length, NEAREST_LINES))
      .map((line, index) => `${start + index + 1}: ${shown(line.slice(0, NEAREST_WIDTH))}`)
    return `The nearest text is:\n${text.join("\n")}`
  }

  private haystack(fit: Fit): Haystack {
    const known = this.haystacks.get(fit)
    if (known) return known
    const keys = fit === "sparse" ? this.haystack("loose").keys : this.bodies.map(KEYS[fit])
    const haystack = new Haystack(keys, fit === "sparse")
    this.haystacks.set(fit, haystack)
    return haystack
  }

  /** Gives the quote's blank lines those of the file that lie beside the `found` ones. */
  private withBlanks(keys: string[], found: number[], start: number): Place["lines"] {
    const isBlank = (line: number) => line >= start && this.bodies[line]?.trim() === ""
    const leading = keys.findIndex(Boolean)
    let next = found[0] ?? 0
    let spare = leading
    for (; spare > 0 && isBlank(next - 1); spare--) next--
    let taken = 0
    return keys.map((key, at) => {
      if (at < spare) return undefined
      if (key) next = found[taken++] ?? next
      else if (!isBlank(next)) return undefined
      return next++
    })
  }
}

/** Whether neither end of this part of `text` is inside a word. */
export function isWhole(text: string, start: number, end: number): boolean {
  return [start, end].every((at) => at === 0 || !/^\w\w$/.test(text.slice(at - 1, at + 1)))
}

/** The keys of a file's lines. Many searches in it together take near-linear time. */
class Haystack {
  readonly keys: string[]
  /** The line of each key, if blank ones were left out. */
  private readonly lines?: number[]
  private index?: Map<string | undefined, number[]>
  private searches = 0

  constructor(keys: string[], skipsBlanks: boolean) {
    this.keys = skipsBlanks ? keys.filter(Boolean) : keys
    if (skipsBlanks) this.lines = [...keys.keys()].filter((line) => keys[line])
  }

  /** The lines of each occurrence. */
  *find(wanted: string[], start: number): Generator<number[]> {
    const from = this.lines ? countBelow(this.lines, start) : start
    for (const at of this.starts(wanted, from))
      yield wanted.map((_, offset) => this.lines?.[at + offset] ?? at + offset)
  }

  private *starts(wanted: string[], from: number): Generator<number> {
    this.searches++
    if (this.searches > SEARCHES_BEFORE_INDEX)
      this.index ??= Map.groupBy(this.keys.keys(), (at) => this.keys[at])
    const lists = this.index ? wanted.map((key) => this.index?.get(key) ?? []) : []
    const rarest = lists.toSorted((one, other) => one.length - other.length)[0]
    if (!rarest || rarest.length * wanted.length > this.keys.length) {
      yield* occurrences(this.keys, wanted, from)
      return
    }
    const offset = lists.indexOf(rarest)
    for (let next = countBelow(rarest, from + offset); next < rarest.length; next++) {
      const start = (rarest[next] ?? 0) - offset
      if (wanted.every((key, at) => this.keys[start + at] === key)) yield start
    }
  }
}

function linesByWord(keys: string[]): Map<string, number[]> {
  const words = new Map<string, number[]>()
  for (const [line, key] of keys.entries()) {
    for (const word of new Set(key.match(/\w+/g))) {
      const lines = words.get(word) ?? []
      lines.push(line)
      words.set(word, lines)
    }
  }
  return words
}

export function countBelow(sorted: number[], limit: number): number {
  let [low, high] = [0, sorted.length]
  while (low < high) {
    const middle = (low + high) >>> 1
    if ((sorted[middle] ?? 0) < limit) low = middle + 1
    else high = middle
  }
  return low
}

function sharedLines(keys: string[], wanted: string[]): number | undefined {
  const offsets = Map.groupBy(wanted.keys(), (index) => wanted[index])
  const votes = new Map<number, number>()
  let best: number | undefined
  for (const [index, key] of keys.entries()) {
    for (const offset of (key && offsets.get(key)?.slice(0, TELLING_OCCURRENCES)) || []) {
      const start = Math.max(index - offset, 0)
      const score = (votes.get(start) ?? 0) + key.length
      votes.set(start, score)
      if (best === undefined || score > (votes.get(best) ?? 0)) best = start
    }
  }
  return best
}

/** The line with the most in common with `wanted` at its ends, if that is over a third of it. */
export function similarLine(keys: string[], wanted: string): number | undefined {
  let best: number | undefined
  let bestScore = wanted.length / 3
  for (const [index, key] of keys.entries()) {
    const [head, tail] = commonEnds(key, wanted)
    if (head + tail > bestScore) [best, bestScore] = [index, head + tail]
  }
  return best
}
