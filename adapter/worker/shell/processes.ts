/** The processes that outlive a call: those started as such, and children that a command left in the background. */
import { ByteQueue } from "../bytes.ts"
import type { Handler, Job } from "../job.ts"
import type { NativeTool } from "../native.ts"
import type { Input, ProcessSummary, Result } from "../protocol.ts"
import { Effect, Stream } from "../upstream.js"
import { Command, type Exit } from "./command.ts"
import { type Judged, runJudged } from "./judge.ts"

const MAX_RUNNING = 16
const MAX_ENDED = 16
/** What is kept of output that nobody has read. It is the newest, and fits one reply. */
const UNREAD_BYTES = 48 * 1024
/** Output comes in bursts. On a terminal the echo comes first, and the answer only once the program has worked. */
const SETTLE_MS = { terminal: 30, pipe: 2, none: 2 }
const WRITE_TIMEOUT_MS = 5000
const COMMAND_CHARACTERS = 200
/** The kernel drops the rest of a longer line that is typed into a terminal. */
const TERMINAL_LINE_BYTES = 4095
/** Line feed, carriage return, Ctrl-C, Ctrl-D and Ctrl-U each send or discard the line. */
const LINE_ENDS = new Set([10, 13, 3, 4, 21])

type InputKind = keyof typeof SETTLE_MS

export class Processes {
  private readonly table = new Map<string, Process>()

  constructor(
    private readonly bash: NativeTool,
    private readonly publish: (processes: ProcessSummary[]) => void,
  ) {}

  readonly start: Handler = async ({ command, workdir, tty }, job) => {
    this.requireRoom()
    let started: Process | undefined
    await this.judge({ command, workdir }, job, {}, async (invocation) => {
      this.requireRoom()
      const env = { ...invocation.options.env, TERM: "dumb" }
      const running = new Command(
        { ...invocation, options: { ...invocation.options, env } },
        { input: true, tty: tty === true },
      )
      started = this.add(running, invocation.command, tty ? "terminal" : "pipe")
    })
    if (!started) throw new Error("The process did not start.")
    const { id, title } = started
    return {
      title,
      output: `Started, as process_id ${id}`,
      metadata: { process_id: id },
      process_id: id,
    }
  }

  readonly io: Handler = async ({ process_id, input, wait_seconds }, job) => {
    const process = this.find(process_id)
    if (typeof input === "string" && input) {
      process.requireInput(input)
      const terms = {
        partial: !input.endsWith("\n"),
        metadata: { process_id, process: process.title },
      }
      await this.judge({ command: input }, job, terms, () => process.write(input))
    }
    await process.awaitOutput(Number(wait_seconds) * 1000, job.signal)
    return this.report(process)
  }

  readonly stop: Handler = async ({ process_id }) => {
    const process = this.find(process_id)
    await process.stop()
    return this.report(process)
  }

  /** Returns the note that tells the model of it. */
  adopt(command: Command, children: string[]): string {
    const title = children.join("; ")
    if (this.running() >= MAX_RUNNING) {
      void command.stop()
      return `Its background children were stopped: ${MAX_RUNNING} processes already run. Use opencode_process_stop.`
    }
    return `Still running as process_id ${this.add(command, title, "none").id}: ${title.slice(0, 80)}`
  }

  /** Lets the `bash` tool judge the text, then does `act` in place of running it. */
  private judge(
    input: Input,
    job: Job,
    terms: Partial<Judged>,
    act: Judged["spawn"],
  ): Promise<Result> {
    return runJudged(this.bash, input, job, {
      ...terms,
      async spawn(invocation) {
        await act(invocation)
        return { all: Stream.empty, exitCode: Effect.succeed(0), kill: () => Effect.void }
      },
    })
  }

  private add(command: Command, title: string, input: InputKind): Process {
    const process = new Process(command, title.slice(0, COMMAND_CHARACTERS), input)
    this.table.set(process.id, process)
    this.changed()
    void process.ended.then(() => this.changed())
    return process
  }

  private report(process: Process): Result {
    const result = process.report()
    if (process.finished) this.changed()
    return result
  }

  /** The daemon keeps this worker while the list has an entry, so an ended process stays on it until it is read. */
  private changed(): void {
    const ended = [...this.table.values()].filter((process) => !process.running)
    ended.sort((one, other) => Number(other.finished) - Number(one.finished))
    for (const process of ended.slice(0, -MAX_ENDED)) this.table.delete(process.id)
    const listed = [...this.table.values()].filter((process) => !process.finished)
    this.publish(
      listed.map(({ id, title, running }) => ({ process_id: id, command: title, running })),
    )
  }

