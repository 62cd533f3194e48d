/** Guards `read`, and gives it a synchronous view of the one file that it was asked for. */
import { readdirSync, statSync } from "node:fs"
import { requireAttachable } from "../attachments.ts"
import type { Handler, Job } from "../job.ts"
import { FILE_SYSTEM, type NativeTool } from "../native.ts"
import { language } from "../parts.ts"
import { judgeReading, locate } from "../paths.ts"
import type { Input, Result } from "../protocol.ts"
import { Effect, FSUtil, Option, Stream } from "../upstream.js"
import { LANGUAGE_SERVERS } from "./change.ts"
import { INSTRUCTIONS, instructionsFor } from "./instructions.ts"
import { CHUNK_BYTES, Source } from "./source.ts"

const DEFAULT_LINES = 2000
/** This footer gives no count of lines. */
const CAPPED_FOOTER = "\n\n(Output capped at "

interface Display {
  path: string
  truncated: boolean
  text?: string
  lineStart: number
  lineEnd: number
  totalLines: number
}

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
    const result = await tool.run({ ...input, filePath }, job, {
      ask: () => undefined,
      services: {
        [FILE_SYSTEM]: fileService(job, source, lastLine(input)),
        [INSTRUCTIONS]: { resolve: () => Effect.sync(() => instructionsFor(target.real, job)) },
        [LANGUAGE_SERVERS]: {
          touchFile: () => Effect.sync(() => warmLanguageServers(target.real, job)),
        },
      },
    })
    if (!source) return result
    complete(result, source)
    job.seen = { path: target.real, version: source.version }
    if (result.output.includes("\uFFFD") && !source.wasUtf8()) {
      job.notes.push(
        "This file is not UTF-8: other bytes show as U+FFFD. Edits to its ASCII text keep them.",
      )
    }
    return result
  }
}

function lastLine({ offset, limit }: Input): number {
  return (Number(offset) || 1) - 1 + Number(limit ?? DEFAULT_LINES)
}

/**
 * Gives the file its name back, adds the lines that upstream was spared to its count, and drops its
 * second copy of the text.
 */
function complete(result: Result, source: Source): void {
  const display = result.metadata.display as Display | undefined
  if (!display) return
  delete display.text
  restate(result, `<path>${display.path}</path>`, `<path>${source.path}</path>`)
  display.path = source.path
  if (!display.truncated || result.output.includes(CAPPED_FOOTER)) return
  const footer = (total: number) =>
    `\n\n(Showing lines ${display.lineStart}-${display.lineEnd} of ${total}.`
  const counted = footer(display.totalLines)
  display.totalLines += source.linesLeft()
  restate(result, counted, footer(display.totalLines))
}

/** Fails if upstream's words have changed, because the reply would then be false. */
function restate(result: Result, words: string, replacement: string): void {
  if (!result.output.includes(words)) {
    throw new Error(`This OpenCode's read does not say ${JSON.stringify(words)}. Report this bug.`)
  }
  result.output = result.output.replace(words, () => replacement)
}

function warmLanguageServers(path: string, { settings }: Job): void {
  if (settings.lsp) void language(settings).then((part) => part.warm(path))
}

function fileService({ settings }: Job, source: Source | undefined, lastLine: number) {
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
    chunks: () =>
      Effect.succeed(
        source.size <= CHUNK_BYTES
          ? Stream.succeed(source.all())
          : Stream.fromIterable(source.chunks(lastLine, settings.changeLimits), { chunkSize: 1 }),
      ),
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
