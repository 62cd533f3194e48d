/** The one file that a `read` was asked for. */
import { closeSync, constants, openSync, readFileSync, readSync, statSync } from "node:fs"
import { requireRegular } from "../paths.ts"
import type { ChangeLimits } from "../protocol.ts"
import { counted, mebibytes } from "./overlay.ts"
import { decode, encodingOf, isText, SAMPLE_LENGTH, shown } from "./text.ts"

/**
 * A smaller file is read whole and known by its hash; a larger one is streamed and known by its
 * size and time.
 */
const SMALL_BYTES = 2 ** 20
export const CHUNK_BYTES = 64 * 1024
/** Enough to tell an image or a PDF by. */
const SIGNATURE_BYTES = 32
const [LF, CR, SPACE] = [10, 13, 32]

export class Source {
  readonly isText: boolean
  private readonly start: Buffer
  private consumed = 0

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
    return new Source(
      path,
      whole.length,
      `sha256:${Bun.CryptoHasher.hash("sha256", bytes, "hex")}`,
      whole,
    )
  }

  /** The file's start, changed so that upstream agrees with `isText` and can still see an image. */
  sample(): Uint8Array {
    if (!this.isText) return Buffer.concat([this.start, Buffer.of(0)])
    // Upstream looks for a NUL, and at the share of control characters.
    const signature = this.start.subarray(0, SIGNATURE_BYTES).map((byte) => byte || SPACE)
    return Buffer.concat([signature, Buffer.alloc(4 * SIGNATURE_BYTES, SPACE)])
  }

  all(): Buffer {
    this.consumed = this.size
    return this.slice(0, this.size)
  }

  /**
   * Ends soon after `lastLine`. Upstream would only count the rest, at a hundred times the cost of
   * `linesLeft`.
   */
  *chunks(lastLine: number, { fileBytes }: ChangeLimits): Generator<Buffer> {
    for (let lines = 0, lineBytes = 0; lines <= lastLine;) {
      let chunk = this.slice(this.consumed, CHUNK_BYTES)
      if (!chunk.length) return
      const ends = count(chunk, LF)
      lines += ends
      if (lines > lastLine) chunk = chunk.subarray(0, chunk.lastIndexOf(LF) + 1)
      this.consumed += chunk.length
      // Upstream holds each line whole before it cuts it.
      lineBytes = ends || chunk.includes(CR) ? 0 : lineBytes + chunk.length
      if (lineBytes > fileBytes) {
        const limit = mebibytes(fileBytes)
        throw new Error(`${this.path} has a line past the ${limit} limit. Use bash for it.`)
      }
      yield chunk
    }
  }

  /** The lines after those that the tool took. As it has them, they end with LF, CR or both. */
  linesLeft(): number {
    let lines = 0
    let last: number | undefined = LF
    for (let start = this.consumed; start < this.size; start += SMALL_BYTES) {
      // One byte more, to see what follows a CR at the end.
      const ahead = this.slice(start, SMALL_BYTES + 1)
      const chunk = ahead.subarray(0, SMALL_BYTES)
      lines += count(chunk, LF) + count(chunk, CR, (at) => ahead[at + 1] !== LF)
      last = chunk.at(-1) ?? last
    }
    return last === LF || last === CR ? lines : lines + 1
  }

  /** Whether the bytes that the tool took were UTF-8. */
  wasUtf8(): boolean {
    const decoder = new TextDecoder("utf-8", { fatal: true })
    try {
      for (let at = 0; at < this.consumed; at += CHUNK_BYTES) {
        decoder.decode(this.slice(at, CHUNK_BYTES), { stream: at + CHUNK_BYTES < this.size })
      }
      return true
    } catch {
      return false
    }
  }

  private slice(start: number, length: number): Buffer {
    if (this.whole) return this.whole.subarray(start, start + length)
    // Opened anew each time, because upstream abandons a stream without closing it.
    const descriptor = openSync(this.path, constants.O_RDONLY | constants.O_NONBLOCK)
    try {
      const buffer = Buffer.allocUnsafe(length)
      return buffer.subarray(0, readSync(descriptor, buffer, 0, length, start))
    } finally {
      closeSync(descriptor)
    }
  }
}

function count(
  bytes: Buffer,
  wanted: number,
  accept: (at: number) => boolean = () => true,
): number {
  let found = 0
  for (let at = bytes.indexOf(wanted); at >= 0; at = bytes.indexOf(wanted, at + 1))
    if (accept(at)) found++
  return found
}
