/** Offsets of quoted text that may start and end inside a line. */
import { occurrences } from "./common.ts"
import { countBelow, isWhole } from "./lines.ts"
import { plainly, TOKEN } from "./spelling.ts"
import { offsetsFromShown, shown, withLineFeeds } from "./text.ts"

export const ENDINGS = /\r\n?|\n/g

export type Span = [start: number, end: number]

/** Where `quoted` stands in `plain`, with no regard for spelling or blank lines. */
export function* looseSpans(plain: string, quoted: string[]): Generator<Span> {
  const keyOf = (line: string) => plainly(line.trim())
  const all = plain.split("\n")
  const hasText = (_: unknown, line: number) => all[line]?.trim()
  const lines = all.filter(hasText)
  const lineStarts = startsOf(all).filter(hasText)
  const keys = lines.map(keyOf)
  const keyStarts = startsOf(keys)
  const haystack = keys.join("\n")
  const wanted = quoted.map(shown).map(keyOf).filter(Boolean).join("\n")
  const columns = new Map<number, number[]>()
  const offsetOf = (at: number) => {
    const line = countBelow(keyStarts, at + 1) - 1
    const known = columns.get(line) ?? columnsOf(lines[line] ?? "")
    columns.set(line, known)
    return (lineStarts[line] ?? 0) + (known[at - (keyStarts[line] ?? 0)] ?? Number.NaN)
  }
  for (const at of occurrences(haystack, wanted)) {
    if (!isWhole(haystack, at, at + wanted.length)) continue
    const span: Span = [offsetOf(at), offsetOf(at + wanted.length)]
    if (!span.some(Number.isNaN)) yield span
  }
}

function startsOf(lines: string[]): number[] {
  const starts = [0]
  for (const line of lines) starts.push((starts.at(-1) ?? 0) + line.length + 1)
  return starts
}

/** For each offset in a line's key, that in the line. There is none inside an ellipsis. */
function columnsOf(line: string): number[] {
  const columns: number[] = []
  let column = line.length - line.trimStart().length
  for (const token of line.trim().match(TOKEN) ?? []) {
    const { length } = plainly(token)
    for (let at = 0; at < length; at++) columns.push(at < token.length ? column + at : Number.NaN)
    column += token.length
  }
  return [...columns, column]
}

/** The text in which quotes are looked for: as `read` shows it, and with LF endings. */
export function plainOf(text: string): string {
  return withLineFeeds(shown(text))
}

/** Moves offsets from the plain text to the real one. */
export function realSpans(text: string, spans: Span[]): Span[] {
  const move = offsetsFromShown(text)
  return withReturns(shown(text), spans).map(([start, end]) => [move(start), move(end)])
}

function withReturns(text: string, spans: Span[]): Span[] {
  let passed = 0
  let next = text.indexOf("\r\n")
  const move = (offset: number): number => {
    for (; next >= 0 && next < offset + passed; passed++) next = text.indexOf("\r\n", next + 2)
    return offset + passed
  }
  return spans.map(([start, end]) => [move(start), move(end)])
}

/** Gives the ending of the line at an offset, for offsets that rise. */
export function endingFinder(text: string): (offset: number) => string {
  if (!text.includes("\r")) return () => "\n"
  const endings = text.matchAll(ENDINGS)
  let last = endings.next().value
  return (offset) => {
    while (last && last.index < offset) {
      const following = endings.next().value
      if (!following) break
      last = following
    }
    return last?.[0] ?? "\n"
  }
}
