/** Finds the place of each hunk of a patch, and makes the changes there. */
import { indentOf } from "./indentation.ts"
import { FITS, type Fit, Lines, looseKey, type Place } from "./lines.ts"
import { type Hunk, patchError } from "./patch-syntax.ts"
import { Revision, type Step, textsOf } from "./revision.ts"
import { unescapedReadings } from "./spelling.ts"
import { endingOf, requireStorable, type Text, withoutEnding } from "./text.ts"

/** How often hunks may quote what earlier ones wrote. Each time costs a pass over the file. */
const MAX_PASSES = 16

/** A hunk's place, and the reading of it that fits there. */
interface Found {
  hunk: Hunk
  steps: Step[]
  place: Place
}

/** A hunk's lines are not in the file. */
export class NotFound extends Error {}

/** A hunk lies before the one above it, so that the order of the hunks says nothing. */
class OutOfOrder extends Error {}

/**
 * The file's text after the hunks. With `isOrdered`, one that fits exactly takes the first place
 * after the hunk before it, as the patch format has it. Otherwise each must fit one place only.
 */
export function applyHunks(file: Text, path: string, given: Hunk[], isOrdered: boolean): string {
  for (const { steps } of given)
    for (const line of textsOf(steps, "+")) requireStorable(file, path, line)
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

/** A hunk of context only says where the lines of a hunk without context go. */
function joinInsertions(hunks: Hunk[]): Hunk[] {
  const joined: Hunk[] = []
  const certain = (hunk: Hunk) => hunk.steps.slice(0, hunk.steps.length - hunk.doubtful)
  const isOnly = (sign: string, hunk: Hunk) => certain(hunk).every((step) => step.sign === sign)
  for (const hunk of hunks) {
    const last = joined.at(-1)
    const isPlaced = hunk.anchors.length > 0 || hunk.atEnd || !certain(hunk).length
    if (last && certain(last).length && isOnly(" ", last) && isOnly("+", hunk) && !isPlaced) {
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

/** The ways to read a hunk, the most literal first. */
function readingsOf({ steps, doubtful }: Hunk): Step[][] {
  const whole = doubtful ? [steps, steps.slice(0, -doubtful)] : [steps]
  const added = textsOf(steps, "+").join("\n")
  const quoted = textsOf(steps, " -")
  const unescaped = unescapedReadings(quoted.join("\n"), added)
    .map((reading) => reading.split("\n"))
    .filter((texts) => texts.length === quoted.length)
    .map((texts) => texts.values())
    .map((texts) =>
      steps.map((step) => (step.sign === "+" ? step : { ...step, text: texts.next().value ?? "" })),
    )
  return [...whole, ...unescaped]
}

class Finder {
  /** The end of the hunk before. */
  private cursor = 0
  /** Where that hunk's last lines of context start. */
  private changedTo = 0
  private lastAnchors = ""
  /** Whether the hunk before was context only, which leads to this one like a name. */
  private isLed = false

  constructor(
    private readonly lines: Lines,
    private readonly revision: Revision,
    private readonly path: string,
    private readonly isOrdered: boolean,
  ) {}

  find(hunk: Hunk): { steps: Step[]; place: Place } {
    for (const steps of readingsOf(hunk)) {
      if (steps.every(({ sign }) => sign === "+")) return { steps, place: this.end(hunk, steps) }
      const place = this.placeOf(hunk, steps)
      if (!place) continue
      const trailing = steps.length - 1 - steps.findLastIndex(({ sign }) => sign !== " ")
      this.isLed = trailing === steps.length
      this.cursor = place.end
      this.changedTo = Math.max(place.end - trailing, place.start)
      this.lastAnchors = hunk.anchors.join("\n")
      return { steps, place }
    }
    const nearest = this.lines.nearest(textsOf(hunk.steps, " -"))
    const advice = "Each new line must start with +."
    throw this.missing(hunk, `Failed to find expected lines in ${this.path}. ${advice} ${nearest}`)
  }

  /** Lines with no context go at the end, unless the hunk hints at another place. */
  private end(hunk: Hunk, steps: Step[]): Place {
    const end = this.lines.bodies.length
    const isHinted = hunk.anchors.length > 0 || (hunk.claimedLine ?? end) < end || !hunk.isMarked
    if (steps.length && end && isHinted && !hunk.atEnd) {
      throw patchError(
        hunk.number,
        "this change only adds lines, so its place is unknown. Include a context line.",
      )
    }
    return { start: end, end, lines: [] }
  }

  private placeOf(hunk: Hunk, steps: Step[]): Place | undefined {
    const quoted = textsOf(steps, " -")
    const placesFrom = (fit: Fit, start: number) =>
      this.lines.places(quoted, fit, start).filter((place) => !this.revision.isTaken(steps, place))
    const claimed = this.claimedPlace(hunk, quoted, placesFrom)
    if (claimed) return claimed

    // Git's numbers are often wrong, and its names are only the nearest heading above.
    const isNumbered = hunk.claimedLine !== undefined
    const starts = isNumbered || !hunk.anchors.length ? undefined : this.anchored(hunk, quoted)
    const from = this.isOrdered || this.isLed ? this.cursor : 0
    for (const fit of FITS) {
      const firsts = starts?.flatMap((start) => placesFrom(fit, start).take(1).toArray())
      const places = firsts ?? placesFrom(fit, from).take(2).toArray()
      const [first] = places
      if (!first) continue
      const takesFirst = this.isLed || (this.isOrdered && fit === "exact")
      const isSure = takesFirst && !starts && !isNumbered && !hunk.atEnd
      if (!isSure && places.some(({ start }) => start !== first.start)) throw this.ambiguous(hunk)
      if (!starts && this.isOrdered && this.fitsEarlier(steps, fit, placesFrom))
        throw this.ambiguous(hunk)
      return first
    }
    const fitsAbove = FITS.some((fit) => !placesFrom(fit, 0).next().done)
    if (fitsAbove && this.isOrdered && !starts) throw new OutOfOrder()
    if (fitsAbove && starts)
      throw patchError(hunk.number, `these lines are in ${this.path}, but not below the @@ name.`)
    if (FITS.some((fit) => !this.lines.places(quoted, fit).next().done) && !fitsAbove)
      throw patchError(
        hunk.number,
        "an earlier change has already replaced these lines. Join them.",
      )
    return undefined
  }

  /** The place at git's line number, or at the end for `End of File`, if the lines are there. */
  private claimedPlace(hunk: Hunk, quoted: string[], placesFrom: Places): Place | undefined {
    const { bodies } = this.lines
    const starts = hunk.claimedLine === undefined ? [] : [hunk.claimedLine - 1]
    if (hunk.atEnd) {
      const textEnd = bodies.findLastIndex((line) => line.trim()) + 1
      starts.push(bodies.length - quoted.length, textEnd - quoted.length)
    }
    for (const fit of FITS) {
      for (const start of starts.filter((start) => start >= 0)) {
        const place = placesFrom(fit, start).next().value
        if (place?.start === start) return place
      }
    }
    return undefined
  }

  /** Whether it also fits where it shares context with the hunk before, or better further up. */
  private fitsEarlier(steps: Step[], fit: Fit, placesFrom: Places): boolean {
    const leading = steps.findIndex(({ sign }) => sign !== " ")
    const from = Math.max(this.changedTo, this.cursor - leading)
    const isAbove = (one: Fit, start: number) =>
      start < this.cursor && (placesFrom(one, start).next().value?.start ?? Infinity) < this.cursor
    return isAbove(fit, from) || (fit !== "exact" && !this.isLed && isAbove("exact", 0))
  }

  /** The lines from which the hunk may start. Several if its name is part of several lines. */
  private anchored(hunk: Hunk, quoted: string[]): number[] {
    const from = this.isOrdered ? this.cursor : 0
    const isRepeated = hunk.anchors.join("\n") === this.lastAnchors
    let lines: number[] = []
    for (const [at, name] of hunk.anchors.entries()) {
      const start = at ? (lines[0] ?? 0) + 1 : from
      lines = this.named(name, start)
      if (!lines.length && isRepeated && this.isOrdered) return [this.changedTo]
      if (!lines.length && !at) lines = this.named(name, 0)
      if (!lines.length)
        throw this.missing(hunk, `Failed to find ${JSON.stringify(name)} in ${this.path}.`)
    }
    // The hunk may quote the named line itself.
    const keys = quoted.map(looseKey)
    return lines.map((line) => {
      const offset = keys.indexOf(looseKey(this.lines.bodies[line] ?? ""))
      return offset < 0 ? line + 1 : Math.max(line - offset, 0)
    })
  }

  /** The first line that is `name`, or else all that hold it. */
  private named(name: string, start: number): number[] {
    for (const fit of ["exact", "loose"] as const) {
      const place = this.lines.places([name], fit, start).next().value
      if (place) return [place.start]
    }
    return this.lines.containing(name).filter((line) => line >= start)
  }

  private missing(hunk: Hunk, problem: string): Error {
    return new NotFound(patchError(hunk.number, problem).message)
  }

  private ambiguous(hunk: Hunk): Error {
    return patchError(
      hunk.number,
      `these lines fit several places in ${this.path}, so they are ambiguous. Add context.`,
    )
  }
}

type Places = (fit: Fit, start: number) => IteratorObject<Place, undefined>