  private find(id: unknown): Process {
    const process = this.table.get(String(id))
    if (!process)
      throw new Error(
        "This thread has no such process_id. opencode_job_list shows those that it has.",
      )
    return process
  }

  private running(): number {
    return [...this.table.values()].filter((process) => process.running).length
  }

  private requireRoom(): void {
    if (this.running() >= MAX_RUNNING) {
      throw new Error(
        `This thread already has ${MAX_RUNNING} processes. End one with opencode_process_stop.`,
      )
    }
  }
}

class Process {
  readonly id = `proc_${crypto.randomUUID().replaceAll("-", "").slice(0, 16)}`
  readonly ended: Promise<void>
  running = true
  /** Its end has been reported. */
  finished = false
  private exit?: Exit
  private readonly unread = new ByteQueue()
  private decoder = new TextDecoder()
  private lost = 0
  /** The bytes typed into its terminal since the last line ended. */
  private typed = 0
  private readonly waiters = new Set<() => void>()

  constructor(
    private readonly command: Command,
    readonly title: string,
    private readonly input: InputKind,
  ) {
    this.ended = this.collect()
  }

  /** Returns how long the unfinished line on its terminal would be after `text`. */
  requireInput(text: string): number {
    if (!this.running)
      throw new Error("The process has ended. Call again without input to read its last output.")
    if (this.input === "none")
      throw new Error("A background child of bash takes no input. Use opencode_process_start.")
    if (this.input !== "terminal") return 0
    let typed = this.typed
    for (const byte of Buffer.from(text)) {
      typed = LINE_ENDS.has(byte) ? 0 : typed + 1
      if (typed > TERMINAL_LINE_BYTES) {
        throw new Error(
          `A terminal takes at most ${TERMINAL_LINE_BYTES} bytes in one line, so nothing was sent. ` +
            "Use shorter lines, write the text to a file, or start the process without tty.",
        )
      }
    }
    return typed
  }

  async write(text: string): Promise<void> {
    this.typed = this.requireInput(text)
    const { promise, reject } = Promise.withResolvers<never>()
    const timer = setTimeout(
      () => reject(new Error("The process is not reading its input.")),
      WRITE_TIMEOUT_MS,
    )
    await Promise.race([this.command.write(text), promise]).finally(() => clearTimeout(timer))
  }

  async stop(): Promise<void> {
    await this.command.stop()
    await this.ended
  }

  async awaitOutput(milliseconds: number, signal: AbortSignal): Promise<void> {
    if (this.unread.length || !this.running || !milliseconds) return
    const { promise, resolve } = Promise.withResolvers<void>()
    const wake = () => resolve()
    const timer = setTimeout(wake, milliseconds)
    this.waiters.add(wake)
    signal.addEventListener("abort", wake)
    await promise
    clearTimeout(timer)
    this.waiters.delete(wake)
    if (this.unread.length) await Promise.race([Bun.sleep(SETTLE_MS[this.input]), this.ended])
    // Output that nobody will see stays unread.
    signal.throwIfAborted()
  }

  /** What has happened since the last report. */
  report(): Result {
    let bytes = this.unread.take(this.unread.length)
    if (this.lost) {
      // A gap may begin and end inside a character.
      this.decoder = new TextDecoder()
      const partial = Math.max(
        0,
        bytes.subarray(0, 4).findIndex((byte) => byte >> 6 !== 0b10),
      )
      bytes = bytes.subarray(partial)
      this.lost += partial
    }
    const output = this.decoder.decode(bytes, { stream: this.running })
    this.finished = !this.running
    const metadata: Input = { process_id: this.id, running: this.running }
    if (this.exit) metadata.exit = this.exit.code
    if (this.exit?.signal) metadata.signal = this.exit.signal
    if (this.lost) metadata.gap = this.lost
    this.lost = 0
    return { title: this.title, output, metadata }
  }

  private async collect(): Promise<void> {
    for await (const event of this.command.events) {
      if ("exit" in event) {
        this.exit = event.exit
        continue
      }
      if ("gap" in event) this.drop(this.unread.length, event.gap)
      else this.unread.push(event.output)
      if (this.unread.length > UNREAD_BYTES) this.drop(this.unread.length - UNREAD_BYTES, 0)
      this.wake()
    }
    this.running = false
    this.wake()
  }

  private drop(bytes: number, alreadyLost: number): void {
    this.lost += this.unread.take(bytes).length + alreadyLost
  }

  private wake(): void {
    for (const waiter of this.waiters) waiter()
  }
}
