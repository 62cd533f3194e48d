/** The folder that holds the full text of truncated outputs. */
import { lstatSync, mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs"
import { dirname, join } from "node:path"
import { describe } from "./job.ts"

const QUOTA_BYTES = 256 * 2 ** 20
const QUOTA_FILES = 128

export function saveOutput(path: string, text: string | Uint8Array): void {
  try {
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 })
    writeFileSync(path, text, { mode: 0o600 })
  } catch (error) {
    throw new Error(cannotSave(describe(error)))
  }
  enforceQuota(dirname(path))
}

export function cannotSave(cause: string): string {
  return (
    `The full output could not be saved: ${cause}. Free some disk space, or ask for ` +
    "less output."
  )
}

/** Removes the oldest outputs. */
export function enforceQuota(folder: string): void {
  const files = readdirSync(folder).flatMap((name) => {
    const stats = lstatSync(join(folder, name), { throwIfNoEntry: false })
    return stats?.isFile() ? [{ name, size: stats.size, time: stats.mtimeMs }] : []
  })
  let bytes = 0
  for (const [index, file] of files.sort((a, b) => b.time - a.time).entries()) {
    bytes += file.size
    if (bytes > QUOTA_BYTES || index >= QUOTA_FILES)
      rmSync(join(folder, file.name), { force: true })
  }
}
