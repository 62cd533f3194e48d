/** Gathers the matches of one `grep`, with lines and text as `read` has them. */
import { closeSync, constants, openSync, readSync } from "node:fs"
import { join } from "node:path"
import type { Job } from "../job.ts"
import { contentOf } from "./content.ts"
import { type Ending, ripgrep } from "./ripgrep.ts"
import type { Visit } from "./visit.ts"
import { examples } from "./walk.ts"

const LINE_BYTES = 2000
/** Of a longer line, this much is shown on each side of the start of its first match. */
const AROUND_BYTES = 500
const MAX_CONVERTED_LENGTH = 64 * 2 ** 20
const FORMAT = [
  "--with-filename",
  "--no-heading",
  "--line-number",
  "--column",
  "--byte-offset",
  `--max-columns=${LINE_BYTES}`,
  "--max-columns-preview",
]
/** Says that a file with a NUL has a match. The second form is that of ripgrep 12. */
const REMARK = /(?:([^\0]*?): binary file matches|Binary file ([^\0]*?) matches)/
const FOUND_NUL = /\(found [^\n\0]*\)\r?\n/
const MATCH = /([^\0]*)\0(\d+):(\d+):(\d+):([^\n]*)\n/
const RECORD = new RegExp(`${REMARK.source} ${FOUND_NUL.source}|${MATCH.source}`, "y")

/** As upstream's tool takes it. */
export interface Match {
  entry: { path: string }
  line: number
  text: string
}

type Verdict = "plain" | "binary" | "converted" | "too much" | "not allowed"

export class Matches {
  readonly found: Match[] = []
  private readonly verdicts = new Map<string, Verdict>()
  /** Files that are still to be searched, in the form that `read` shows. */
  private converted: { path: string; text: string }[] = []
  private convertedLength = 0
  private readonly legacy: string[] = []
  private readonly seen = new Set<string>()
  /** A pattern that speaks of CR is about the bytes, and is matched against those. */
  private readonly isAboutBytes: boolean

  constructor(
    readonly pattern: string,
    private readonly limit: number,
    private readonly mayShow: (path: string) => boolean,
    private readonly job: Job,
  ) {
    this.isAboutBytes = /\r|\\(r|x0d|x\{0*d\})/i.test(pattern.replaceAll("\\\\", ""))
  }

  get isFull(): boolean {
    return this.found.length >= this.limit
  }

  get isEmpty(): boolean {
    return !this.found.length
  }

  /** The options that say what matches. Ripgrep 13 reads `--regexp==>` as `>`. */
  get expression(): string[] {
    return [...(this.isAboutBytes ? [] : ["--crlf"]), "--regexp", this.pattern]
  }

  /** `has` takes a path from the folder. */
  search(visit: Visit, has: (path: string) => boolean): Promise<Ending> {
    const take = (record: RegExpExecArray) => {
      const [, remarked, remarkedOfOld, matched, line, column, offset, text = ""] = record
      const name = remarked ?? remarkedOfOld ?? matched ?? ""
      if (!has(name.slice("./".length))) return true
      const path = join(visit.folder, name)
      const verdict = this.verdicts.get(path) ?? this.judge(path)
      this.verdicts.set(path, verdict)
      if (verdict !== "plain") return true
      if (matched === undefined) {
        this.verdicts.set(path, "binary")
        return true
      }
      const bytesAt = (start: number, length: number) => slice(path, Number(offset) + start, length)
      return this.add(path, Number(line), excerpt(text, Number(column), bytesAt))
    }
    const options = [...FORMAT, "--binary", ...this.expression, ...visit.options]
    return ripgrep({ ...visit, options, record: RECORD, take, pattern: this.pattern }, this.job)
  }

  /** For a file in which ripgrep found nothing, but which it may have misread. */
  suspect(path: string): void {
    if (this.verdicts.has(path)) return
    const verdict = this.judge(path)
    if (verdict === "converted" || verdict === "too much") this.verdicts.set(path, verdict)
  }

