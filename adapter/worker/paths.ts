/** Turns the paths that a model gives into real ones, and keeps them in scope. */
import { readlinkSync, realpathSync, type Stats } from "node:fs"
import { tmpdir } from "node:os"
import { basename, dirname, join, relative, resolve } from "node:path"
import type { Job } from "./job.ts"
import type { Settings } from "./protocol.ts"
import { isAllowedByRule, mayBeSecret } from "./secrets.ts"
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

/** The `bash` description tells the model to use `$TMPDIR`, so every tool understands it. */
export function absolute(root: string, given: string): string {
  if (given.includes("\0")) throw new Error("A path cannot contain a NUL character.")
  return resolve(root, given.replace(/^\$(TMPDIR|\{TMPDIR\})(?=\/|$)/, tmpdir))
}

/** Like `realpath`, for a path whose end, or whose link's target, need not exist. */
export function realPath(path: string, links = 0): string {
  try {
    // Bun takes a `..` away before it follows the link in front of it.
    if (!/\/\.\.(\/|$)/.test(path)) return realpathSync.native(path)
  } catch {
    if (path === "/") return path
  }
  if (links > MAX_LINKS) throw new Error(`Too many levels of symbolic links: ${path}`)
  const located = join(realPath(dirname(path), links), basename(path))
  const link = linkTarget(located)
  if (link === undefined) return located
  return realPath(link.startsWith("/") ? link : `${dirname(located)}/${link}`, links + 1)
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
  const named = absolute(root, given)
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
  return { real, patterns: [...new Set([relative(root, real), relative(root, named)])] }
}

export function isPrivate(settings: Settings, path: string): boolean {
  return settings.private.some((folder) => contains(folder, path))
}

export function outside(root: string, subject: string, grant: string): Error {
  return new Error(
    `Permission denied (external_directory): ${subject} is outside the project ${root}. ` +
      "Work inside it or in $TMPDIR, or ask the user to run " +
      `\`notioncode allow ${grant.toLowerCase()} FOLDER\` (OPENCODE_MCP_ALLOW_${grant}).`,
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
  const patterns = targets.flatMap((target) => target.patterns)
  const files = targets
    .filter(({ real }) => mayBeSecret(real, job))
    .map(({ real }) => ({
      path: real,
      pattern: relative(job.settings.root, real),
      isAllowedByRule: isAllowedByRule(real, job),
    }))
  if (!files.length) return job.judge({ permission: "read", patterns, metadata: {} })
  const ask = job.policy.asks("read", { patterns })
  return job.request("show", { files, targetCount: targets.length, patterns, ask })
}

/** Judges a tool's requests, except the one for a folder that `locate` has already accepted. */
export function askInScope(job: Job): (request: Ask) => Promise<null> | undefined {
  return (request) => (request.permission === "external_directory" ? undefined : job.judge(request))
}
