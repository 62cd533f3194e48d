/**
 * Finds the text that an edit quotes, and makes the change there. Upstream's own search guesses: it
 * accepts different words, picks one of several places, and takes quadratic time.
 */
import { commonEnds, occurrences } from "./common.ts"
import { indentOf } from "./indentation.ts"
import { Lines, type Place } from "./lines.ts"
import { Revision, type Step, stepsBetween, textsOf } from "./revision.ts"
import { ENDINGS, endingFinder, looseSpans, plainOf, realSpans, type Span } from "./spans.ts"
import { unescapedReadings } from "./spelling.ts"
import {
  endsWithRawByte,
  literal,
  requireStorable,
  type Splice,
  shown,
  type Text,
  withLineFeeds,
} from "./text.ts"

export interface Edit {
  oldString: string
  newString: string
  all: boolean
  /** Refuses a result of this length, before it is made. */
  requireLength(length: number): void
}

/** An edit's two texts, as lines. */
interface Change {
  old: string[]
  next: string[]
}

/** What the edit changes in the file's text. */
export function applyEdit(file: Text, path: string, edit: Edit): Splice {
  const editor = new Editor(file, path, edit)
  const quotesBom = editor.quotesOwnBom()
  const asInFile = (text: string) => literal(quotesBom ? text.replace(/^\uFEFF/, "") : text)
  const oldString = asInFile(edit.oldString)
  const newString = asInFile(edit.newString)
  for (const reading of [oldString, ...unescapedReadings(oldString, newString)]) {
    // A CR alone in the new text is a character, unless the old text ends lines that way.
    const next = newString.split(/\r(?!\n)/.test(reading) ? ENDINGS : /\r?\n/)
    const splice = editor.attempt({ old: reading.split(ENDINGS), next })
    if (!splice) continue
    if (splice.text !== file.text.slice(splice.start, splice.end)) return splice
    throw new Error(
      `This edit changes nothing in ${path}, which already has the new text. To change only ` +
        "line endings, use write.",
    )
  }
  throw editor.notFound(oldString)
}

class Editor {
  private readonly plain: string
  private knownLines?: Lines

  constructor(
    private readonly file: Text,
    private readonly path: string,
    private readonly edit: Edit,
  ) {
    this.plain = plainOf(file.text)
  }

  private get lines(): Lines {
    this.knownLines ??= new Lines(this.file.text)
    return this.knownLines
  }

  /** The file's BOM is no part of its text, though a model may quote it. Any later one is. */
  quotesOwnBom(): boolean {
    const { oldString } = this.edit
    if (this.file.encoding === "utf-8" || !/^\uFEFF./s.test(oldString)) return false
    if (!this.plain.includes("\uFEFF")) return true
    const quote = withLineFeeds(oldString)
    return (
      this.plain.startsWith(quote.slice(1)) && occurrences(this.plain, quote).next().done === true
    )
  }

  /** Nothing if the old text is not in the file. */
  attempt(change: Change): Splice | undefined {
    const wanted = shown(change.old.join("\n"))
    const exact = occurrences(this.plain, wanted).map((at): Span => [at, at + wanted.length])
    const spans = this.chosen(exact, (span) => span)
    if (spans.some(([start]) => this.cutsIndentation(start, change))) {
      throw new Error(
        "oldString has less indentation than its line in the file, so that of the new lines is " +
          "ambiguous. Quote the line with all of its indentation.",
      )
    }
    if (spans.length) return this.replaceSpans(spans, change)
    if (!wanted.trim()) {
      throw new Error(
        "oldString is only white space that is not in the file, so it is ambiguous. Quote " +
          "some text too.",
      )
    }
    const core = withoutBlankEnds(change)
    return core && (this.replaceLines(core) ?? this.replaceParts(change))
  }

