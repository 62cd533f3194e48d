/**
 * Checks a patch line by line. Upstream's parser skips whatever it does not understand, and still
 * reports success.
 */
import { withoutReturn } from "./lines.ts"

const HEADER = /^\*\*\* (Add File|Delete File|Update File|Move to):(.*)$/

export interface Hunk {
  /** Where it starts in the patch, for errors. */
  number: number
  /** The text after `@@`. */
  anchor: string
  /** Each starts with a space, `-` or `+`. */
  lines: string[]
  atEnd: boolean
}

export type Section =
  | { kind: "add"; path: string; lines: string[] }
  | { kind: "delete"; path: string }
  | { kind: "update"; path: string; number: number; moveTo?: string; hunks: Hunk[] }

export function patchError(number: number, problem: string): Error {
  return new Error(`apply_patch verification failed at line ${number} of the patch: ${problem}`)
}

export function parsePatch(patchText: string): Section[] {
  let lines = patchText.split("\n")
  const begin = lines.findIndex((line) => line.trim() === "*** Begin Patch")
  const end = lines.findLastIndex((line) => line.trim() === "*** End Patch")
  if (begin < 0 || end < begin) {
    throw new Error(
      "apply_patch verification failed: put the patch between *** Begin Patch and *** " +
        "End Patch lines.",
    )
  }
  if (lines[begin]?.endsWith("\r")) lines = lines.map(withoutReturn)
  const stray = lines.findIndex(
    (line, index) => (index < begin || index > end) && HEADER.test(line),
  )
  if (stray >= 0)
    throw patchError(stray + 1, "this file is outside *** Begin Patch and *** End Patch.")

  const sections: Section[] = []
  // Empty lines count only where more of the same file follows.
  let blanks = 0
  for (let index = begin + 1; index < end; index++) {
    const line = lines[index] ?? ""
    if (line === "") {
      blanks++
      continue
    }
    if (!line.startsWith("***") && !line.startsWith("@@")) {
      for (; blanks > 0; blanks--) addLine(sections.at(-1), "", index + 1 - blanks)
    }
    blanks = 0
    if (!addHeader(sections, line, index + 1)) addLine(sections.at(-1), line, index + 1)
  }
  for (const section of sections) if (section.kind === "update") checkUpdate(section)
  return sections
}

function addHeader(sections: Section[], line: string, number: number): boolean {
  const [, header, name] = HEADER.exec(withoutReturn(line)) ?? []
  if (!header) return false
  const path = name?.trim()
  if (!path) throw patchError(number, "the file has no name.")
  const last = sections.at(-1)
  if (header === "Add File") sections.push({ kind: "add", path, lines: [] })
  else if (header === "Delete File") sections.push({ kind: "delete", path })
  else if (header === "Update File") sections.push({ kind: "update", path, number, hunks: [] })
  else if (last?.kind === "update" && !last.moveTo && !last.hunks.length) last.moveTo = path
  else throw patchError(number, "*** Move to must come directly after *** Update File.")
  return true
}

function addLine(section: Section | undefined, line: string, number: number): void {
  const refuse = (rule: string) =>
    patchError(number, `${JSON.stringify(line.slice(0, 80))}: ${rule}`)
  if (section?.kind === "add") {
    if (line.startsWith("+")) section.lines.push(line.slice(1))
    else if (line.trim() !== "*** End of File")
      throw refuse("every line of a new file must start with +.")
    return
  }
  if (section?.kind !== "update")
    throw refuse("expected *** Add File, *** Update File or *** Delete File.")
  const hunk = section.hunks.at(-1)
  if (line.startsWith("@@"))
    section.hunks.push({ number, anchor: line.slice(2).trim(), lines: [], atEnd: false })
  else if (!hunk || hunk.atEnd) throw refuse("a change must start with an @@ line.")
  else if (line.trimEnd() === "*** End of File") hunk.atEnd = true
  else if (/^[ +-]|^\r?$/.test(line)) hunk.lines.push(withoutReturn(line) || " ")
  else throw refuse("every line of a change must start with a space, - or +.")
}

function checkUpdate({ number, moveTo, hunks }: Extract<Section, { kind: "update" }>): void {
  if (!moveTo && !hunks.some((hunk) => hunk.lines.some((line) => line[0] !== " "))) {
    throw patchError(
      number,
      "this update changes nothing. Give an @@ line, then lines that start with - or +.",
    )
  }
  let anchored = false
  for (const hunk of hunks) {
    anchored ||= hunk.anchor !== ""
    if (!hunk.lines.length) continue
    if (anchored && !hunk.atEnd && hunk.lines.every((line) => line[0] === "+")) {
      throw patchError(
        hunk.number,
        "this change only adds lines, so its place is unknown. Include a context line.",
      )
    }
    anchored = false
  }
}
