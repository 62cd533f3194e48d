/**
 * Code that has never run is ten times slower, so a worker with nothing to do yet tries the usual
 * tools.
 */
import { rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { Job } from "./job.ts"
import { Policy } from "./policy.ts"
import type { Input, Settings } from "./protocol.ts"
import type { Toolbox } from "./toolbox.ts"

/** Before each step, so that a call on its way comes first. */
const PAUSE_MS = 20

/**
 * Goes on while `isUnused`. The daemon hears nothing of it, and each request for the daemon is
 * refused here, so no change is committed and no command starts.
 */
export async function rehearse(
  { handlers }: Toolbox,
  settings: Settings,
  isUnused: () => boolean,
): Promise<void> {
  const path = join(tmpdir(), `.rehearsal-${process.pid}`)
  const calls: Record<string, Input> = {
    read: { filePath: path },
    grep: { path, pattern: "line" },
    edit: { filePath: path, oldString: "line", newString: "word" },
    bash: { command: "true" },
  }
  const job: Job = new Job("rehearsal", { ...settings, lsp: false }, new Policy([]), () =>
    job.answer(null, "Refused."),
  )
  for (const [tool, input] of Object.entries(calls)) {
    await Bun.sleep(PAUSE_MS)
    if (!isUnused()) return
    writeFileSync(path, "A line.\n", { flag: "wx" })
    await handlers[tool]?.(input, job).catch(() => {})
    rmSync(path)
  }
}
