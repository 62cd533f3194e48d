/**
 * How a model misspells what it quotes: other white space, ASCII for typographic punctuation, and
 * escapes. And how its new text gets the file's own spelling back.
 */
import { commonItems } from "./common.ts"

const TYPOGRAPHIC = /[\u2010-\u2015\u2018-\u201F\u2026]/g
/** A gap, a word or a mark. A line and its quote have the same tokens, however they are spelled. */
export const TOKEN = /\s+|(?:\w|[^\p{ASCII}\s\u2010-\u2015\u2018-\u201F\u2026])+|\.{3}|./gsu
const ESCAPES = [/\\["'`$]/g, /\\["'`$\\nrt]/g]
const ESCAPED: Record<string, string> = { "\\n": "\n", "\\r": "\r", "\\t": "\t" }

/** One line, as the model quoted it and as the file has it. */
export interface Quote {
  quoted: string
  present: string
}

/** With single spaces and ASCII punctuation. */
export function plainly(text: string): string {
  return text.replace(/\s{2,}|[^\S ]/g, " ").replace(TYPOGRAPHIC, (mark) => {
    if (mark === "\u2026") return "..."
    if (mark <= "\u2015") return "-"
    return mark <= "\u201B" ? "'" : '"'
  })
}

/**
 * What `quoted` says if it was escaped once too often. There is no such reading where `added` has
 * the same escapes, because they may or may not be meant there.
 */
export function unescapedReadings(quoted: string, added: string): string[] {
  const readings = ESCAPES.flatMap((pattern) => {
    const used = [...new Set(quoted.match(pattern))]
    if (!used.length || used.some((sequence) => added.includes(sequence))) return []
    return [quoted.replace(pattern, (sequence) => ESCAPED[sequence] ?? sequence.slice(1))]
  })
  return [...new Set(readings)]
}

/** Spells the new lines of one hunk. It is given and gives no white space round a line. */
export class Speller {
  /** For each gap as the model writes it, what it stands for in the file. */
  private readonly gaps = new Map<string, Set<string>>()
  /** The same for all the gaps of a line together, as in a row of a table. */
  private readonly rows = new Map<string, Set<string>>()
  /** The same for the words of the lines that go, which may come back in another line. */
  private readonly words = new Map<string, Set<string>>()
  /** The gaps of spaces that stand for one with a tab. */
  private readonly tabs: { given: string; real: string }[]

  constructor(quotes: Quote[], removed: Quote[]) {
    for (const { quoted, present } of quotes) {
      const given = gapsOf(quoted.trim())
      const real = gapsOf(present.trim())
      if (given.length !== real.length) continue
      learn(this.rows, given.join(), real.join())
      for (const [at, gap] of given.entries()) learn(this.gaps, gap, real[at] ?? gap)
    }
    for (const { quoted, present } of removed) {
      const real = present.match(/\S+/g) ?? []
      for (const [at, word] of (quoted.match(/\S+/g) ?? []).entries()) {
        const own = real[at] ?? word
        if (/\p{L}/u.test(word) && plainly(own) === word) learn(this.words, word, own)
      }
    }
    const pairs = [...this.gaps].flatMap(([given, reals]) =>
      [...reals].map((real) => ({ given, real })),
    )
    this.tabs = pairs.filter(({ given, real }) => real.includes("\t") && !given.includes("\t"))
  }

  private get hidesTabs(): boolean {
    return this.tabs.length > 0
  }

  /** A line that takes the place of no other. */
  added(line: string): string {
    const row = this.hidesTabs ? only(this.rows.get(gapsOf(line).join()))?.split(",") : undefined
    return this.withWords(line.replace(/\s+/g, (gap) => row?.shift() ?? this.gap(gap)))
  }

  /** What differs between `quoted` and `line`, applied to `present`. */
  changed({ quoted, present }: Quote, line: string): string {
    if (quoted === present && !this.hidesTabs) return this.withWords(line)
    const [old, own, next] = [tokensOf(quoted), tokensOf(present), tokensOf(line)]
    // Bytes that are not UTF-8 cannot be lined up with their quote.
    if (old.length !== own.length) return this.added(line)
    const result = this.carry(old, own, next).join("")
    if (this.hidesTabs) {
      // A word that goes takes the gap before it or the one after it, and one may be a tab.
      const mirrored = this.carry(old.toReversed(), own.toReversed(), next.toReversed())
      const layout = (text: string) => text.replace(/ +/g, " ")
      if (layout(result) !== layout(mirrored.reverse().join(""))) throw ambiguousGap()
    }
    return this.withWords(result)
  }

  private carry(old: string[], own: string[], next: string[]): string[] {
    const sources = new Map(commonItems(old, next).map(([from, to]) => [to, own[from]]))
    return next.map((token, at) => sources.get(at) ?? (token.trim() ? token : this.gap(token)))
  }

  private gap(given: string): string {
    if (!this.hidesTabs || given.includes("\t")) return given
    if (given === " ") {
      // Where the model writes a tab as one space, a new space could be either.
      if (this.tabs.some((tab) => tab.given.length <= tab.real.length)) throw ambiguousGap()
      return given
    }
    const known = this.gaps.get(given)
    // Columns are padded to many widths, but twice a tab's width may be an empty cell.
    const isPadding =
      this.tabs.every(({ real }) => real === "\t") &&
      this.tabs.some((tab) => given.length < 2 * tab.given.length)
    const real = known ? only(known) : isPadding ? "\t" : undefined
    if (real === undefined) throw ambiguousGap()
    return real
  }

  private withWords(line: string): string {
    return line.replace(/\S+/g, (word) => only(this.words.get(word)) ?? word)
  }
}

export function learn(meanings: Map<string, Set<string>>, given: string, real: string): void {
  meanings.set(given, (meanings.get(given) ?? new Set<string>()).add(real))
}

export function only(values: Set<string> | undefined): string | undefined {
  return values?.size === 1 ? [...values][0] : undefined
}

function tokensOf(line: string): string[] {
  return line.match(TOKEN) ?? []
}

function gapsOf(line: string): string[] {
  return line.match(/\s+/g) ?? []
}

function ambiguousGap(): Error {
  return new Error(
    "The file has tabs where the quote has spaces, so the gaps in the new text are ambiguous. " +
      "Send the old and the new text with real tabs.",
  )
}
