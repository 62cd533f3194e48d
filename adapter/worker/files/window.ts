/**
 * Upstream's `read` is given only the lines that it shows, and one on each side. Its reply then gets
 * the numbers of the whole file.
 */
import type { Input, Result } from "../protocol.ts"
import type { Source } from "./source.ts"

const DEFAULT_LINES = 2000
const CAPPED = /^\(Output capped at (.+)\. Showing lines /
const OUT_OF_RANGE = /^Offset (\d+) is out of range for this file \((\d+) lines\)$/

interface Display {
  path: string
  truncated: boolean
  text?: string
  lineStart: number
  lineEnd: number
  totalLines: number
}

/** Moves `source` to the window. Gives the input for that, and the number of its lines. */
export function windowOf(input: Input, source?: Source): { input: Input; lines: number } {
  const offset = Number(input.offset) || 1
  const limit = Number(input.limit ?? DEFAULT_LINES)
  // With the line before, upstream still knows an offset past the end.
  if (source?.isText && Number.isSafeInteger(input.offset) && offset > 2) source.skip(offset - 2)
  const own = offset - (source?.skipped ?? 0)
  return { input: own === offset ? input : { ...input, offset: own }, lines: own + limit }
}

/** Gives the file its name and its lines back, and drops upstream's second copy of the text. */
export function complete(result: Result, source: Source): void {
  const given = result.metadata.display as Display | undefined
  if (!given) return
  const { text = "", ...display } = given
  const heading = (path: string) => `<path>${path}</path>\n<type>file</type>\n<content>\n`
  const rest = after(result.output, heading(given.path))
  // No line holds a newline, and each has a number, so the first gap ends them.
  const bodyEnd = rest.indexOf("\n\n")
  const ending = rest.slice(bodyEnd + 2)
  const cap = CAPPED.exec(ending)?.[1]
  display.path = source.path
  display.lineStart += source.skipped
  display.lineEnd += source.skipped
  display.totalLines += source.skipped + (display.truncated && !cap ? source.linesLeft() : 0)
  const numbered = (line: string, at: number) => `${display.lineStart + at}: ${line}`
  const isRenumbered = source.skipped > 0 && bodyEnd > 0
  const body = isRenumbered ? text.split("\n").map(numbered).join("\n") : rest.slice(0, bodyEnd)
  const closing = after(ending, footer(given, cap))
  result.output = `${heading(source.path)}${body}\n\n${footer(display, cap)}${closing}`
  result.metadata.display = display
}

/** The same for an offset past the end. */
export function ofWholeFile(error: unknown, { skipped }: Source): unknown {
  if (!(error instanceof Error) || !OUT_OF_RANGE.test(error.message)) return error
  return new Error(error.message.replace(/\d+/g, (number) => `${Number(number) + skipped}`))
}

function footer({ lineStart, lineEnd, totalLines, truncated }: Display, cap?: string): string {
  const showing = `Showing lines ${lineStart}-${lineEnd}`
  const next = `Use offset=${lineEnd + 1} to continue.`
  if (cap) return `(Output capped at ${cap}. ${showing}. ${next})`
  if (truncated) return `(${showing} of ${totalLines}. ${next})`
  return `(End of file - total ${totalLines} lines)`
}

/** Fails if upstream's words have changed, because the reply would then be false. */
function after(text: string, words: string): string {
  if (text.startsWith(words)) return text.slice(words.length)
  throw new Error(`This OpenCode's read does not say ${JSON.stringify(words)}. Report this bug.`)
}
