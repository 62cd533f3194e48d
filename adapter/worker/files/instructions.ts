/**
 * The nested `AGENTS.md` files that `read` appends: inside the root only, bounded, and once per
 * thread.
 */
import { existsSync, statSync, writeFileSync } from "node:fs"
import { homedir } from "node:os"
import { dirname, join } from "node:path"
import type { Job } from "../job.ts"
import { contains, realPath } from "../paths.ts"
import { mayShowUnasked } from "../secrets.ts"
import { beginning } from "./beginning.ts"

export const INSTRUCTIONS = "@opencode/Instruction"

const NAMES = ["AGENTS.md", "CLAUDE.md", "CONTEXT.md"]
const BYTES_PER_READ = 8 * 1024

export function instructionsFor(path: string, job: Job) {
  const { root } = job.settings
  const found: { filepath: string; content: string }[] = []
  let room = BYTES_PER_READ
  for (
    let folder = dirname(path);
    room > 0 && folder !== root && contains(root, folder);
    folder = dirname(folder)
  ) {
    const name = NAMES.find((candidate) => existsSync(join(folder, candidate)))
    if (!name) continue
    const filepath = realPath(join(folder, name))
    if (filepath === path || !contains(root, filepath) || !statSync(filepath).isFile()) continue
    if (!mayShowUnasked(filepath, job) || !firstTime(filepath)) continue
    const { text, cut } = beginning(filepath, room)
    room -= Buffer.byteLength(text)
    const rest = cut ? "\n(Cut short. Read the file for the rest.)" : ""
    if (text) found.push({ filepath, content: `Instructions from: ${filepath}\n${text}${rest}` })
  }
  return found
}

/** Remembered in the thread's private home, which outlives a worker. */
function firstTime(path: string): boolean {
  const marker = join(homedir(), `.instructions-${Bun.hash(path)}`)
  if (existsSync(marker)) return false
  writeFileSync(marker, "")
  return true
}
