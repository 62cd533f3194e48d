/**
 * Restates an edit in the file's own bytes, so that upstream finds it at its first, exact attempt.
 * Its later attempts guess: they accept different words, pick one of several places, and take
 * quadratic time.
 */
import { indentOf, reindenter } from "./indentation.ts"
import { looseKey, nearest, occurrences, withoutReturn } from "./lines.ts"
import { endsWithRawByte, literal, requireStorable, type Text } from "./text.ts"

/** Longer text is only matched loosely as whole lines. */
const MAX_LOOSE_FRAGMENT = 1000

export interface Edit {
  oldString: string
  newString: string
}

/** Offsets into the text with LF endings, and the edit as it applies there. */
interface Match extends Edit {
  spans: [start: number, end: number][]
}

export function restate(
  file: Text,
  path: string,
  edit: Edit,
  all: boolean,
): Edit & { count: number } {
  const plain = file.text.replaceAll("\r\n", "\n")
  // The file's own BOM is no part of its text, though a model may quote it.
  const bom =
    file.encoding !== "utf-8" && edit.oldString.length > 1 && edit.oldString[0] === "\uFEFF"
      ? /^\uFEFF/
      : /^/
  const asInFile = (text: string) => literal(text.replace(bom, "")).replaceAll("\r\n", "\n")
  const wanted = { oldString: asInFile(edit.oldString), newString: asInFile(edit.newString) }
  const match = exact(plain, wanted) ?? loose(plain, path, wanted)
  const spans =
    plain.length === file.text.length ? match.spans : withReturns(file.text, match.spans)
  const [start, end] = spans[0] ?? [0, 0]
  const found = file.text.slice(start, end)
  const unambiguous = all
    ? spans.every((span) => file.text.slice(...span) === found) &&
      positions(file.text, found).length === spans.length
    : spans.length === 1 && file.text.indexOf(found) === file.text.lastIndexOf(found)
  if (!unambiguous) {
    throw new Error(
      "Found multiple matches for " +
        `oldString${all ? " that differ in white space or line endings" : ""}, so the edit ` +
        "is ambiguous. Provide more surrounding context to make the match unique.",
    )
  }
  // In Shift-JIS, GB18030 and Big5 the later bytes of a character can look like ASCII, and in
  // ISO-2022 all of them do.
  const mayBeInside = (at: number) =>
    file.legacy ? /^[0-9@-~]/.test(found) && endsWithRawByte(file.text, at) : false
  if (spans.some(([at]) => mayBeInside(at)) || (all && file.text.includes("\x1b$"))) {
    throw new Error(
      `${path} is not UTF-8, and oldString may start inside one of its characters. Quote ` +
        "other text.",
    )
  }
  const storable = (line: string) => requireStorable(file, path, line)
  const newString = replacement(found, match, endingNear(file.text, start), storable)
  return { oldString: found, newString, count: spans.length }
}

function positions(text: string, wanted: string): number[] {
  const found: number[] = []
  for (let at = text.indexOf(wanted); at >= 0; at = text.indexOf(wanted, at + wanted.length))
    found.push(at)
  return found
}

function exact(plain: string, edit: Edit): Match | undefined {
  const starts = positions(plain, edit.oldString)
  return starts.length
    ? { ...edit, spans: starts.map((at) => [at, at + edit.oldString.length]) }
    : undefined
}

function loose(plain: string, path: string, edit: Edit): Match {
  if (!edit.oldString.trim()) {
    throw new Error(
      "oldString is only white space that is not in the file, so it is ambiguous. Quote " +
        "some text too.",
    )
  }
  // A final newline on both sides is no part of the change.
  const trim = edit.oldString.endsWith("\n") && edit.newString.endsWith("\n")
  const oldString = trim ? edit.oldString.slice(0, -1) : edit.oldString
  const newString = trim ? edit.newString.slice(0, -1) : edit.newString
  const withNewline = oldString.endsWith("\n") ? 1 : 0
  const wanted = oldString.slice(0, oldString.length - withNewline).split("\n")
  const wantedKeys = wanted.map(looseKey)
  const lines = plain.split("\n")
  const keys = lines.map(looseKey)
  const offsets = [0]
  for (const line of lines) offsets.push((offsets.at(-1) ?? 0) + line.length + 1)
  const spans = Array.from(occurrences(keys, wantedKeys), (at): [number, number] => [
    offsets[at] ?? 0,
    Math.min((offsets[at + wanted.length] ?? 0) - 1 + withNewline, plain.length),
  ])
  if (spans.length) return { oldString, newString, spans }

  const fragment = looseFragment(plain, edit)
  if (fragment) return fragment
  throw new Error(
    `Could not find oldString in ${path}. It may differ from the file in white space only. ` +
      nearest(lines, keys, wantedKeys),
  )
}

