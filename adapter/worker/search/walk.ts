/** Finds the files of some selections, with the ignore rules or in spite of them. */
import { join, relative } from "node:path"
import type { Job } from "../job.ts"
import { isPrivate, locate } from "../paths.ts"
import type { Sought } from "../protocol.ts"
import { entryAt, namesIn } from "../spelling.ts"
import { type Ending, NAME, ripgrep } from "./ripgrep.ts"
import type { Selection } from "./selection.ts"
import { visiting } from "./visit.ts"

/** Ignored folders can be huge, and the look into them only explains an empty answer. */
const IGNORED_MS = 1000
const NAMED_IN_NOTE = 5
const EVERYTHING = { options: [], names: [], folderNames: [], has: () => true }

interface Walk extends Sought {
  /** What makes ripgrep name a file. By default it names them all. */
  options?: string[]
  limit: number
  deadline?: AbortSignal
  accept?(path: string): boolean
}

export async function walk(selections: Selection[], how: Walk, job: Job) {
  const { options = ["--files"], pattern, limit, deadline, accept = () => true } = how
  const paths = new Set<string>()
  const endings = new Set<Ending>()
  for (const selection of selections) {
    if (paths.size >= limit) break
    const { folder } = selection
    const take = ([, name = ""]: RegExpExecArray) => {
      if (!selection.has(name.slice("./".length))) return true
      const path = join(folder, name)
      if (!isPrivate(job.settings, path) && accept(path)) paths.add(path)
      return paths.size < limit
    }
    const visit = await visiting(selection, options, how, job)
    if (visit.isEmpty) continue
    endings.add(await ripgrep({ ...visit, record: NAME, take, deadline, pattern }, job))
  }
  return { paths: [...paths].sort(), endings }
}

/** For a search that has found nothing: the files that it would find but for the ignore rules. */
export async function walkIgnored(selections: Selection[], how: Walk, job: Job): Promise<string[]> {
  const options = ["--no-ignore", ...(how.options ?? ["--files"])]
  const accept = (path: string) => isInScope(path, job) && (how.accept?.(path) ?? true)
  const deadline = AbortSignal.timeout(IGNORED_MS)
  const { paths, endings } = await walk(selections, { ...how, options, accept, deadline }, job)
  if (endings.has("unfinished")) {
    job.notes.push("Not all ignored files were searched. To search a folder, give it as path.")
  }
  return paths
}

/** Whether the model asked for these places, so that it means the files there, ignored or not. */
export async function areNamed(selections: Selection[], job: Job): Promise<boolean> {
  const broad = selections.filter((selection) => !selection.isSpecific)
  if (broad.some(({ folder }) => folder === job.settings.root)) return false
  // A folder in which everything is ignored can have been named for nothing else.
  const whole = broad.map((selection) => ({ ...selection, ...EVERYTHING }))
  const accept = (path: string) => !isPlaceholder(path)
  const { paths } = await walk(whole, { limit: 1, accept }, job)
  return !paths.length
}

/** Such a file keeps a folder in git whose other files are ignored. */
export function isPlaceholder(path: string): boolean {
  return /\/\.(gitignore|gitkeep|keep)$/.test(path)
}

/** The files beside those found that the ignore rules hid, where one listing can tell. */
export function leftOutBeside(selections: Selection[], found: string[]): string[] {
  const shallow = selections.filter((selection) => selection.isShallow)
  const paths = shallow.flatMap(({ folder, has }) => {
    const names = namesIn(folder).filter(has)
    return names.map((name) => join(folder, name))
  })
  return paths.filter((path) => !found.includes(path) && !entryAt(`${path}/.`))
}

export function noteUnreadable(endings: Set<Ending>, job: Job): void {
  if (endings.has("partly")) job.notes.push("Some files or folders could not be read.")
}

/** The nearest few, for a note. */
export function examples(paths: string[], { settings: { root } }: Job): string {
  const depth = (path: string) => path.split("/").length
  const byDepth = paths.toSorted().sort((one, other) => depth(one) - depth(other))
  const nearest = byDepth.slice(0, NAMED_IN_NOTE)
  const more = paths.length > nearest.length ? " and more" : ""
  return nearest.map((path) => relative(root, path)).join(", ") + more
}

/** A symlink may have led out of it. */
function isInScope(path: string, { settings }: Job): boolean {
  try {
    locate(settings, path, "read")
    return true
  } catch {
    return false
  }
}
