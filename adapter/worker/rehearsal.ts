/** Code that has never run is ten times slower, so a worker with nothing to do yet reads a file of its own. */
import { rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { Job } from "./job.ts"
import { Policy } from "./policy.ts"
import type { Settings } from "./protocol.ts"
import type { Toolbox } from "./toolbox.ts"

/** The daemon hears nothing of it, and a failure costs only the gain. */
export async function rehearse(handlers: Toolbox["handlers"], settings: Settings): Promise<void> {
  const filePath = join(tmpdir(), `.rehearsal-${process.pid}`)
  try {
    writeFileSync(filePath, "A line.\n", { flag: "wx" })
    await handlers.read?.({ filePath }, new Job("rehearsal", { ...settings, lsp: false }, new Policy([]), () => {}))
  } catch {
    return
  } finally {
    rmSync(filePath, { force: true })
  }
}
