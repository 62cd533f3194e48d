/**
 * The files of one change, in memory. Upstream's tools read and write only this; the daemon makes
 * the change real.
 */
import { lstatSync, readFileSync, readlinkSync } from "node:fs"
import { requireRegular } from "../paths.ts"
import type { ChangeLimits, FileChange } from "../protocol.ts"
import { Effect } from "../upstream.js"
import { commonEnds } from "./common.ts"
import { encode, encodedLength, type Splice, type Text } from "./text.ts"

export interface Entry {
  /** What is on disk. For a symlink, which can only be deleted, its target. */
  base?: Buffer
  mode?: number
  /** What the tool reads. */
  view: string
  /** Turns what the tool wrote into the file's bytes, or those between the `kept` ones. */
  store(text: string): { bytes: Buffer; kept?: FileChange["kept"] }
  movedFrom?: string
  /** `null` once removed. */
  written?: string | null
}

export class Overlay {
  readonly entries = new Map<string, Entry>()
  private bytes = 0

  constructor(private readonly limits: ChangeLimits) {}

  load(path: string): Entry {
    const entry: Entry = { view: "", store: (text) => ({ bytes: Buffer.from(text) }) }
    const stats = lstatSync(path, { throwIfNoEntry: false })
    if (stats?.isSymbolicLink()) {
      entry.base = readlinkSync(path, "buffer")
    } else if (stats) {
      requireRegular(path, stats)
      if (stats.isDirectory()) throw new Error(`Path is a directory, not a file: ${path}`)
      this.bytes = counted(this.limits, path, stats.size, this.bytes)
      entry.base = readFileSync(path)
      entry.mode = stats.mode & 0o777
    }
    this.entries.set(path, entry)
    return entry
  }

  /** The part of upstream's file service that the writing tools use. */
  service() {
    const entry = (path: string): Entry => {
      const found = this.entries.get(path)
      if (!found) throw new Error(`The tool reached for ${path}, which is not part of this change.`)
      return found
    }
    const existing = <Value>(path: string, value: (entry: Entry) => Value) =>
      Effect.suspend(() =>
        entry(path).base
          ? Effect.succeed(value(entry(path)))
          : Effect.fail(new Error(`File not found: ${path}`)),
      )
    const write = (path: string, text: string | null) =>
      Effect.sync(() => {
        entry(path).written = text
      })
    return {
      existsSafe: (path: string) => Effect.sync(() => entry(path).base !== undefined),
      stat: (path: string) => existing(path, () => ({ type: "File" })),
      readFile: (path: string) => existing(path, ({ view }) => Buffer.from(view)),
      writeWithDirs: write,
      remove: (path: string) => write(path, null),
    }
  }

  changes(): { files: FileChange[]; contents: Buffer[] } {
    const files: FileChange[] = []
    const contents: Buffer[] = []
    let total = 0
    for (const [path, { base, mode, written, store, movedFrom }] of this.entries) {
      if (written === undefined)
        throw new Error(`The tool left out ${path}, so nothing was changed.`)
      const { bytes, kept = [0, 0] } = written === null ? {} : store(written)
      total = counted(this.limits, path, kept[0] + (bytes?.length ?? 0) + kept[1], total)
      if (bytes) contents.push(bytes)
      files.push({
        path,
        base: base ? versionOf(base) : null,
        kept,
        length: bytes?.length ?? null,
        mode: base ? undefined : mode,
        moved_from: movedFrom,
      })
    }
    return { files, contents }
  }
}

/**
 * Gives the stretch that `splice` changes, before and after, each as one line of JSON. Upstream's
 * tool replaces the one by the other, and so has nothing to search for and no ending or BOM to
 * normalise. The entry puts what the tool writes back between the rest.
 */
export function stageText(entry: Entry, file: Text, splice: Splice) {
  const { text } = file
  const old = text.slice(splice.start, splice.end)
  const [head, tail] = commonEnds(old, splice.text)
  const start = splice.start + head
  const end = splice.end - tail
  entry.store = (written) => {
    // The daemon has the rest of a file that exists. Half a character has no bytes.
    const keeps = entry.base !== undefined && file.encoding.startsWith("utf-8")
    const from = keeps ? start - Number(isInsideCharacter(text, start)) : 0
    const to = keeps ? end + Number(isInsideCharacter(text, end)) : text.length
    const bytes = encode(text.slice(from, start) + JSON.parse(written) + text.slice(end, to), file)
    const bom = encodedLength("", file)
    const keptEnd = encodedLength(text.slice(to), file) - bom
    if (from === 0) return { bytes, kept: [0, keptEnd] }
    const keptStart = encodedLength(text.slice(0, from), file)
    return { bytes: bytes.subarray(bom), kept: [keptStart, keptEnd] }
  }
  const stretch = (whole: string) => JSON.stringify(whole.slice(head, whole.length - tail))
  return { before: stretch(old), after: stretch(splice.text) }
}

function isInsideCharacter(text: string, at: number): boolean {
  return (text.codePointAt(at - 1) ?? 0) > 0xffff
}

/** The id by which the daemon knows this content: git's, with SHA-256. */
export function versionOf(bytes: Buffer): string {
  return new Bun.CryptoHasher("sha256").update(`blob ${bytes.length}\0`).update(bytes).digest("hex")
}

export function counted(limits: ChangeLimits, path: string, size: number, others = 0): number {
  const { fileBytes, totalBytes } = limits
  if (size > fileBytes) {
    const limit = mebibytes(fileBytes)
    throw new Error(`${path} is past the ${limit} limit of the file tools. Use bash for it.`)
  }
  if (others + size > totalBytes)
    throw new Error(`This change is past the ${mebibytes(totalBytes)} limit. Split it up.`)
  return others + size
}

export function mebibytes(bytes: number): string {
  return `${bytes / 2 ** 20} MiB`
}
