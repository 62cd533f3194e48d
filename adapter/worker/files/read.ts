/** Guards `read`, and gives it a synchronous view of the one file that it was asked for. */
import { readdirSync, statSync } from "node:fs"
import { requireAttachable } from "../attachments.ts"
import type { Handler, Job } from "../job.ts"
import { FILE_SYSTEM, type NativeTool } from "../native.ts"
import { language } from "../parts.ts"
import { judgeReading, locate } from "../paths.ts"
import { Effect, FSUtil, Option, Stream } from "../upstream.js"
import { LANGUAGE_SERVERS } from "./change.ts"
import { INSTRUCTIONS, instructionsFor } from "./instructions.ts"
import { CHUNK_BYTES, Source } from "./source.ts"
import { complete, ofWholeFile, windowOf } from "./window.ts"

// Only a file's content can make it an image: upstream would otherwise trust its name.
FSUtil.mimeType = () => "application/octet-stream"

export function guardRead(tool: NativeTool): Handler {
  return async (input, job) => {
    const target = locate(job.settings, String(input.filePath), "read")
    const approval = judgeReading(job, [target])
    if (approval) await approval
    const source = Source.open(target.real, job.settings.changeLimits)
    // Upstream calls a file binary for its extension, and finds none in a path that ends like this.
    const filePath = source?.isText ? `${target.real}/.` : target.real
    const window = windowOf(input, source)
    const services = {
      [FILE_SYSTEM]: fileService(job, source, window.lines),
      [INSTRUCTIONS]: { resolve: () => Effect.sync(() => instructionsFor(target.real, job)) },
      [LANGUAGE_SERVERS]: {
        touchFile: () => Effect.sync(() => warmLanguageServers(target.real, job)),
      },
    }
    const result = await tool
      .run({ ...window.input, filePath }, job, { ask: () => undefined, services })
      .catch((error) => Promise.reject(source ? ofWholeFile(error, source) : error))
    if (!source) return result
    complete(result, source)
    job.seen = { path: target.real, version: source.version }
    if (source.isLegacy) {
      job.notes.push("This file is not UTF-8, and is shown as Windows-1252. Edits keep its bytes.")
    }
    return result
  }
}

function warmLanguageServers(path: string, { settings }: Job): void {
  if (settings.lsp) void language(settings).then((part) => part.warm(path))
}

function fileService({ settings }: Job, source: Source | undefined, lines: number) {
  const folders = {
    stat,
    readDirectory: (path: string) =>
      Effect.try({ try: () => readdirSync(path), catch: (error) => error }),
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
    open: () =>
      Effect.succeed({
        readAlloc: () => Effect.succeed(Option.some(source.sample())),
      }),
    chunks: () => {
      const chunks = source.chunks(lines, settings.changeLimits)
      return Effect.succeed(
        source.size <= CHUNK_BYTES
          ? Stream.succeed(chunks.next().value ?? Buffer.alloc(0))
          : Stream.fromIterable(chunks, { chunkSize: 1 }),
      )
    },
    readFile: () =>
      Effect.sync(() => {
        requireAttachable(source.path, source.size, settings.attachmentBytes)
        return source.all()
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
