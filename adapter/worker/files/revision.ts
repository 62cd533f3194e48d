/**
 * The one rule of `edit` and `apply_patch`: the model's change is the difference between its old
 * and new text, and only that difference is applied to the file's own bytes.
 */
import { commonItems, type Pair } from "./common.ts"
import { reindenter } from "./indentation.ts"
import { looseKey, type Place, similarLine } from "./lines.ts"
import { type Quote, Speller } from "./spelling.ts"
import { shown } from "./text.ts"

/** How many new lines are tried as the successor of an old one. */
const SUCCESSORS = 8

/** A line of a change, as a diff has it. */
export interface Step {
  sign: " " | "-" | "+"
  text: string
  /** An empty line of a patch that has no sign. */
  isBare?: boolean
}

/** A whole file, or the part of one that an edit has matched. */
export interface Subject {
  bodies: string[]
  endings: string[]
  /** One level of the file's indentation. */
  level(): string
  /** Whether the first line is only the end of one, which shows no indentation. */
  startsInLine?: boolean
}

/** A quoted line, and its number in the file. */
interface Old extends Quote {
  line: number
}

/** The lines that go and come between two that stay. */
interface Block {
  removed: Old[]
  added: string[]
  /** The line that follows what was quoted before the block. */
  after: number
  /** The next line that is quoted. It differs from `after` where blank lines were left out. */
  before?: number
  /** Whether a blank line beside the block is not in the file. */
  isBesideStray: boolean
}

export function stepsBetween(old: string[], next: string[]): Step[] {
  const steps: Step[] = []
  let [from, to] = [0, 0]
  const end: Pair = [old.length, next.length]
  for (const [oldAt, nextAt] of [...commonItems(old, next), end]) {
    for (const text of old.slice(from, oldAt)) steps.push({ sign: "-", text })
    for (const text of next.slice(to, nextAt)) steps.push({ sign: "+", text })
    if (oldAt < old.length) steps.push({ sign: " ", text: old[oldAt] ?? "" })
    ;[from, to] = [oldAt + 1, nextAt + 1]
  }
  return steps
}

export function textsOf(steps: Step[], signs: string): string[] {
  return steps.filter(({ sign }) => signs.includes(sign)).map(({ text }) => text)
}

/** The changes to one subject, which may come in any order. */
export class Revision {
  /** By line: its new text, or `null` if it goes. */
  private readonly replaced = new Map<number, string | null>()
  /** By the line that they come before. */
  private readonly inserted = new Map<number, { bodies: string[]; place: Place }>()

  constructor(private readonly subject: Subject) {}

  /** Whether an earlier change has taken a line that this one removes. */
  isTaken(steps: Step[], place: Place): boolean {
    const quoted = steps.filter(({ sign }) => sign !== "+")
    return quoted.some(({ sign }, at) => sign === "-" && this.replaced.has(place.lines[at] ?? -1))
  }

  apply(steps: Step[], place: Place): void {
    const { kept, blocks } = this.blocksOf(steps, place)
    const removed = blocks.flatMap((block) => block.removed)
    const added = blocks.flatMap((block) => block.added)
    const write = writer(this.subject, kept, removed, added)
    for (const block of blocks) {
      if (block.removed.length) this.replace(block, write, place)
      else if (block.isBesideStray || (block.before ?? block.after) !== block.after)
        throw new Error(
          "The file has other blank lines than the quote where the new lines go, so their " +
            "place is ambiguous. Quote the blank lines as they are.",
        )
      else for (const line of block.added) this.insert(block.after, write(line), place)
    }
  }

  /** New lines end like the line above them. A last line without an ending stays so. */
  text(usualEnding = "\n"): string {
    const { bodies, endings } = this.subject
    const parts: string[] = []
    let ending = endings[0] || usualEnding
    for (let line = 0; line <= bodies.length; line++) {
      for (const body of this.inserted.get(line)?.bodies ?? []) parts.push(body, ending)
      ending = endings[line] || ending
      const body = this.replaced.has(line) ? this.replaced.get(line) : bodies[line]
      if (typeof body === "string") parts.push(body, ending)
    }
    if (endings.at(-1) === "") parts.pop()
    return parts.join("")
  }

