/** Guards `read`, and gives it a synchronous view of the one file that it was asked for. */
import { closeSync, constants, openSync, readdirSync, readFileSync, readSync, statSync } from "node:fs"
import { requireAttachable } from "../attachments.ts"
import type { Handler, Job } from "../job.ts"
import { FILE_SYSTEM, type NativeTool } from "../native.ts"
import { language } from "../parts.ts"
import { judgeReading, locate, requireRegular } from "../paths.ts"
import { Effect, FSUtil, Option, Stream } from "../upstream.js"
import { LANGUAGE_SERVERS } from "./change.ts"
import { INSTRUCTIONS, instructionsFor } from "./instructions.ts"
import { counted } from "./overlay.ts"
import { decode, encodingOf, MAX_FILE_BYTES, shown } from "./text.ts"

/** A smaller file is read whole and known by its hash; a larger one is streamed and known by its size and time. */
const SMALL_BYTES = 2 ** 20
const CHUNK_BYTES = 64 * 1024

// Only a file's content can make it an image: upstream would otherwise trust its name.
FSUtil.mimeType = () => "application/octet-stream"

export function guardRead(tool: NativeTool): Handler {
  return async (input, job) => {
    if (typeof input.filePath !== "string") return tool.run(input, job)
    const target = locate(job.settings, input.filePath, "read")
    const approval = judgeReading(job, [target])
    if (approval) await approval
    const source = Source.open(target.real)
    const result = await tool.run({ ...input, filePath: target.real }, job, {
      ask: () => undefined,
      services: {
        [FILE_SYSTEM]: fileService(job, source),
        [INSTRUCTIONS]: { resolve: () => Effect.sync(() => instructionsFor(target.real, job)) },
        [LANGUAGE_SERVERS]: { touchFile: () => Effect.sync(() => warmLanguageServers(target.real, job)) },
      },
    })
    if (!source) return result
    job.seen = { path: target.real, version: source.version }
    if (result.output.includes("\uFFFD") && !source.wasUtf8()) {
      job.notes.push("This file is not UTF-8: other bytes show as U+FFFD. Edits to its ASCII text keep them.")
    }
    return result
  }
}

function warmLanguageServers(path: string, { settings }: Job): void {
  if (settings.lsp) void language(settings).then((part) => part.warm(path))
}

class Source {
  private consumed = 0

  private constructor(
    readonly path: string,
    readonly size: number,
    readonly version: string,
    private readonly whole?: Buffer,
  ) {}

  /** Nothing for a folder or a missing file. */
  static open(path: string): Source | undefined {
    const stats = statSync(path, { bigint: true, throwIfNoEntry: false })
    if (!stats || stats.isDirectory()) return undefined
    requireRegular(path, stats)
    const size = Number(stats.size)
    if (size > SMALL_BYTES) {
      const streamed = new Source(path, size, `stat:${size}:${stats.mtimeNs}`)
      if (!encodingOf(streamed.sample(2)).startsWith("utf-16")) return streamed
      counted(path, size)
    }
    const bytes = readFileSync(path)
    const text = encodingOf(bytes).startsWith("utf-16") ? decode(bytes) : undefined
    const whole = text && !text.legacy ? Buffer.from(shown(text.text)) : bytes
    return new Source(path, whole.length, `sha256:${Bun.CryptoHasher.hash("sha256", bytes, "hex")}`, whole)
  }

  sample(length: number): Buffer {
    return this.slice(0, length)
  }

  *chunks(): Generator<Buffer> {
    let lineBytes = 0
    for (this.consumed = 0; ; ) {
      const chunk = this.slice(this.consumed, CHUNK_BYTES)
      if (!chunk.length) return
      this.consumed += chunk.length
      // Upstream holds each line whole before it cuts it.
      lineBytes = chunk.includes(10) ? 0 : lineBytes + chunk.length
      if (lineBytes > MAX_FILE_BYTES) throw new Error(`${this.path} has a line past the 32 MiB limit. Use bash for it.`)
      yield chunk
    }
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

function fileService({ settings }: Job, source: Source | undefined) {
  const folders = {
    stat,
    readDirectory: (path: string) => Effect.try({ try: () => readdirSync(path), catch: (error) => error }),
    readDirectoryEntries: (path: string) =>
      Effect.sync(() =>
        readdirSync(path, { withFileTypes: true }).map((entry) => ({
          name: entry.name,
          type: entry.isDirectory() ? "directory" : entry.isSymbolicLink() ? "symlink" : "file",
        })),
      ),
  }
  if (!source) return folders
  return {
    stat: () => Effect.succeed({ type: "File", size: source.size }),
    open: () => Effect.succeed({ readAlloc: (length: number) => Effect.succeed(Option.some(source.sample(length))) }),
    chunks: () => Effect.succeed(Stream.fromIterable(source.chunks(), { chunkSize: 1 })),
    readFile: () =>
      Effect.sync(() => {
        requireAttachable(source.path, source.size, settings.attachmentBytes)
        return source.sample(source.size)
      }),
  }
}

/** Upstream's `stat`, as far as its tools look. */
export function stat(path: string): Effect.Effect<{ type: string }, unknown> {
  return Effect.try({
    try: () => ({ type: statSync(path).isDirectory() ? "Directory" : "File" }),
    catch: () => ({ reason: { _tag: "NotFound" } }),
  })
}