  /** One run searches them all, one after the other. */
  async searchConverted(): Promise<void> {
    const files = this.converted
    this.converted = []
    if (!files.length || this.isFull) return
    const input = Buffer.from(files.map(({ text }) => text).join(""))
    let path = ""
    let next = 0
    let linesBefore = 0
    let linesThrough = 0
    const take = ([, , , , line, column, offset, text = ""]: RegExpExecArray) => {
      for (let file = files[next]; file && Number(line) > linesThrough; file = files[next]) {
        path = file.path
        linesBefore = linesThrough
        linesThrough += countLines(file.text)
        next++
      }
      const bytesAt = (start: number, length: number) =>
        input.subarray(Number(offset) + start).subarray(0, length)
      return this.add(path, Number(line) - linesBefore, excerpt(text, Number(column), bytesAt))
    }
    // A command's output has U+FFFD for what is not UTF-8, and a model may copy that into its pattern.
    const pattern = this.pattern.replaceAll("\uFFFD", String.raw`\P{ASCII}`)
    const options = [...FORMAT, "--text", "--encoding=none", "--regexp", pattern, "-"]
    const folder = this.job.settings.root
    await ripgrep({ folder, options, input, record: RECORD, take, pattern }, this.job)
  }

  /** Says what was left out. A word about a match in a forbidden file would betray its content. */
  explain(): void {
    const { job } = this
    const binary = this.judged("binary")
    if (binary.length) job.notes.push(`Binary, with a match: ${examples(binary, job)}.`)
    const unsearched = this.judged("too much")
    if (unsearched.length) {
      job.notes.push(`Too many files had to be converted. Left out: ${examples(unsearched, job)}.`)
    }
    if (this.legacy.length && /\P{ASCII}/u.test(this.pattern)) {
      job.notes.push(
        `Not UTF-8, and searched as Windows-1252: ${examples(this.legacy, job)}. ` +
          "For another encoding, use bash with rg --encoding.",
      )
    }
  }

  /** Keeps the file for `searchConverted` if ripgrep would misread it. */
  private judge(path: string): Verdict {
    if (!this.mayShow(path)) return "not allowed"
    if (this.isAboutBytes) return "plain"
    const content = contentOf(path)
    if (content.kind !== "converted") return content.kind
    if (this.convertedLength + content.text.length > MAX_CONVERTED_LENGTH) return "too much"
    this.convertedLength += content.text.length
    this.converted.push({ path, text: content.text })
    if (content.legacy) this.legacy.push(path)
    return "converted"
  }

  private judged(wanted: Verdict): string[] {
    return [...this.verdicts].filter(([, verdict]) => verdict === wanted).map(([path]) => path)
  }

  /** Returns whether there is room for more. The folders of two globs may overlap. */
  private add(path: string, line: number, text: string): boolean {
    const key = `${line}:${path}`
    if (!this.seen.has(key)) this.found.push({ entry: { path }, line, text: `${text}\n` })
    this.seen.add(key)
    return !this.isFull
  }
}

/** The line, or the part of a long one that is around the match. `bytesAt` reads from its start. */
function excerpt(
  preview: string,
  column: number,
  bytesAt: (start: number, length: number) => Buffer,
): string {
  const line = preview.replace(/\r$/, "")
  if (Buffer.byteLength(line) <= LINE_BYTES) return line
  const start = Math.max(column - 1 - AROUND_BYTES, 0)
  const around = bytesAt(start, 2 * AROUND_BYTES).toString()
  if (!around) return line
  const [text = "", nextLine] = around.split(/\r?\n/, 2)
  const goesOn = nextLine === undefined && bytesAt(start + 2 * AROUND_BYTES, 1).length > 0
  const wholeCharacters = text.replace(/^\uFFFD+|\uFFFD$/g, "")
  return `${start ? "…" : ""}${wholeCharacters}${goesOn ? "…" : ""}`
}

/** Empty if the file has gone. */
function slice(path: string, start: number, length: number): Buffer {
  const buffer = Buffer.alloc(length)
  let descriptor: number | undefined
  try {
    descriptor = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOFOLLOW)
    return buffer.subarray(0, readSync(descriptor, buffer, 0, length, start))
  } catch {
    return Buffer.alloc(0)
  } finally {
    if (descriptor !== undefined) closeSync(descriptor)
  }
}

function countLines(text: string): number {
  let count = 0
  for (let at = text.indexOf("\n"); at >= 0; at = text.indexOf("\n", at + 1)) count++
  return count
}
