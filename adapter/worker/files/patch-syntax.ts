/**
 * Reads a patch. It accepts every slip that has one meaning, and refuses any other line by its
 * number. Upstream's parser skips whatever it does not understand, and still reports success.
 */
import type { Step } from "./revision.ts"
import { literal } from "./text.ts"

const HEADER = /^\*\*\* (Add File|Delete File|Update File|Move to):(.*)$/s
const MARKER = /^\*\*\* ?(Begin|End) Patch( ?\*\*\*)?$/
/** What models put between the parts of a patch. */
const SEPARATOR =
  /^(-{3,}|={3,}|\*{3,}|`{3,}\w*|\.{3}|\*\*\* End( of)? (Hunk|Update|Add|Delete|File).*)$/
const GIT_PREAMBLE = /^(diff --git |index \w+\.\.\w+|(new|deleted) file mode 100644$)/
const GIT_NAME = /^(?:---|\+\+\+) ([^\t]+)/
const GIT_RANGE = /^-(\d+)(?:,\d+)? \+\d+(?:,\d+)? *(?:@@|$)/
const NO_NEWLINE = /^\\ No newline/

export interface Hunk {
  /** Where it starts in the patch, for errors. */
  number: number
  /** The names after each `@@` that leads to it. */
  anchors: string[]
  /** The line of the file at which git's form of `@@` says that it starts. */
  claimedLine?: number
  /** Whether an `@@` line starts it. */
  isMarked: boolean
  steps: Step[]
  /** How many of the last steps may be separators, and no lines of the file. */
  doubtful: number
  atEnd: boolean
  /** The signs of the lines that git's "No newline" follows. */
  unended: string
}

export type Section = { path: string; number: number } & (
  | { kind: "add"; lines: string[]; isUnended: boolean }
  | { kind: "delete"; removed: string[] }
  | { kind: "update"; moveTo?: string; hunks: Hunk[] }
)

interface Line {
  text: string
  number: number
}

/** A file's header, and the lines under it. */
interface Part {
  header: string
  path: string
  number: number
  moveTo?: string
  lines: Line[]
}

export function patchError(number: number, problem: string): Error {
  return new Error(`apply_patch verification failed at line ${number} of the patch: ${problem}`)
}

export function parsePatch(patchText: string): Section[] {
  return partsOf(unwrapped(patchText)).map((part) => {
    if (part.header === "Add File") return readAddition(part)
    return part.header === "Delete File" ? readDeletion(part) : readUpdate(part)
  })
}

function refusal({ text, number }: Line, rule: string): Error {
  return patchError(number, `${JSON.stringify(text.slice(0, 80))}: ${rule}`)
}

/** The lines inside the markers, however often those are repeated. */
function unwrapped(patchText: string): Line[] {
  const texts = patchText.split("\n")
  const markerOf = (text: string) => MARKER.exec(text.trim())?.[1]
  const begin = texts.findIndex((text) => markerOf(text) === "Begin" || HEADER.test(text))
  const end = texts.findLastIndex((text) => markerOf(text) === "End")
  if (begin < 0 || end < begin) {
    throw new Error(
      "apply_patch verification failed: put the patch between *** Begin Patch and *** End " +
        "Patch lines, with *** Update File: before each file's changes.",
    )
  }
  const endsWithReturn = texts[begin]?.endsWith("\r")
  const lines: Line[] = []
  let isInside = false
  for (const [index, given] of texts.entries()) {
    const line = { text: endsWithReturn ? given.replace(/\r$/, "") : given, number: index + 1 }
    // With a space in front, a marker is a line of the file.
    const mayBeMarker = index === begin || index === end || !given.startsWith(" ")
    const marker = mayBeMarker ? markerOf(given) : undefined
    const resumes = HEADER.test(given) || given.startsWith("@@")
    if (index > end && resumes) throw refusal(line, "this is after the last *** End Patch.")
    if (index < begin || index > end) continue
    if (marker) isInside = marker === "Begin"
    else if (resumes) isInside = true
    else if (!isInside && /^[+-]/.test(given) && !SEPARATOR.test(given.trim()))
      throw refusal(line, "this is after *** End Patch.")
    if (isInside && !marker) lines.push(line)
  }
  return lines
}

function partsOf(lines: Line[]): Part[] {
  const parts: Part[] = []
  for (let index = 0; index < lines.length; index++) {
    const line = lines[index] as Line
    const last = parts.at(-1)
    const [, header, name] = HEADER.exec(line.text) ?? []
    const path = name?.trim()
    if (header === "Move to" && path) {
      if (last?.header !== "Update File" || last.moveTo)
        throw refusal(line, "*** Move to must come once, under *** Update File.")
      last.moveTo = path
    } else if (header) {
      if (!path) throw refusal(line, "the file has no name.")
      parts.push({ header, path, number: line.number, lines: [] })
    } else if (isGitHeader(lines, index)) {
      const part = gitPart(line, lines[index + 1] as Line, last)
      if (part) parts.push(part)
      index++
    } else if (GIT_PREAMBLE.test(line.text) || repeatsName(line.text, last)) {
      if (last?.lines.every(({ text }) => !text)) last.lines = []
    } else if (last) {
      last.lines.push(line)
    } else if (line.text.trim() && !SEPARATOR.test(line.text.trim())) {
      throw refusal(line, "expected *** Add File, *** Update File or *** Delete File.")
    }
  }
  return parts
}

/** Elsewhere such lines remove and add text that starts with two signs. */
function isGitHeader(lines: Line[], index: number): boolean {
  const [from = "", to = "", following = ""] = lines.slice(index, index + 3).map(({ text }) => text)
  if (!from.startsWith("--- ") || !to.startsWith("+++ ")) return false
  const [source, target] = [gitName(from), gitName(to)]
  const isOneFile = source === target || source === "/dev/null" || target === "/dev/null"
  return isOneFile && (following.startsWith("@@") || HEADER.test(following))
}

/** Nothing if git's header only repeats the one above it. */
function gitPart(from: Line, to: Line, last: Part | undefined): Part | undefined {
  const [source, target] = [gitName(from.text), gitName(to.text)]
  const path = target === "/dev/null" ? source : target
  if (last && isSameName(last.path, path)) return undefined
  if (source === "/dev/null" || target === "/dev/null" || !to.text.startsWith("+++ b/"))
    throw refusal(from, "start each file with *** Add File, *** Update File or *** Delete File.")
  return { header: "Update File", path, number: from.number, lines: [] }
}

/** Whether this is one of git's two name lines, straight under our header for the same file. */
function repeatsName(text: string, last: Part | undefined): boolean {
  if (!last || !GIT_NAME.test(text) || last.lines.some((line) => line.text)) return false
  const name = gitName(text)
  return name === "/dev/null" || [last.path, last.moveTo].some((path) => isSameName(path, name))
}

function gitName(text: string): string {
  return (GIT_NAME.exec(text)?.[1] ?? "").trim().replace(/^[ab]\//, "")
}

function isSameName(path: string | undefined, name: string): boolean {
  return path === name || (path?.endsWith(`/${name}`) ?? false)
}

function readAddition({ path, number, lines: given }: Part): Section {
  const hasFence = given.some(({ text }) => text.startsWith("+```"))
  const isWrapping = ({ text }: Line) =>
    !text.trim() ||
    NO_NEWLINE.test(text) ||
    text.startsWith("@@") ||
    (SEPARATOR.test(text.trim()) && !(hasFence && text.startsWith("`")))
  const start = given.findIndex(({ text }) => text.trim() && !text.startsWith("@@"))
  const end = given.findLastIndex((line) => !isWrapping(line)) + 1
  const lines = given.slice(start, end).flatMap((line) => {
    if (line.text.startsWith("+")) return [literal(line.text.slice(1))]
    if (!line.text.trim()) return [""]
    if (line.text.trim() === "@@") return []
    throw refusal(line, "every line of a new file must start with +. The write tool needs none.")
  })
  const isUnended = given.slice(end).some(({ text }) => NO_NEWLINE.test(text))
  return { kind: "add", path, number, lines, isUnended }
}

