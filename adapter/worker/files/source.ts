/** The one file that a `read` was asked for. */
import { isUtf8 } from "node:buffer"
import { closeSync, constants, openSync, readFileSync, readSync, statSync } from "node:fs"
import { requireRegular } from "../paths.ts"
import type { ChangeLimits } from "../protocol.ts"
import { BLOCK_BYTES, countEnds, isEnding, passEnds } from "./line-ends.ts"
import { counted, mebibytes, versionOf } from "./overlay.ts"
import { decode, encodingOf, isText, legacyView, SAMPLE_LENGTH, shown } from "./text.ts"

/**
 * A smaller file is read whole and known by its hash; a larger one is streamed and known by its
 * size and time.
 */
const SMALL_BYTES = 2 ** 20
export const CHUNK_BYTES = 64 * 1024
/** Enough to tell an image or a PDF by. */
const SIGNATURE_BYTES = 32
const SPACE = 32
const BOM = Buffer.from("\uFEFF")

export class Source {
  readonly isText: boolean
  /** How many lines come before those that the tool is given. */
  skipped = 0
  /** Whether some of the bytes that the tool took were not UTF-8. */
  isLegacy = false
  private readonly start: Buffer
  /** The bytes that the tool has been given. */
  private from = 0
  private to = 0

  private constructor(
    readonly path: string,
    readonly size: number,
    readonly version: string,
    private readonly whole?: Buffer,
  ) {
    this.start = this.slice(0, SAMPLE_LENGTH)
    this.isText = isText(this.start.toString("latin1"))
  }

  /** Nothing for a folder or a missing file. */
  static open(path: string, limits: ChangeLimits): Source | undefined {
    const stats = statSync(path, { bigint: true, throwIfNoEntry: false })
    if (!stats || stats.isDirectory()) return undefined
    requireRegular(path, stats)
    const size = Number(stats.size)
    if (size > SMALL_BYTES) {
      const streamed = new Source(path, size, `stat:${size}:${stats.mtimeNs}`)
      if (!encodingOf(streamed.start).startsWith("utf-16")) return streamed
      counted(limits, path, size)
    }
    const bytes = readFileSync(path)
    const text = encodingOf(bytes).startsWith("utf-16") ? decode(bytes) : undefined
    const whole = text && !text.legacy ? Buffer.from(shown(text.text)) : bytes
    return new Source(path, whole.length, versionOf(bytes), whole)
  }

  /** The file's start, changed so that upstream agrees with `isText` and can still see an image. */
  sample(): Uint8Array {
    if (!this.isText) return Buffer.concat([this.start, Buffer.of(0)])
    // Upstream looks for a NUL, and at the share of control characters.
    const signature = this.start.subarray(0, SIGNATURE_BYTES).map((byte) => byte || SPACE)
    return Buffer.concat([signature, Buffer.alloc(4 * SIGNATURE_BYTES, SPACE)])
  }

  all(): Buffer {
    return this.slice(0, this.size)
  }

  /** Passes up to `lines` whole lines, which upstream would take one Effect each to count. */
  skip(lines: number): void {
    let last: { start: number; count: number } | undefined
    for (const [start, block] of this.blocks(0)) {
      const count = Math.min(countEnds(block), lines - this.skipped)
      if (count) last = { start, count }
      this.skipped += count
      if (this.skipped === lines) break
    }
    if (!last) return
    const block = this.slice(last.start, BLOCK_BYTES + 1)
    this.from = last.start + passEnds(block, BLOCK_BYTES, last.count).end
    this.to = this.from
  }

  /** The next `lines` lines. */
  *chunks(lines: number, { fileBytes }: ChangeLimits): Generator<Buffer> {
    for (let left = lines; left > 0;) {
      const start = this.to
      const { chunk, count } = this.wholeLines(left, fileBytes)
      if (!chunk.length) return
      left -= count
      this.to += chunk.length
      const isValid = isUtf8(chunk)
      this.isLegacy ||= !isValid
      const text = isValid ? chunk : Buffer.from(shown(legacyView(chunk)))
      // Upstream drops a BOM at the start of what it is given, and one inside a file must stay.
      yield start > 0 && start === this.from ? Buffer.concat([BOM, text]) : text
    }
  }

  /** The lines after those that the tool took. */
  linesLeft(): number {
    if (this.to >= this.size) return 0
    // From the block's own start, so that the same blocks are counted for every window.
    const first = this.to - (this.to % BLOCK_BYTES)
    let lines = 0
    let isEnded = true
    for (const [start, block] of this.blocks(first)) {
      if (start === first) lines -= passEnds(block, this.to - first, Infinity).count
      lines += countEnds(block)
      isEnded = isEnding(block.at(-1))
    }
    return isEnded ? lines : lines + 1
  }

  /** Up to `most` of the next lines. None is cut, since all its bytes decide how it is decoded. */
  private wholeLines(most: number, fileBytes: number): { chunk: Buffer; count: number } {
    for (let length = CHUNK_BYTES; ; length = Math.min(4 * length, fileBytes)) {
      const ahead = this.slice(this.to, length + 1)
      const { count, end } = passEnds(ahead, length, most)
      if (count < most && ahead.length <= length) return { chunk: ahead, count }
      if (count) return { chunk: ahead.subarray(0, end), count }
      if (length >= fileBytes) {
        const limit = mebibytes(fileBytes)
        throw new Error(`${this.path} has a line past the ${limit} limit. Use bash for it.`)
      }
    }
  }

  /** Each with its offset, and one byte of the next. It is valid only until the next is taken. */
  private *blocks(first: number): Generator<[number, Buffer]> {
    const buffer = this.whole ? undefined : Buffer.allocUnsafe(BLOCK_BYTES + 1)
    for (let start = first; start < this.size; start += BLOCK_BYTES)
      yield [start, this.slice(start, BLOCK_BYTES + 1, buffer)]
  }

  private slice(start: number, length: number, into?: Buffer): Buffer {
    if (this.whole) return this.whole.subarray(start, start + length)
    // Opened anew each time, because upstream abandons a stream without closing it.
    const descriptor = openSync(this.path, constants.O_RDONLY | constants.O_NONBLOCK)
    try {
      const buffer = into ?? Buffer.allocUnsafe(length)
      return buffer.subarray(0, readSync(descriptor, buffer, 0, length, start))
    } finally {
      closeSync(descriptor)
    }
  }
}
