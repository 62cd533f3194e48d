/** One call, as the guards see it: its signal, its notes, and its conversation with the daemon. */
import type { Send } from "./channel.ts"
import type { Policy } from "./policy.ts"
import type { Commands, Input, Requests, Result, Seen, Settings } from "./protocol.ts"
import type { Judgement } from "./shell/syntax.ts"
import type { Ask } from "./upstream.js"

interface Answer<Value> {
  value: Value
  contents: Uint8Array
}

/** A tool behind its guards. */
export type Handler = (input: Input, job: Job) => Promise<Result>

export class Job {
  /** Short lines for the model, shown after the native output. */
  readonly notes: string[] = []
  /** The file version that a read showed, so that the daemon can refuse a later stale write. */
  seen?: Seen
  /** The handler that runs it. */
  tool = ""
  private readonly controller = new AbortController()
  private waiting?: PromiseWithResolvers<Answer<unknown>>

  constructor(
    readonly id: string,
    readonly settings: Settings,
    readonly policy: Policy,
    private readonly send: Send,
    /** The inode, size and time of each secret file that the daemon knows. */
    readonly secretFiles: string[] = [],
  ) {}

  get signal(): AbortSignal {
    return this.controller.signal
  }

  /** A request in flight is still answered: only the daemon knows whether its commit was made. */
  cancel(): void {
    this.controller.abort(new Error("The job was cancelled."))
  }

  async request<Kind extends keyof Requests>(
    kind: Kind,
    request: Requests[Kind]["request"],
    contents?: Uint8Array[],
  ): Promise<Requests[Kind]["answer"]> {
    return (await this.exchange(kind, request, contents)).value
  }

  /** As `request`, with the bytes that came with the answer. */
  exchange<Kind extends keyof Requests>(
    kind: Kind,
    request: Requests[Kind]["request"],
    contents?: Uint8Array[],
  ): Promise<Answer<Requests[Kind]["answer"]>> {
    this.waiting = Promise.withResolvers()
    this.send({ type: "request", job: this.id, request: { kind, ...request } }, contents)
    return this.waiting.promise as Promise<Answer<Requests[Kind]["answer"]>>
  }

  answer(value: unknown, error: string | undefined, contents: Uint8Array = new Uint8Array()): void {
    if (error === undefined) this.waiting?.resolve({ value: value ?? null, contents })
    else this.waiting?.reject(new Error(error))
  }

  /**
   * Returns a promise only if someone must be asked, so that an allowed call never leaves the
   * current tick.
   */
  judge(
    { permission, patterns, metadata }: Ask,
    finer?: Omit<Judgement, "patterns">,
    commands?: () => Commands | undefined,
  ): Promise<null> | undefined {
    if (!this.policy.asks(permission, { ...finer, patterns })) return undefined
    return this.request("ask", { permission, patterns, metadata, commands: commands?.() })
  }

  finish(outcome: { result?: Result; error?: string }): void {
    this.send({ type: "done", job: this.id, ...outcome, notes: this.notes, seen: this.seen })
  }
}

/** A failure that still has output worth showing. */
export class FailedWithResult extends Error {
  constructor(
    message: string,
    readonly result: Result,
  ) {
    super(message)
  }
}

/** The innermost cause: Effect wraps what a service throws. */
export function describe(error: unknown): string {
  if (!(error instanceof Error)) return String(error)
  return "reason" in error && error.cause ? describe(error.cause) : error.message || error.name
}
