/** Finds files by name. */
import type { Job } from "../job.ts"
import { select } from "./selection.ts"
import {
  areNamed,
  examples,
  isPlaceholder,
  leftOutBeside,
  noteUnreadable,
  walk,
  walkIgnored,
} from "./walk.ts"

export async function glob(base: string, pattern: string, limit: number, job: Job) {
  const paths = await find(base, pattern, limit, job)
  return paths.map((path) => ({ path }))
}

async function find(base: string, pattern: string, limit: number, job: Job): Promise<string[]> {
  const files = select(job.settings, base, pattern)
  const found = await walk(files, { limit }, job)
  noteUnreadable(found.endings, job)
  if (found.paths.length >= limit) return found.paths
  const isAnswer = (path: string) => !isPlaceholder(path) || isPlaceholder(`/${pattern}`)
  if (found.paths.some(isAnswer)) {
    noteLeftOut(leftOutBeside(files, found.paths), job)
    return found.paths
  }

  const folders = select(job.settings, base, pattern, true)
  const inFolders = await walk(folders, { limit }, job)
  if (inFolders.paths.length) return inFolders.paths

  const all = [...files, ...folders]
  const unruled = await walkIgnored(all, { limit, options: ["--files", "--follow"] }, job)
  const leftOut = unruled.filter((path) => !found.paths.includes(path))
  if (leftOut.length && (await areNamed(all, job))) {
    job.notes.push("These files are ignored or behind a symlink, so a wider search skips them.")
    return unruled
  }
  noteLeftOut(leftOut, job)
  return found.paths
}

function noteLeftOut(paths: string[], job: Job): void {
  if (!paths.length) return
  job.notes.push(
    `Left out, as ignored or behind a symlink: ${examples(paths, job)}. ` +
      "To see such files, name their folder in the pattern, or read it.",
  )
}
