/** Has the daemon run a command, in the sandbox that all of the thread's commands share. */
import type { Job } from "../job.ts"
import type { Exit, Invocation } from "../protocol.ts"

export const SPAWNER = "effect/process/ChildProcessSpawner"

/** What upstream hands to its spawner. */
export interface Spawn {
  command: string
  args: string[]
  options: { shell?: string; cwd: string; env?: Record<string, string | undefined> }
}

export interface Ran extends Exit {
  /** All that it wrote, or the end of that if `saved` is set. */
  output: Uint8Array
}

/** It leaves out the worker's own variables: commands have theirs. */
export function invocationOf({ command, args, options }: Spawn): Invocation {
  const given = Object.entries(options.env ?? {})
  const added = given.filter(([name, value]) => value !== undefined && value !== process.env[name])
  return {
    program: options.shell ?? command,
    arguments: options.shell ? ["-c", command] : args,
    directory: options.cwd,
    variables: Object.fromEntries(added),
  }
}

/** Settles once the command is over, also if the job is cancelled. */
export async function runCommand(
  job: Job,
  spawn: Spawn,
  timeoutMilliseconds: number,
  saveTo?: string,
): Promise<Ran> {
  const request = { invocation: invocationOf(spawn), timeoutMilliseconds, saveTo }
  const { value, contents } = await job.exchange("run", request)
  return { ...value, output: contents }
}
