/**
 * The parts of the worker that are linked apart and loaded at first use, because most threads never
 * need them.
 */
import { dirname, extname, join } from "node:path"
import type { Handler, Job } from "./job.ts"
import type { NativeTool, Upstream } from "./native.ts"
import type { Settings } from "./protocol.ts"

export interface Part {
  tool: NativeTool
  handler: Handler
}

export interface Language extends Part {
  format(paths: string[], job: Job): Promise<void>
  /** Waits for a changed file's diagnostics. */
  check(path: string, job: Job): Promise<void>
  warm(path: string): void
  diagnostics(): Promise<Record<string, unknown[]>>
}

function lazily<Given, Loaded extends Part>(name: string): (given: Given) => Promise<Loaded> {
  let loading: Promise<Loaded> | undefined
  return (given) => {
    loading ??= import(join(dirname(Bun.main), name + extname(Bun.main))).then(
      (part): Loaded => part.start(given),
    )
    // A full disk, say, must not end the tool for good.
    loading.catch(() => {
      loading = undefined
    })
    return loading
  }
}

export const web = lazily<Upstream, Part>("web")
export const language = lazily<Settings, Language>("language")
