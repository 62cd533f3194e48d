/**
 * Guards `grep` and `glob`, and runs ripgrep for them. Upstream's own runner fails the whole search
 * on one odd line or name, and reports a bad pattern as "No files found".
 */
import { statSync } from "node:fs"
import { basename, join } from "node:path"
import type { Handler, Job } from "../job.ts"
import { FILE_SYSTEM, type NativeTool } from "../native.ts"
import { askInScope, isPrivate, judgeReading, locate, requireRegular } from "../paths.ts"
import { mayShowUnasked } from "../secrets.ts"
import { Effect } from "../upstream.js"
import { stat } from "./read.ts"

export const RIPGREP = "@opencode/v2/Ripgrep"

const COMMON = ["--no-config", "--no-messages", "--no-ignore-messages", "--null", "--color=never"]
const NOT_GIT = "--glob=!.git/"
const MATCH_FORMAT = [
  "--with-filename",
  "--line-number",
  "--no-heading",
  "--max-columns=2000",
  "--max-columns-preview",
]
/** Ripgrep's remarks on binary files are the only lines without a NUL. */
const BINARY_REMARKS = /^.*byte around offset \d+\)\n/s

interface Query {
  cwd: string
  pattern: string
  include?: string
  limit: number
}

export function guardSearch(tool: NativeTool): Handler {
  return async (input, job) => {
    const given = input.path ?? "."
    if (typeof given !== "string") return tool.run(input, job)
    const target = locate(job.settings, given, "read")
    const stats = statSync(target.real, { throwIfNoEntry: false })
    if (!stats) throw new Error(`The path to search does not exist: ${target.real}`)
    requireRegular(target.real, stats)
    const file = stats.isFile() ? basename(target.real) : undefined
    const services = {
      [FILE_SYSTEM]: { stat },
      [RIPGREP]: {
        glob: (query: Query) => Effect.promise(() => glob(query, job)),
        grep: (query: Query) =>
          Effect.promise(async () => {
            if (file !== undefined) await judgeReading(job, [target])
            return grep(query, file, job)
          }),
      },
    }
    return tool.run({ ...input, path: target.real }, job, { ask: askInScope(job), services })
  }
}

async function glob(query: Query, job: Job) {
  const found: { path: string }[] = []
  await ripgrep(
    ["--files", `--glob=${query.pattern}`, NOT_GIT, "."],
    /([^\0]*)\0/y,
    query,
    job,
    ([, path = ""]) => {
      return found.push({ path }) < query.limit
    },
  )
  return found
}

async function grep(query: Query, file: string | undefined, job: Job) {
  const found: { entry: { path: string }; line: number; text: string }[] = []
  const readable = new Map<string, boolean>()
  let skipped = 0
  const include = query.include ? [`--glob=${query.include}`] : []
  const options = [
    ...MATCH_FORMAT,
    "--hidden",
    ...include,
    NOT_GIT,
    "--",
    query.pattern,
    `./${file ?? ""}`,
  ]
  const rest = await ripgrep(
    options,
    /([^\0]*)\0(\d+):([^\n]*\n)/y,
    query,
    job,
    ([, name = "", line, text = ""]) => {
      const path = name.replace(BINARY_REMARKS, "")
      if (!readable.has(path)) {
        readable.set(path, file !== undefined || mayShow(join(query.cwd, path), job))
      }
      if (readable.get(path)) found.push({ entry: { path }, line: Number(line), text })
      else skipped++
      return found.length < query.limit
    },
  )
  if (skipped)
    job.notes.push(
      `Skipped ${skipped} match(es) in files that need read permission. Use read to ask for it.`,
    )
  if (file !== undefined && BINARY_REMARKS.test(rest))
    job.notes.push("The file is binary, and has a match.")
  return found
}

function mayShow(path: string, job: Job): boolean {
  return !isPrivate(job.settings, path) && mayShowUnasked(path, job)
}

/** Hands each record to `take` until it returns false. Returns the output that was no record. */
async function ripgrep(
  options: string[],
  record: RegExp,
  query: Query,
  job: Job,
  take: (record: RegExpExecArray) => boolean,
): Promise<string> {
  const child = Bun.spawn([job.settings.ripgrep, ...COMMON, ...options], {
    cwd: query.cwd,
    stdio: ["ignore", "pipe", "pipe"],
    signal: job.signal,
  })
  const decoder = new TextDecoder()
  let pending = ""
  let records = 0
  for await (const chunk of child.stdout) {
    pending += decoder.decode(chunk, { stream: true })
    let used = 0
    record.lastIndex = 0
    for (let match = record.exec(pending); match; match = record.exec(pending)) {
      used = record.lastIndex
      records++
      if (take(match)) continue
      child.kill("SIGKILL")
      return ""
    }
    pending = pending.slice(used)
  }
  const code = await child.exited
  if (code > 2) throw new Error(`ripgrep ended with ${child.signalCode ?? `status ${code}`}.`)
  const complaint = code === 2 && !records ? (await child.stderr.text()).trim() : ""
  const culprit = (complaint.includes("error parsing glob") && query.include) || query.pattern
  if (complaint) throw new Error(`Invalid pattern ${JSON.stringify(culprit)}: ${complaint}`)
  return pending
}
