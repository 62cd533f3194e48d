/** Spots the files that may be secret. The daemon defines them, and has the last word. */
import { statSync } from "node:fs"
import { basename, relative } from "node:path"
import type { Job } from "./job.ts"
import type { Settings } from "./protocol.ts"

let names: Record<keyof Settings["secretNames"], RegExp> | undefined

function hasName(kind: "certain" | "possible", path: string, { secretNames }: Settings): boolean {
  names ??= {
    certain: new RegExp(secretNames.certain, "i"),
    possible: new RegExp(secretNames.possible, "i"),
    harmless: new RegExp(secretNames.harmless, "i"),
  }
  return names[kind].test(basename(path)) && !names.harmless.test(basename(path))
}

/** Whether the daemon knows it as a secret file, under any name. */
function isKnown(path: string, { secretFiles }: Job): boolean {
  if (!secretFiles.length) return false
  const stats = statSync(path, { bigint: true, throwIfNoEntry: false })
  return !!stats && secretFiles.includes(`${stats.ino}:${stats.size}:${stats.mtimeNs}`)
}

export function mayBeSecret(path: string, job: Job): boolean {
  return hasSecretName(path, job.settings) || isKnown(path, job)
}

function hasSecretName(path: string, settings: Settings): boolean {
  return hasName("certain", path, settings) || hasName("possible", path, settings)
}

/** A rule for `*.txt` was not meant for a secret file that has been given such a name. */
export function isAllowedByRule(path: string, { settings, policy }: Job): boolean {
  return hasSecretName(path, settings) && policy.allowsFileByName(relative(settings.root, path))
}

/** Whether a file that the model did not name may be shown without a question. */
export function mayShowUnasked(path: string, job: Job): boolean {
  const { settings, policy } = job
  const pattern = relative(settings.root, path)
  if (policy.action("read", pattern) !== "allow" || policy.host?.hides(pattern)) return false
  const isSecret = hasName("certain", path, settings) || isKnown(path, job)
  return !isSecret || isAllowedByRule(path, job)
}