  private blocksOf(steps: Step[], place: Place): { kept: Old[]; blocks: Block[] } {
    const kept: Old[] = []
    const blocks: Block[] = []
    let block: Block = { removed: [], added: [], after: place.start, isBesideStray: false }
    let count = 0
    const lastQuoted = steps.findLastIndex(({ sign, isBare }) => sign !== "+" && !isBare)
    for (const [at, { sign, text }] of steps.entries()) {
      if (sign === "+") {
        block.added.push(text)
        continue
      }
      const line = place.lines[count++]
      if (line === undefined) {
        const [above, below] = [steps[at - 1]?.sign, steps[at + 1]?.sign]
        // A blank line between new ones is new too. One at either end of the change is a slip.
        if (sign === " " && above === "+" && below === "+") block.added.push("")
        else if (sign === " " && above && below && (above === "+" || below === "+"))
          block.isBesideStray = true
        continue
      }
      if (at > lastQuoted && steps[at - 1]?.sign === "+") {
        throw new Error(
          "An empty line between new lines may be new or the file's own, so it is ambiguous. " +
            "Start it with + or with a space.",
        )
      }
      const old = { quoted: text, present: this.subject.bodies[line] ?? "", line }
      if (sign === "-") {
        block.removed.push(old)
        continue
      }
      kept.push(old)
      blocks.push({ ...block, before: line })
      block = { removed: [], added: [], after: line + 1, isBesideStray: false }
    }
    blocks.push(block)
    return { kept, blocks: blocks.filter(({ removed, added }) => removed.length + added.length) }
  }

  private replace({ removed, added }: Block, write: Writer, place: Place): void {
    const predecessors = new Map(successions(removed, added).map(([from, to]) => [to, from]))
    for (const { line } of removed) this.replaced.set(line, null)
    let next = removed[0]?.line ?? 0
    for (const [at, text] of added.entries()) {
      const old = removed[predecessors.get(at) ?? -1]
      if (old) this.replaced.set(old.line, write(text, old))
      else this.insert(next, write(text), place)
      if (old) next = old.line + 1
    }
    // A blank line that the quote left out goes with the lines on both sides of it.
    for (const [at, { line }] of removed.entries()) {
      const following = removed[at + 1]?.line ?? line
      if (this.replaced.get(line) !== null || this.replaced.get(following) !== null) continue
      for (let blank = line + 1; blank < following; blank++) this.replaced.set(blank, null)
    }
  }

  private insert(line: number, body: string, place: Place): void {
    const earlier = this.inserted.get(line) ?? { bodies: [], place }
    if (earlier.place !== place && place.start < earlier.place.end)
      throw new Error("Two changes add lines at one place, so their order is ambiguous. Join them.")
    earlier.bodies.push(body)
    this.inserted.set(line, { bodies: earlier.bodies, place })
  }
}

/** Gives a new line the file's spelling. With `old`, it takes the place of that line. */
type Writer = (line: string, old?: Quote) => string

function writer(subject: Subject, kept: Old[], removed: Old[], added: string[]): Writer {
  const quotes = [...kept, ...removed]
  const isExact = ({ quoted, present }: Quote) => shown(quoted) === shown(present)
  if (quotes.every(isExact)) return (line) => line
  const hasText = ({ quoted }: Quote) => quoted.trim() !== ""
  const showsIndent = (old: Old) => hasText(old) && !(subject.startsInLine && old.line === 0)
  const evidence = {
    kept: kept.filter(showsIndent),
    removed: removed.filter(showsIndent),
    added: added.filter((line) => line.trim()),
  }
  const reindent = reindenter(evidence, () => subject.level())
  const speller = new Speller(quotes, removed)
  const moved = new Map(removed.map(({ quoted, present }) => [quoted.trim(), present]))
  return (line, old) => {
    if (line === old?.quoted) return old.present
    if (!line.trim()) return line
    const given = partsOf(line)
    const own = moved.get(given.body)?.trim()
    if (!old || !hasText(old))
      return reindent(given.indent) + (own ?? speller.added(given.body)) + given.end
    const [quoted, present] = [partsOf(old.quoted), partsOf(old.present)]
    const source = { quoted: quoted.body, present: present.body }
    const isMoved = own !== undefined && given.body !== quoted.body
    return (
      (given.indent === quoted.indent ? present.indent : reindent(given.indent)) +
      (isMoved ? own : speller.changed(source, given.body)) +
      (given.end === quoted.end ? present.end : given.end)
    )
  }
}

function partsOf(line: string): { indent: string; body: string; end: string } {
  const body = line.trim()
  const start = line.length - line.trimStart().length
  return { indent: line.slice(0, start), body, end: line.slice(start + body.length) }
}

/** Which new line takes the place of which old one. */
function successions(removed: Quote[], added: string[]): Pair[] {
  const old = removed.map(({ quoted }) => looseKey(quoted))
  const next = added.map(looseKey)
  const pairs: Pair[] = []
  let [from, to] = [0, 0]
  const end: Pair = [old.length, next.length]
  for (const [oldAt, nextAt] of [...commonItems(old, next), end]) {
    for (; from < oldAt && to < nextAt; from++) {
      const candidates = next.slice(to, Math.min(nextAt, to + SUCCESSORS))
      const offset = oldAt - from === nextAt - to ? 0 : similarLine(candidates, old[from] ?? "")
      if (offset === undefined) continue
      pairs.push([from, to + offset])
      to += offset + 1
    }
    if (oldAt < old.length) pairs.push([oldAt, nextAt])
    ;[from, to] = [oldAt + 1, nextAt + 1]
  }
  return pairs
}