  notFound(oldString: string): Error {
    const quoted = oldString.split(ENDINGS)
    const isThere = (text: string) => !occurrences(this.plain, shown(text)).next().done
    let cause = this.lines.nearest(quoted)
    if (unescapedReadings(oldString, "").some(isThere))
      cause = "It has backslash escapes that the file lacks, and so has newString. Remove them."
    else if (!looseSpans(this.plain, quoted).next().done)
      cause = `The file differs in the white space at its ends. Quote whole lines. ${cause}`
    else if (this.file.legacy && oldString.includes("\uFFFD"))
      cause = `The file is not UTF-8, so quote it as read shows it. ${cause}`
    else if (quoted.every((line) => /^(\d+:( |$)|$)/.test(line)))
      cause = `Leave out the line numbers that read shows. ${cause}`
    return new Error(`Could not find oldString in ${this.path}. ${cause}`)
  }

  /** A quote of one line shows the indentation of the lines that follow it only if it has its own. */
  private cutsIndentation(start: number, { old, next }: Change): boolean {
    const hasLaterText = (lines: string[]) => lines.slice(1).some((line) => line.trim())
    if (!/^[ \t]+\S/.test(old[0] ?? "") || hasLaterText(old) || !hasLaterText(next)) return false
    let lineStart = start
    while (/[ \t]/.test(this.plain[lineStart - 1] ?? "")) lineStart--
    return lineStart < start && (this.plain[lineStart - 1] ?? "\n") === "\n"
  }

  /** The one match or, with `all`, each that does not overlap the one before it. */
  private chosen<Match>(matches: Iterable<Match>, spanOf: (match: Match) => Span): Match[] {
    const found: Match[] = []
    let free = 0
    for (const match of matches) {
      if (found.length && !this.edit.all) {
        throw new Error(
          "Found multiple matches for oldString, so the edit is ambiguous. Provide more " +
            "surrounding context to make the match unique, or set replaceAll.",
        )
      }
      const [start, end] = spanOf(match)
      if (start < free) continue
      found.push(match)
      free = end
    }
    return found
  }

  private stepsOf({ old, next }: Change, count: number): Step[] {
    const growth = next.join("\n").length - old.join("\n").length
    this.edit.requireLength(this.file.text.length + count * growth)
    const steps = stepsBetween(old, next)
    requireStorable(this.file, this.path, textsOf(steps, "+"), old)
    return steps
  }

  /** Whole lines, in another spelling. */
  private replaceLines(change: Change): Splice | undefined {
    for (const fit of ["loose", "sparse"] as const) {
      const found = this.lines.places(change.old, fit)
      const places = this.chosen(found, ({ start, end }) => [start, end])
      if (!places.length) continue
      const steps = this.stepsOf(change, places.length)
      const revision = new Revision(this.lines)
      for (const place of places) revision.apply(this.fromFirstWord(change, place) ?? steps, place)
      return { start: 0, end: this.file.text.length, text: revision.text() }
    }
    return undefined
  }

  /** A quote often starts at its first word. Then only its first line lacks its indentation. */
  private fromFirstWord({ old, next }: Change, place: Place): Step[] | undefined {
    const real = (at: number) => indentOf(this.lines.bodies[place.lines[at] ?? -1] ?? "")
    const others = old.flatMap((line, at) =>
      at && line.trim() ? [indentOf(line) === real(at)] : [],
    )
    if (!/^\S/.test(old[0] ?? "") || !others.length || !others.every(Boolean)) return undefined
    const indented = (line: string, at: number) => (!at && /^\S/.test(line) ? real(0) + line : line)
    return stepsBetween(old.map(indented), next.map(indented))
  }