function readDeletion({ path, number, lines }: Part): Section {
  const stray = lines.find(({ text }) => /^(\+|\*\*\* )/.test(text) && !SEPARATOR.test(text.trim()))
  if (stray) throw refusal(stray, "a deleted file takes no new lines. Use *** Update File.")
  const removals = lines.filter(({ text }) => text.startsWith("-"))
  return {
    kind: "delete",
    path,
    number,
    removed: removals.map(({ text }) => literal(text.slice(1))),
  }
}

function readUpdate({ path, number, moveTo, lines }: Part): Section {
  const hunks: Hunk[] = []
  const open = (line: Line, isMarked: boolean): Hunk => {
    const last = hunks.at(-1)
    if (last && !last.steps.length) return last
    const steps: Step[] = []
    const hunk = { anchors: [], isMarked, steps, doubtful: 0, atEnd: false, unended: "" }
    hunks.push({ ...hunk, number: line.number })
    return hunks.at(-1) as Hunk
  }
  // Empty lines count only where more of the same hunk follows.
  let blanks = 0
  for (const line of lines) {
    const text = line.text.replace(/\r$/, "")
    const last = hunks.at(-1)
    if (text === "") {
      blanks++
      continue
    }
    if (text.startsWith("@@")) readAnchor(open(line, true), text)
    else if (text.trimEnd() === "*** End of File") Object.assign(last ?? {}, { atEnd: true })
    else if (NO_NEWLINE.test(text)) {
      if (last) last.unended += last.steps.at(-1)?.sign ?? ""
    } else if (text.startsWith("*** ") && !SEPARATOR.test(text.trim())) {
      throw refusal(
        line,
        "no such header. To rename a file, put *** Move to under *** Update File.",
      )
    } else {
      addStep(last && !last.atEnd ? last : open(line, false), text, blanks)
    }
    blanks = 0
  }
  return { kind: "update", path, number, moveTo, hunks: hunks.filter(({ steps }) => steps.length) }
}

function readAnchor(hunk: Hunk, text: string): void {
  const rest = text.slice(2).trim()
  const range = GIT_RANGE.exec(rest)
  if (range) hunk.claimedLine = Number(range[1])
  const name = rest
    .slice(range?.[0].length ?? 0)
    .replace(/@@$/, "")
    .trim()
  if (name && name !== "...") hunk.anchors.push(literal(name))
}

/** A line with no sign is context that lacks its space. */
function addStep(hunk: Hunk, text: string, blanks: number): void {
  const before = hunk.steps.length
  if (before)
    for (let count = 0; count < blanks; count++)
      hunk.steps.push({ sign: " ", text: "", isBare: true })
  const sign = text[0] === "+" || text[0] === "-" ? text[0] : " "
  const body = literal(text[0] === sign ? text.slice(1) : text)
  // A CR alone ends a line of the file.
  for (const part of sign === "+" ? [body] : body.split("\r")) hunk.steps.push({ sign, text: part })
  hunk.doubtful = SEPARATOR.test(text.trimEnd()) ? hunk.doubtful + hunk.steps.length - before : 0
}