/** Part of one line, with other gaps between its words. */
function looseFragment(plain: string, edit: Edit): Match | undefined {
  const oldString = edit.oldString.trim()
  if (oldString.includes("\n") || oldString.length > MAX_LOOSE_FRAGMENT) return undefined
  const [before = "", after = ""] = edit.oldString.split(oldString)
  const words = oldString.split(/\s+/).map((word) => word.replace(/[^\w]/g, "\\$&"))
  // White space around the quote still means that a word starts or ends there.
  const pattern = new RegExp(
    `${before && "(?<!\\S)"}${words.join("[^\\S\\n]+")}${after && "(?!\\S)"}`,
    "g",
  )
  const spans = Array.from(plain.matchAll(pattern), (hit): [number, number] => [
    hit.index,
    hit.index + hit[0].length,
  ])
  let newString = edit.newString.startsWith(before)
    ? edit.newString.slice(before.length)
    : edit.newString
  if (newString.endsWith(after)) newString = newString.slice(0, newString.length - after.length)
  return spans.length ? { oldString, newString, spans } : undefined
}

/** Moves offsets from the text with LF endings to the real one. */
function withReturns(text: string, spans: Match["spans"]): Match["spans"] {
  let passed = 0
  let next = text.indexOf("\r\n")
  const move = (offset: number): number => {
    for (; next >= 0 && next < offset + passed; passed++) next = text.indexOf("\r\n", next + 2)
    return offset + passed
  }
  return spans.map(([start, end]) => [move(start), move(end)])
}

function endingNear(text: string, offset: number): string {
  const following = text.indexOf("\n", offset)
  return text[(following < 0 ? text.lastIndexOf("\n") : following) - 1] === "\r" ? "\r\n" : "\n"
}

/** The new text, in which lines that the edit only repeats are the file's own, endings included. */
function replacement(
  found: string,
  edit: Edit,
  ending: string,
  storable: (line: string) => void,
): string {
  const present = found.split("\n")
  const quoted = edit.oldString.split("\n")
  const lines = edit.newString.split("\n")
  const sources = repeatedLines(quoted, lines)
  // A quote often starts at its first word, and is exact from there on. Then only the first line
  // lacks its indentation.
  const startsAtWord =
    indentOf(quoted[0] ?? "") === "" &&
    quoted
      .slice(1)
      .every((line, index) => !line.trim() || indentOf(line) === indentOf(present[index + 1] ?? ""))
  const lead = startsAtWord && quoted[0] && indentOf(lines[0] ?? "") === "" ? indentOf(found) : ""
  const indent = startsAtWord ? (line: string) => line : reindenter(quoted, present, lines)
  return lines
    .map((line, index) => {
      const source = sources[index] ?? -1
      const own = present[source]
      const ended = source < present.length - 1
      if (own === undefined) storable(line)
      const body =
        own === undefined
          ? (index === 0 && line ? lead : "") + indent(line)
          : ended
            ? withoutReturn(own)
            : own
      if (index === lines.length - 1) return body
      return own !== undefined && ended ? `${own}\n` : body + ending
    })
    .join("")
}

/** For each new line, the index of the quoted line that it repeats, if any. */
function repeatedLines(quoted: string[], lines: string[]): (number | undefined)[] {
  const most = Math.min(quoted.length, lines.length)
  let head = 0
  while (head < most && quoted[head] === lines[head]) head++
  let tail = 0
  while (head + tail < most && quoted.at(-1 - tail) === lines.at(-1 - tail)) tail++
  const middle = Array.from(
    { length: quoted.length - head - tail },
    (_, index) => quoted.length - tail - 1 - index,
  )
  const unused = Map.groupBy(middle, (index) => quoted[index])
  return lines.map((line, index) => {
    if (index < head) return index
    return index >= lines.length - tail
      ? index + quoted.length - lines.length
      : unused.get(line)?.pop()
  })
}
