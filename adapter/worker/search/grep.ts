/** Finds text in files. */
import { basename, dirname } from "node:path"
import type { Job } from "../job.ts"
import { isPrivate } from "../paths.ts"
import { mayShowUnasked } from "../secrets.ts"
import { BARE_RETURN, NOT_UTF8 } from "./content.ts"
import { type Match, Matches } from "./matches.ts"
import type { Ending } from "./ripgrep.ts"
import { type Selection, select } from "./selection.ts"
import { visiting } from "./visit.ts"
import { areNamed, examples, noteUnreadable, walk, walkIgnored } from "./walk.ts"

/** A call or an index as code has it, or GNU grep's form of "or". */
const MAY_BE_LITERAL = /\w[([]|\\\|/

/** Enough to give examples from. */
const IGNORED_FILES = 20

export interface Query {
  pattern: string
  include?: string
  limit: number
}

/** The `read` rule has allowed this file. */
export async function grepFile(path: string, query: Query, job: Job): Promise<Match[]> {
  const matches = new Matches(query.pattern, query.limit, () => true, job)
  const visit = { folder: dirname(path), options: [`./${basename(path)}`] }
  const ending = await matches.search(visit, () => true)
  noteUnreadable(new Set([ending]), job)
  matches.suspect(path)
  await matches.searchConverted()
  matches.explain()
  return matches.found
}

export async function grepFolder(base: string, query: Query, job: Job): Promise<Match[]> {
  const selections = select(job.settings, base, query.include || "**")
  const matches = new Matches(query.pattern, query.limit, (path) => mayShow(path, job), job)
  await search(selections, [], matches, job)
  if (matches.isEmpty) await searchIgnored(selections, matches, query, job)
  if (matches.isEmpty && MAY_BE_LITERAL.test(query.pattern)) {
    job.notes.push(
      "The pattern is a regular expression: \\( and \\[ match a bracket, and | alone means or.",
    )
  }
  matches.explain()
  return matches.found.toSorted(byPath)
}

/** Ripgrep gives files in any order. */
function byPath({ entry: one }: Match, { entry: other }: Match): number {
  return Number(one.path > other.path) - Number(one.path < other.path)
}

async function search(selections: Selection[], extra: string[], matches: Matches, job: Job) {
  const endings = new Set<Ending>()
  for (const selection of selections) {
    if (matches.isFull) break
    // Ripgrep runs even if no file is left, to say what is wrong with the pattern.
    const visit = await visiting(selection, extra, { pattern: matches.pattern }, job)
    endings.add(await matches.search(visit, selection.has))
  }
  if (!extra.length) noteUnreadable(endings, job)
  const signs = signsOfMisreading(matches)
  if (signs.length && !matches.isFull) {
    const options = [...extra, "--files-with-matches", ...signs.map((sign) => `--regexp=${sign}`)]
    // For a foreign pattern, the note on encodings names files that do not match too.
    const pattern = /\P{ASCII}/u.test(matches.pattern) ? undefined : matches.pattern
    const how = { options, pattern, onlyIrregular: true, limit: Number.POSITIVE_INFINITY }
    const { paths } = await walk(selections, how, job)
    for (const path of paths) matches.suspect(path)
  }
  await matches.searchConverted()
}

/** What to find those files by in which ripgrep may have missed this pattern. It costs a pass. */
function signsOfMisreading({ pattern, isEmpty }: Matches): string[] {
  const unescaped = pattern.replace(/\\\W/g, "")
  const isAnchored = /\$|(?<!\[)\^/.test(unescaped)
  const mayBeForeign =
    /\P{ASCII}/u.test(pattern) || (isEmpty && /\.|\[\^|\\[wWSDpP]/.test(unescaped))
  return [...(isAnchored ? [BARE_RETURN] : []), ...(mayBeForeign ? [NOT_UTF8] : [])]
}

async function searchIgnored(selections: Selection[], matches: Matches, query: Query, job: Job) {
  const { pattern, include } = query
  const options = ["--files-with-matches", ...matches.expression]
  const accept = (path: string) => mayShow(path, job)
  const how = { options, pattern, accept, limit: IGNORED_FILES }
  const leftOut = await walkIgnored(selections, how, job)
  if (leftOut.length && (await areNamed(selections, job))) {
    job.notes.push("These files are ignored, so a wider search skips them.")
    await search(selections, ["--no-ignore"], matches, job)
  } else if (leftOut.length) {
    job.notes.push(
      `Left out, as ignored, though they match: ${examples(leftOut, job)}. ` +
        "To search such a file or its folder, give it as path.",
    )
  } else if (include) {
    const { paths } = await walk(selections, { limit: 1 }, job)
    if (!paths.length)
      job.notes.push("No file was searched: include fits none that is not ignored.")
  }
}

function mayShow(path: string, job: Job): boolean {
  return !isPrivate(job.settings, path) && mayShowUnasked(path, job)
}
