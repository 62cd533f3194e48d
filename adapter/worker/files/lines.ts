/** Finds lines that a model has quoted. */
import { shown } from "./text.ts"

const NEAREST_LINES = 12
const NEAREST_WIDTH = 240
/** A line that occurs more often than this says nothing about where the model meant. */
const TELLING_OCCURRENCES = 8

export function withoutReturn(line: string): string {
  return line.endsWith("\r") ? line.slice(0, -1) : line
}

/** What is left of a line when white space does not count. */
export function looseKey(line: string): string {
  return shown(line).trim().replace(/\s+/g, " ")
}

/**
 * Every index, from `start` on, at which `wanted` stands in `lines`. Linear, by Knuth, Morris and
 * Pratt.
 */
export function* occurrences(lines: string[], wanted: string[], start = 0): Generator<number> {
  const borders = [0]
  const advance = (matched: number, line: string | undefined): number => {
    let length = matched
    while (length > 0 && wanted[length] !== line) length = borders[length - 1] ?? 0
    return wanted[length] === line ? length + 1 : 0
  }
  for (let at = 1; at < wanted.length; at++) borders.push(advance(borders[at - 1] ?? 0, wanted[at]))
  for (let at = start, matched = 0; at < lines.length; at++) {
    matched = advance(matched, lines[at])
    if (matched === wanted.length) yield at + 1 - matched
  }
}

/**
 * The end of an error message: the part of the file that most resembles `wanted`. Both are loose
 * keys.
 */
export function nearest(lines: string[], keys: string[], wanted: string[]): string {
  const start = sharedLines(keys, wanted) ?? similarLine(keys, wanted.find(Boolean) ?? "")
  if (start === undefined) return "Read the file again and quote it exactly."
  const text = lines
    .slice(start, start + Math.min(wanted.length, NEAREST_LINES))
    .map(
      (line, index) =>
        `${start + index + 1}: ${shown(withoutReturn(line).slice(0, NEAREST_WIDTH))}`,
    )
  return `The nearest text is:\n${text.join("\n")}`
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

/**
 * The line with the longest start and end in common with `wanted`, if that is at least a third of
 * it.
 */
function similarLine(keys: string[], wanted: string): number | undefined {
  let best: number | undefined
  let bestScore = wanted.length / 3
  for (const [index, key] of keys.entries()) {
    const most = Math.min(key.length, wanted.length)
    let head = 0
    while (head < most && key[head] === wanted[head]) head++
    let tail = 0
    while (head + tail < most && key.at(-1 - tail) === wanted.at(-1 - tail)) tail++
    if (head + tail > bestScore) [best, bestScore] = [index, head + tail]
  }
  return best
}
