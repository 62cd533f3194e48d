/** Guards `bash`. Upstream parses the line and shapes the reply; the daemon runs the command. */
import { join } from "node:path"
import { FailedWithResult, type Handler, type Job } from "../job.ts"
import type { NativeTool } from "../native.ts"
import { withEndOfLongLine } from "../output.ts"
import type { Input, Result } from "../protocol.ts"
import { cannotSave, enforceQuota, saveOutput } from "../spill.ts"
import { Effect, Stream, Truncate } from "../upstream.js"
import { invocationOf, type Ran, runCommand, type Spawn } from "./command.ts"
import { sandboxHint } from "./hints.ts"
import { runJudged } from "./judge.ts"

export const TRUNCATE = "@opencode/Truncate"
const CLOCK = "effect/Clock"
/** As upstream's description says. */
const DEFAULT_TIMEOUT_MS = 120_000
/** Upstream allows a command this much more than its `timeout`. */
const TIMEOUT_SLACK_MS = 100

/** A longer output may be cut to fit a client, which is then told where all of it is. */
const SMALLEST_PAGE_BYTES = 8000
/** Upstream says this of every stop. The job's own error gives the true reason. */
const ABORTED = /\n\n<shell_metadata>\nUser aborted the command\n<\/shell_metadata>$/

const realClock = Effect.runSync(Effect.clockWith(Effect.succeed))

export function guardBash(bash: NativeTool): Handler {
  return async (input, job) => {
    const timeout = typeof input.timeout === "number" ? input.timeout : DEFAULT_TIMEOUT_MS
    const run = new Run(job, timeout + TIMEOUT_SLACK_MS)
    const result = await runJudged(bash, input, job, {
      spawn: (spawn) => run.start(spawn),
      services: { [TRUNCATE]: { write: () => Effect.sync(() => run.save()) } },
      references: { [CLOCK]: Object.create(realClock, { sleep: { value: () => run.timeout() } }) },
    })
    const { ran } = run
    if (job.signal.aborted || ran?.ending === "stopped") {
      result.output = result.output.replace(ABORTED, "")
    }
    if (ran?.ending !== "exited") return result
    explain(result, ran, job)
    if (ran.saved?.state === "capped") job.notes.push("The saved file holds only the first 64 MiB.")
    if (run.failure !== undefined) throw new FailedWithResult(cannotSave(run.failure), result)
    if (!result.metadata.outputPath && ran.output.length > SMALLEST_PAGE_BYTES) {
      const path = run.save()
      if (run.failure === undefined) result.metadata.outputPath = path
    }
    return result
  }
}

/** Judges a process's command, or its input, as `bash` would. The result is what would have run. */
export function guardProcess(bash: NativeTool): Handler {
  return async ({ command, workdir, partial, metadata, isUnsandboxed }, job) => {
    let judged: Input = {}
    const result = await runJudged(bash, { command, ...(workdir ? { workdir } : {}) }, job, {
      partial: partial as boolean | undefined,
      isUnsandboxed: isUnsandboxed === true,
      metadata: metadata as Input | undefined,
      async spawn(spawn) {
        judged = { ...invocationOf(spawn) }
        return { all: Stream.empty, exitCode: Effect.succeed(0), kill: () => Effect.void }
      },
    })
    return { ...result, metadata: judged }
  }
}

function explain(result: Result, ran: Ran, { notes, settings }: Job): void {
  if (ran.signal) {
    result.metadata.signal = ran.signal
    notes.push(`The command was killed by ${ran.signal}.`)
  } else if (ran.code !== 0) {
    notes.push(`Exit status ${ran.code}.`)
  }
  const hint =
    settings.sandboxed &&
    !ran.wasRefused &&
    !ran.isExplained &&
    sandboxHint(result.output, ran.code === 0, settings.network)
  if (hint) notes.push(hint)
}

/** One command, which is over before upstream's tool sees it start, and is then replayed to it. */
class Run {
  ran?: Ran
  /** Why its output could not be saved. */
  failure?: string
  private readonly outputPath: string
  /** Upstream stops reading when it learns of the end, so it learns only after all the output. */
  private readonly drained = Promise.withResolvers<void>()

  constructor(
    private readonly job: Job,
    private readonly timeoutMilliseconds: number,
  ) {
    this.outputPath = join(Truncate.DIR, `tool_${job.id}`)
  }

  async start(spawn: Spawn) {
    const ran = await runCommand(this.job, spawn, this.timeoutMilliseconds, this.outputPath)
    this.ran = ran
    return {
      all: Stream.fromAsyncIterable(this.replay(ran.output), (error) => error),
      exitCode: ran.ending === "exited" ? this.afterOutput(ran.code) : Effect.never,
      kill: () => this.afterOutput(undefined),
    }
  }

  /** Upstream's timer. The daemon has kept the time, and knows whether it ran out. */
  timeout(): Effect.Effect<void> {
    return this.ran?.ending === "timedOut" ? this.afterOutput(undefined) : Effect.never
  }

  /** Returns the file that holds all of the output. Upstream opens it, and has nothing to add. */
  save(): string {
    const saved = this.ran?.saved
    try {
      if (saved?.state === "failed") throw new Error(saved.cause)
      if (saved) enforceQuota(Truncate.DIR)
      else saveOutput(this.outputPath, this.ran?.output ?? "")
      return this.outputPath
    } catch (error) {
      this.failure = (error as NodeJS.ErrnoException).code ?? (error as Error).message
      return "/dev/null"
    }
  }

  private afterOutput<Value>(value: Value): Effect.Effect<Value> {
    return Effect.promise(() => this.drained.promise.then(() => value))
  }

  private async *replay(output: Uint8Array): AsyncGenerator<Uint8Array> {
    try {
      if (output.length) yield withEndOfLongLine(output, this.job.settings.replyBytes)
    } finally {
      this.drained.resolve()
    }
  }
}
