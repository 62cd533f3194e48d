/** Turns the paths that a model gives into real ones, and keeps them in scope. */
import { readlinkSync, type Stats } from "node:fs"
import { basename, dirname, join, relative } from "node:path"
import type { Job } from "./job.ts"
import type { Settings } from "./protocol.ts"
import { isAllowedByRule, mayBeSecret } from "./secrets.ts"
import { absolute, asOnDisk, entryAt } from "./spelling.ts"
import { type Ask, Truncate } from "./upstream.js"

const MAX_LINKS = 40

export interface Target {
  /** Absolute, with no symlink in it. Tools are only ever given this one. */
  real: string
  /**
   * What the rules are matched against: the real name and, if it differs, the one that was given.
   */
  patterns: string[]
}

export function contains(folder: string, path: string): boolean {
  return path === folder || path.startsWith(folder.endsWith("/") ? folder : `${folder}/`)
}

/**
 * Like `realpath`, for a path whose end, or whose link's target, need not exist. Bun's own opens
 * the file and asks for its name, which is `f (deleted)` if an editor has just replaced it.
 */
export function realPath(path: string): string {
  const ahead = path.split("/").reverse()
  const reached = [""]
  /** How many of the names reached are known to exist. Below a missing one, all are missing. */
  let existing = 1
  let links = 0
  for (let name = ahead.pop(); name !== undefined; name = ahead.pop()) {
    if (name === "" || name === ".") continue
    if (name === "..") {
      if (reached.length > 1) reached.pop()
      existing = Math.min(existing, reached.length)
      continue
    }
    const here = existing === reached.length ? `${reached.join("/")}/${name}` : ""
    const entry = here ? entryAt(here) : undefined
    const link = entry?.isSymbolicLink() ? linkTarget(here) : undefined
    if (link === undefined) {
      reached.push(name)
      if (entry) existing++
      continue
    }
    links++
    if (links > MAX_LINKS) throw new Error(`Too many levels of symbolic links: ${path}`)
    if (link.startsWith("/")) reached.length = 1
    existing = reached.length
    ahead.push(...link.split("/").reverse())
  }
  return reached.join("/") || "/"
}

/** The real path that a model means. Nothing has judged it yet. */
export function resolveGiven(settings: Settings, given: string): string {
  return realPath(asOnDisk(absolute(settings, given)))
}

export function linkTarget(path: string): string | undefined {
  try {
    return readlinkSync(path)
  } catch {
    return undefined
  }
}

/** With `unlink`, a symlink at the end is itself the target. */
export function locate(
  settings: Settings,
  given: string,
  use: "read" | "write" | "unlink",
): Target {
  const { root, files } = settings
  if (use !== "read" && /\/\.?$/.test(given)) {
    throw new Error(`${given} is spelled as a directory, not a file. Name a file.`)
  }
  const written = absolute(settings, given)
  const named = asOnDisk(written)
  const real = use === "unlink" ? join(realPath(dirname(named)), basename(named)) : realPath(named)
  const folders = use === "read" ? [root, ...files.write, ...files.read] : [root, ...files.write]
  const savedOutput = use === "read" && dirname(real) === Truncate.DIR
  if (!savedOutput && !folders.some((folder) => contains(folder, real))) {
    throw outside(
      root,
      real === named ? real : `${named} leads to ${real}, which`,
      use === "read" ? "READ" : "WRITE",
    )
  }
  if (!savedOutput && isPrivate(settings, real)) {
    throw new Error(
      `Permission denied: ${real} is one of notioncode's own files, which no grant covers.`,
    )
  }
  const names = new Set([real, named, written])
  return { real, patterns: Array.from(names, (path) => relative(root, path)) }
}

export function isPrivate(settings: Settings, path: string): boolean {
  return settings.private.some((folder) => contains(folder, path))
}

export function outside(root: string, subject: string, ...grants: string[]): Error {
  const ways = grants.map(
    (grant) => `\`notioncode allow ${grant.toLowerCase()} FOLDER\` (OPENCODE_MCP_ALLOW_${grant})`,
  )
  return new Error(
    `Permission denied (external_directory): ${subject} is outside the project ${root}. ` +
      `Work inside it or in $TMPDIR, or ask the user to run ${ways.join(" or ")}.`,
  )
}

/** Opening a FIFO would hang, and a device is never source code. */
export function requireRegular(path: string, stats: Pick<Stats, "isFile" | "isDirectory">): void {
  if (!stats.isFile() && !stats.isDirectory()) {
    throw new Error(
      `${path} is not a regular file (it is a FIFO, socket or device). Use bash for it.`,
    )
  }
}

/** Applies the `read` rule, which covers every tool that could show a file's content. */
export function judgeReading(job: Job, targets: Target[]): Promise<null> | undefined {
  const isIncidental = job.tool !== "read"
  const patterns = targets.flatMap((target) => target.patterns)
  const files = targets
    .filter(({ real }) => mayBeSecret(real, job))
    .map(({ real }) => ({
      path: real,
      pattern: relative(job.settings.root, real),
      isAllowedByRule: isAllowedByRule(real, job),
    }))
  if (!files.length)
    return job.judge({ permission: "read", patterns, metadata: {} }, { isIncidental })
  const ask = job.policy.asks("read", { patterns, isIncidental })
  return job.request("show", { files, targetCount: targets.length, patterns, ask })
}

/** Judges a tool's requests, except the one for a folder that `locate` has already accepted. */
export function askInScope(job: Job): (request: Ask) => Promise<null> | undefined {
  return (request) => (request.permission === "external_directory" ? undefined : job.judge(request))
}
