/** Runs `write`, `edit` or `apply_patch` on an overlay, and has the daemon commit the outcome. */
import { existsSync } from "node:fs"
import type { Handler, Job } from "../job.ts"
import { FILE_SYSTEM, type NativeTool } from "../native.ts"
import { language } from "../parts.ts"
import { judgeReading } from "../paths.ts"
import type { FileDiff, Result } from "../protocol.ts"
import { Diff, Effect } from "../upstream.js"
import { Overlay } from "./overlay.ts"
import type { Plan, Planner } from "./plans.ts"

export const LANGUAGE_SERVERS = "@opencode/LSP"

// The tools would diff the overlay's view up to three times, in quadratic time. What is shown is
// the daemon's diff of the bytes that it commits.
Diff.prototype.diff = () => []

class BaseMoved extends Error {}

export function guardChange(tool: NativeTool, planner: Planner, overwrite = false): Handler {
  return async (input, job) => {
    const plan = planner(input, job.settings)
    if (!plan) return tool.run(input, job)
    const patterns = plan.targets.flatMap((target) => target.patterns)
    const ask = job.policy.asks("edit", { patterns })
    // Diffs and errors quote the file.
    await judgeReading(
      job,
      plan.targets.filter((target) => existsSync(target.real)),
    )
    for (let hasMoved = false; ; hasMoved = true) {
      try {
        return await attempt(tool, plan, job, { patterns, ask, overwrite })
      } catch (error) {
        // The daemon bounds how often it gives this answer.
        if (error instanceof BaseMoved) continue
        if (!hasMoved || !ask || !(error instanceof Error) || error.message.includes("as stale"))
          throw error
        throw new Error(`Refused as stale: a file changed while this waited. ${error.message}`)
      }
    }
  }
}

async function attempt(
  tool: NativeTool,
  plan: Plan,
  job: Job,
  terms: { patterns: string[]; ask: boolean; overwrite: boolean },
): Promise<Result> {
  const { lsp, formatter } = job.settings
  const overlay = new Overlay(job.settings.changeLimits)
  const input = plan.stage(overlay)
  let committed: Promise<FileDiff[]> | undefined

  async function commit(): Promise<FileDiff[]> {
    const { files, contents } = overlay.changes()
    const diffs = await job.request("commit", { files, ...terms }, contents)
    if (!diffs) throw new BaseMoved()
    if (formatter) {
      const paths = files.filter((file) => file.length !== null).map((file) => file.path)
      await (await language(job.settings)).format(paths, job)
      // After a cancel the daemon declines, which takes nothing from a change that is already made.
      await job.request("formatted", {}).catch(() => {})
    }
    return diffs
  }

  // A tool's first word to the language servers comes after its last write, and they must see real
  // files.
  const afterCommit = <Value>(fallback: Value, step: () => Promise<Value>) =>
    Effect.promise(async () => {
      committed ??= commit()
      await committed
      return lsp ? step() : fallback
    })

  const result = await tool.run(input, job, {
    ask: () => undefined,
    stopsItself: true,
    services: {
      [FILE_SYSTEM]: overlay.service(),
      [LANGUAGE_SERVERS]: {
        touchFile: (path: string) =>
          afterCommit(undefined, async () => (await language(job.settings)).check(path, job)),
        diagnostics: () =>
          afterCommit({}, async () => (await language(job.settings)).diagnostics()),
      },
    },
  })
  committed ??= commit()
  return withDiffs(result, await committed)
}

function withDiffs(result: Result, diffs: FileDiff[]): Result {
  const { metadata } = result
  const facts = (path: unknown) => {
    const {
      patch = "",
      additions = 0,
      deletions = 0,
    } = diffs.find((diff) => diff.path === path) ?? {}
    return { patch, additions, deletions }
  }
  metadata.diff = diffs.map((diff) => diff.patch).join("\n")
  const { filediff, files } = metadata as {
    filediff?: { file: string }
    files?: Record<string, unknown>[]
  }
  if (filediff) Object.assign(filediff, facts(filediff.file))
  for (const file of files ?? []) Object.assign(file, facts(file.movePath ?? file.filePath))
  return result
}
