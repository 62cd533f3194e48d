/** Decides which files a run of ripgrep visits, with the help of the daemon's index. */
import { dirname, join } from "node:path"
import type { Job } from "../job.ts"
import type { Sought } from "../protocol.ts"
import { entryAt } from "../spelling.ts"
import type { Selection } from "./selection.ts"

export interface Visit {
  folder: string
  /** They end with what to search. */
  options: string[]
  input?: Uint8Array
  /** Whether the index has ruled out every file. */
  isEmpty?: boolean
}

/** Leaves out no file of the selection that is sought. */
export async function visiting(
  selection: Selection,
  extra: string[],
  { pattern, onlyIrregular }: Sought,
  job: Job,
): Promise<Visit> {
  const { folder, names, folderNames } = selection
  const options = [...walking(folder), ...selection.options, ...extra]
  // The index knows nothing of what is behind a symlink.
  const isKnown = !extra.includes("--follow")
  const query = { folder, names, folderNames, pattern, onlyIrregular }
  const sieve = isKnown ? await job.request("narrow", query) : null
  if (sieve === null) return { folder, options: [...options, "./"] }
  options.push("--ignore-file=/dev/stdin", "./")
  return { folder, options, input: Buffer.from(sieve), isEmpty: !sieve.includes("!") }
}

function walking(folder: string): string[] {
  // Outside a repository, ripgrep would take no notice of `.gitignore`.
  const rules = isInRepository(folder) ? [] : ["--no-require-git"]
  return ["--hidden", "--glob=!.git/", ...rules]
}

function isInRepository(folder: string): boolean {
  if (entryAt(join(folder, ".git"))) return true
  return folder !== "/" && isInRepository(dirname(folder))
}