  /** Text that starts or ends inside a line, in another spelling. */
  private replaceParts(given: Change): Splice | undefined {
    const [oldString, newString] = [given.old.join("\n"), given.next.join("\n")]
    const lead = oldString.slice(0, oldString.length - oldString.trimStart().length)
    const trail = oldString.slice(oldString.trimEnd().length)
    // White space round the quote is only context, which the new text must repeat.
    const isRepeated = newString.startsWith(lead) && newString.slice(lead.length).endsWith(trail)
    if (!isRepeated) return undefined
    const inner = (text: string) => text.slice(lead.length, text.length - trail.length).split("\n")
    const change = { old: inner(oldString), next: inner(newString) }
    const isApart = (gap: string, character = "\n") =>
      !gap || (gap.includes("\n") ? character === "\n" : /\s/.test(character))
    const found = looseSpans(this.plain, change.old).filter(
      ([start, end]) =>
        isApart(lead && " ", this.plain[start - 1]) && isApart(trail, this.plain[end]),
    )
    const spans = this.chosen(found, (span) => span)
    // A quote within one line says nothing of indentation, unless it has that line's own.
    const isIndented = ([start]: Span) => this.plain.endsWith(lead, start)
    if (change.old.length === 1 && change.next.length > 1 && !spans.every(isIndented))
      return undefined
    return spans.length ? this.replaceSpans(spans, change) : undefined
  }

  /** Each span is revised like a small file. `spans` are offsets in the plain text. */
  private replaceSpans(spans: Span[], change: Change): Splice {
    const { text } = this.file
    const steps = this.stepsOf(change, spans.length)
    const endingAfter = endingFinder(text)
    const revised = new Map<string, string>()
    const parts: string[] = []
    const real = realSpans(text, spans)
    const first = real[0]?.[0] ?? 0
    let copied = first
    const mayBeShifted = this.edit.all && text.includes("\x1b$")
    for (const [start, end] of real) {
      const found = text.slice(start, end)
      // In Shift-JIS, GB18030 and Big5 the later bytes of a character can look like ASCII, and in
      // ISO-2022 all of them do.
      const mayBeInside =
        this.file.legacy && /^[0-9@-~]/.test(found) && endsWithRawByte(text, start)
      if (mayBeInside || mayBeShifted) {
        throw new Error(
          `${this.path} is not UTF-8, and oldString may start inside one of its characters. ` +
            "Quote other text.",
        )
      }
      const ending = endingAfter(start)
      const replacement = revised.get(found + ending) ?? this.revise(found, steps, ending)
      revised.set(found + ending, replacement)
      parts.push(text.slice(copied, start), replacement)
      copied = end
    }
    return { start: first, end: copied, text: parts.join("") }
  }

  private revise(found: string, steps: Step[], ending: string): string {
    const quoted = textsOf(steps, " -")
    const isExact = plainOf(found) === shown(quoted.join("\n"))
    const loose = isExact ? undefined : new Lines(found).places(quoted, "sparse").next().value
    const place = loose ?? { start: 0, end: quoted.length, lines: [...quoted.keys()] }
    const revision = new Revision({
      bodies: found.split(ENDINGS),
      endings: [...(found.match(ENDINGS) ?? []), ""],
      level: () => this.lines.level(),
      startsInLine: true,
    })
    revision.apply(steps, place)
    return revision.text(ending)
  }
}

/**
 * The change as whole lines. Nothing if it takes away a line ending at either end of the quote,
 * which may or may not be meant to join two lines.
 */
function withoutBlankEnds({ old, next }: Change): Change | undefined {
  const isBlank = (line: string | undefined) => line?.trim() === ""
  if (next.length === 1 && next[0] === "") {
    if (isBlank(old.at(-1))) return { old: old.slice(0, -1), next: [] }
    return isBlank(old[0]) ? { old: old.slice(1), next: [] } : { old, next }
  }
  const [head, tail] = commonEnds(old, next)
  if ((isBlank(old[0]) && !isBlank(next[0])) || (isBlank(old.at(-1)) && !isBlank(next.at(-1))))
    return undefined
  const start = head && isBlank(old[0]) ? 1 : 0
  const cut = tail && isBlank(old.at(-1)) ? 1 : 0
  return { old: old.slice(start, old.length - cut), next: next.slice(start, next.length - cut) }
}
