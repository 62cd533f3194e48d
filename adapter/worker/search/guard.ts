/**
 * Guards `grep` and `glob`, and searches for them. Upstream's own runner fails the whole search on
 * one odd line or name, and reports a bad pattern as "No files found".
 */
import { statSync } from "node:fs"
import { stat } from "../files/read.ts"
import type { Handler } from "../job.ts"
import { FILE_SYSTEM, type NativeTool } from "../native.ts"
import { askInScope, judgeReading, locate, requireRegular } from "../paths.ts"
import { Effect } from "../upstream.js"
import { glob } from "./glob.ts"
import { grepFile, grepFolder, type Query } from "./grep.ts"

export const RIPGREP = "@opencode/v2/Ripgrep"

export function guardSearch(tool: NativeTool): Handler {
  return async (input, job) => {
    const given = String(input.path ?? ".")
    const target = locate(job.settings, given, "read")
    const stats = statSync(target.real, { throwIfNoEntry: false })
    if (!stats) {
      const advice = /[*{]/.test(given)
        ? ". A glob belongs in glob's pattern or grep's include."
        : ""
      throw new Error(`The path to search does not exist: ${target.real}${advice}`)
    }
    requireRegular(target.real, stats)
    const grep = async (query: Query) => {
      if (!stats.isFile()) return grepFolder(target.real, query, job)
      await judgeReading(job, [target])
      return grepFile(target.real, query, job)
    }
    const services = {
      [FILE_SYSTEM]: { stat },
      [RIPGREP]: {
        glob: ({ pattern, limit }: Query) =>
          Effect.promise(() => glob(target.real, pattern, limit, job)),
        grep: (query: Query) => Effect.promise(() => grep(query)),
      },
    }
    return tool.run({ ...input, path: target.real }, job, { ask: askInScope(job), services })
  }
}
