/** Runs ripgrep, and reads its records. */
import type { Job } from "../job.ts"
import type { Visit } from "./visit.ts"

const COMMON = ["--no-config", "--no-messages", "--no-ignore-messages", "--null", "--color=never"]
/** A file's name, as `--files` and `--files-with-matches` give it. */
export const NAME = /([^\0]*)\0/y

interface Run extends Visit {
  /** A sticky expression for one record of the output. */
  record: RegExp
  /** Returns whether to go on. */
  take(record: RegExpExecArray): boolean
  /** Ends the run, as unfinished. */
  deadline?: AbortSignal
  /** What to blame if ripgrep refuses to start. */
  pattern?: string
}

/** `partly` means that some file or folder could not be read. */
export type Ending = "whole" | "partly" | "enough" | "unfinished"

export async function ripgrep(run: Run, job: Job): Promise<Ending> {
  const { record, deadline } = run
  job.signal.throwIfAborted()
  if (deadline?.aborted) return "unfinished"
  const child = Bun.spawn([job.settings.ripgrep, ...COMMON, ...run.options], {
    cwd: run.folder,
    stdio: [run.input ?? "ignore", "pipe", "pipe"],
    signal: deadline ? AbortSignal.any([job.signal, deadline]) : job.signal,
  })
  const decoder = new TextDecoder()
  let pending = ""
  try {
    for await (const chunk of child.stdout) {
      pending += decoder.decode(chunk, { stream: true })
      let used = 0
      // Other searches use the same expression while this one waits.
      record.lastIndex = 0
      for (let match = record.exec(pending); match; match = record.exec(pending)) {
        used = record.lastIndex
        if (!run.take(match)) return "enough"
      }
      pending = pending.slice(used)
    }
    await child.exited
  } finally {
    child.kill("SIGKILL")
  }
  const code = child.exitCode
  if (code === null && deadline?.aborted) return "unfinished"
  if (code === null || code > 2) {
    throw new Error(`ripgrep ended with ${child.signalCode ?? `status ${code}`}.`)
  }
  if (code < 2) return "whole"
  const complaint = (await child.stderr.text()).trim()
  const advice = / --\w/.test(complaint) ? "\nTo pass such an option, run rg with bash." : ""
  if (complaint)
    throw new Error(`Invalid pattern ${JSON.stringify(run.pattern)}: ${complaint}${advice}`)
  return "partly"
}
