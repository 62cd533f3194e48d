/** Applies the hunks of a patch to one file. */
import { Finder, NotFound, OutOfOrder } from "./finder.ts"
import { indentOf } from "./indentation.ts"
import { Lines, type Place } from "./lines.ts"
import { type Hunk, patchError } from "./patch-syntax.ts"
import { Revision, type Step, textsOf } from "./revision.ts"
import { endingOf, requireStorable, type Text, withoutEnding } from "./text.ts"

/** How often hunks may quote what earlier ones wrote. Each time costs a pass over the file. */
const MAX_PASSES = 16

/** A hunk's place, and the reading of it that fits there. */
interface Found {
  hunk: Hunk
  steps: Step[]
  place: Place
}

/**
 * The file's text after the hunks. With `isOrdered`, one that fits exactly takes the first place
 * after the hunk before it, as the patch format has it. Otherwise each must fit one place only.
 */
export function applyHunks(file: Text, path: string, given: Hunk[], isOrdered: boolean): string {
  for (const { steps } of given)
    requireStorable(file, path, textsOf(steps, "+"), textsOf(steps, " -"))
  let hunks = joinInsertions(given)
  let { text } = file
  for (let pass = 1; hunks.length; pass++) {
    const lines = new Lines(text)
    const { found, revision, missing } = placeAll(lines, path, hunks, isOrdered && pass === 1)
    const quotesResult = found.some(({ steps }) => steps.some(({ sign }) => sign !== " "))
    if (missing && (!quotesResult || pass === MAX_PASSES)) throw missing
    text = withFinalEnding(revision.text(), lines, found)
    hunks = hunks.slice(found.length)
  }
  return text
}

function certain(hunk: Hunk): Step[] {
  return hunk.steps.slice(0, hunk.steps.length - hunk.doubtful)
}

function isOnly(sign: string, hunk: Hunk): boolean {
  return certain(hunk).length > 0 && certain(hunk).every((step) => step.sign === sign)
}

function isPlaceless(hunk: Hunk): boolean {
  return isOnly("+", hunk) && !hunk.anchors.length && !hunk.atEnd
}

/** A hunk of context only says where the lines of a hunk without context go. */
export function leadsTo(hunk: Hunk, next: Hunk): boolean {
  return isOnly(" ", hunk) && isPlaceless(next)
}

function joinInsertions(hunks: Hunk[]): Hunk[] {
  const joined: Hunk[] = []
  for (const hunk of hunks) {
    const last = joined.at(-1)
    if (last && leadsTo(last, hunk)) {
      const steps = [...certain(last), ...hunk.steps]
      joined[joined.length - 1] = { ...last, steps, doubtful: hunk.doubtful, unended: hunk.unended }
    } else if (certain(hunk).length || hunk.steps.some(({ sign }) => sign === "-")) {
      joined.push(hunk)
    }
  }
  return joined
}

/** Places hunks up to the first that is missing. */
function placeAll(lines: Lines, path: string, hunks: Hunk[], isOrdered: boolean) {
  const revision = new Revision(lines)
  const finder = new Finder(lines, revision, path, isOrdered)
  const found: Found[] = []
  try {
    for (const hunk of hunks) {
      const { steps, place } = finder.find(hunk)
      try {
        revision.apply(withSpacesBack(steps, place, lines), place)
      } catch (error) {
        throw patchError(hunk.number, (error as Error).message)
      }
      found.push({ hunk, steps, place })
    }
  } catch (error) {
    if (error instanceof OutOfOrder) return placeAll(lines, path, hunks, false)
    if (!(error instanceof NotFound)) throw error
    return { found, revision, missing: error }
  }
  return { found, revision, missing: undefined }
}

/** Indented context that lacks its space has lost one of its own, which is no misquote. */
function withSpacesBack(steps: Step[], place: Place, lines: Lines): Step[] {
  const changed = new Set(textsOf(steps, "+-").map(indentOf))
  let count = 0
  return steps.map((step) => {
    const present = step.sign === "+" ? undefined : lines.bodies[place.lines[count++] ?? -1]
    const indent = indentOf(step.text)
    const lacksSpace = step.sign === " " && present === ` ${step.text}`
    return lacksSpace && !(indent && changed.has(indent)) ? { ...step, text: present } : step
  })
}

/** Git's "No newline" on one side of the last hunk adds or removes the file's last ending. */
function withFinalEnding(text: string, lines: Lines, found: Found[]): string {
  const last = found.find(({ hunk, place }) => hunk.unended && place.end === lines.bodies.length)
  if (last?.hunk.unended === "+") return withoutEnding(text)
  if (last?.hunk.unended !== "-" || !text || endingOf(text)) return text
  return text + (lines.endings[0] || "\n")
}
