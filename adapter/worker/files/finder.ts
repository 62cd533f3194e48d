/** Finds the one place of each hunk of a patch, or says why it has none. */
import { FITS, type Fit, type Lines, looseKey, type Place } from "./lines.ts"
import { type Hunk, patchError } from "./patch-syntax.ts"
import { type Revision, type Step, textsOf } from "./revision.ts"
import { unescapedReadings } from "./spelling.ts"

/** A hunk's lines are not in the file. */
export class NotFound extends Error {}

/** A hunk lies before the one above it, so that the order of the hunks says nothing. */
export class OutOfOrder extends Error {}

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

export class Finder {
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
    const fitsTwice = () => FITS.some((fit) => !placesFrom(fit, 0).drop(1).next().done)
    const isNamed = hunk.anchors.length > 0 && (!isNumbered || fitsTwice())
    const starts = isNamed ? this.anchored(hunk, quoted) : undefined
    const fitsFrom = (start: number) => FITS.some((fit) => !placesFrom(fit, start).next().done)
    const isLed = this.isLed && fitsFrom(this.cursor)
    const from = this.isOrdered || isLed ? this.cursor : 0
    for (const fit of FITS) {
      const firsts = starts?.flatMap((start) => placesFrom(fit, start).take(1).toArray())
      const places = firsts ?? placesFrom(fit, from).take(2).toArray()
      const [first] = places
      if (!first) continue
      const takesFirst = isLed || (this.isOrdered && fit === "exact")
      const isSure = takesFirst && !starts && !isNumbered && !hunk.atEnd
      if (!isSure && places.some(({ start }) => start !== first.start)) throw this.ambiguous(hunk)
      if (!starts && this.isOrdered && this.fitsEarlier(steps, fit, placesFrom))
        throw this.ambiguous(hunk)
      return first
    }
    const fitsAbove = fitsFrom(0)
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
    const isRepeated = this.isOrdered && hunk.anchors.join("\n") === this.lastAnchors
    let lines: number[] = []
    for (const [at, name] of hunk.anchors.entries()) {
      const top = at ? (lines[0] ?? 0) + 1 : 0
      const next = this.lineOf(name, at ? top : from)
      if (next === undefined && isRepeated && !at) return [this.changedTo]
      const whole = next ?? this.lineOf(name, top)
      lines = whole === undefined ? this.lines.containing(name) : [whole]
      lines = lines.filter((line) => line >= top)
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

  private lineOf(name: string, start: number): number | undefined {
    const first = (fit: Fit) => this.lines.places([name], fit, start).next().value?.start
    return first("exact") ?? first("loose")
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
