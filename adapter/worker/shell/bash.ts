/** Guards `bash`: its output is drained before it returns, its end is named, and what it leaves running is kept. */
import { existsSync, mkdirSync, renameSync, rmSync, symlinkSync } from "node:fs"
import { join } from "node:path"
import { FailedWithResult, type Handler, type Job } from "../job.ts"
import type { NativeTool } from "../native.ts"
import type { Result } from "../protocol.ts"
import { cannotSave, enforceQuota, saveOutput } from "../spill.ts"
import { Effect, Stream, Truncate } from "../upstream.js"
import { Command, type Exit, type Invocation } from "./command.ts"
import { sandboxHint } from "./hints.ts"
import { runJudged } from "./judge.ts"
import type { Processes } from "./processes.ts"

export const TRUNCATE = "@opencode/Truncate"

export function guardBash(bash: NativeTool, processes: Processes): Handler {
  return async (input, job) => {
    const run = new Run(job)
    const services = { [TRUNCATE]: { write: (text: string) => Effect.sync(() => run.save(text)) } }
    let result: Result
    try {
      result = await runJudged(bash, input, job, {
        spawn: async (invocation) => run.start(invocation),
        services,
      })
    } finally {
      run.settleOutput()
    }
    const { command, exit } = run
    if (!command || !exit) return result
    if (exit.background.length && !run.stopped)
      job.notes.push(processes.adopt(command, exit.background))
    if (run.stopped) return result
    explain(result, exit, job)
    const failure = run.failure ?? (result.metadata.outputPath && exit.spill)
    if (failure === "capped") job.notes.push("The saved file holds only the first 64 MiB.")
    else if (typeof failure === "string" && failure !== "complete")
      throw new FailedWithResult(cannotSave(failure), result)
    return result
  }
}

function explain(result: Result, exit: Exit, { notes, settings }: Job): void {
  if (exit.signal) {
    result.metadata.signal = exit.signal
    notes.push(`The command was killed by ${exit.signal}.`)
  } else if (exit.code !== 0) {
    notes.push(`Exit status ${exit.code}.`)
  }
  const hint = settings.sandboxed && sandboxHint(result.output, exit.code === 0, settings.network)
  if (hint) notes.push(hint)
}

/** One command, as upstream's tool wants to see it. */
class Run {
  command?: Command
  exit?: Exit
  stopped = false
  failure?: string
  private readonly outputPath: string
  private readonly spillPath: string
  private standIn = false

  constructor(job: Job) {
    this.outputPath = join(Truncate.DIR, `tool_${job.id}`)
    this.spillPath = `${this.outputPath}.part`
  }

  start(invocation: Invocation) {
    mkdirSync(Truncate.DIR, { recursive: true, mode: 0o700 })
    const command = new Command(invocation, { spill: this.spillPath })
    this.command = command
    // Upstream stops reading as soon as it learns of the exit, so it learns only once it has taken all the output.
    const drained = Promise.withResolvers<void>()
    return {
      all: Stream.fromAsyncIterable(this.output(command, drained.resolve), (error) => error),
      exitCode: Effect.promise(() => drained.promise.then(() => this.exit?.code ?? null)),
      kill: () =>
        Effect.promise(() => {
          this.stopped = true
          return Promise.all([command.stop(), drained.promise])
        }),
    }
  }

  private async *output(command: Command, drained: () => void): AsyncGenerator<Uint8Array> {
    try {
      // Not `for await`, which would close the events: what follows the exit belongs to background children.
      for (let next = await command.events.next(); !next.done; next = await command.events.next()) {
        if ("output" in next.value) yield next.value.output
        if ("exit" in next.value) {
          this.exit = next.value.exit
          return
        }
      }
    } finally {
      drained()
    }
  }

  /**
   * Upstream appends the rest of the output to the returned path, without limit or error handling. When the supervisor
   * is already saving it, that path leads nowhere until the command is over.
   */
  save(text: string): string {
    try {
      this.standIn = existsSync(this.spillPath)
      if (this.standIn) symlinkSync("/dev/null", this.outputPath)
      else saveOutput(this.outputPath, text)
      return this.outputPath
    } catch (error) {
      this.standIn = false
      this.failure = (error as NodeJS.ErrnoException).code ?? (error as Error).message
      return "/dev/null"
    }
  }

  settleOutput(): void {
    if (this.standIn && existsSync(this.spillPath)) {
      renameSync(this.spillPath, this.outputPath)
      enforceQuota(Truncate.DIR)
    } else if (this.exit?.spill !== null) {
      rmSync(this.spillPath, { force: true })
    }
  }
}
