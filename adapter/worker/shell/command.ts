/** A command under a supervisor (see `src/worker/command`), which owns its pipes, its saved output and all that it starts. */
import { ByteQueue } from "../bytes.ts"

export const SPAWNER = "effect/process/ChildProcessSpawner"

const [OUTPUT, GAP] = [1, 2]

export interface Exit {
  code: number | null
  signal: string | null
  /** The command lines of what it left running. */
  background: string[]
  /** `complete`, `capped`, or why the output could not be saved. */
  spill: string | null
  /** Whether the supervisor will take another command. */
  idle?: boolean
}

export type Event = { output: Uint8Array } | { gap: number } | { exit: Exit }

/** What upstream hands to its spawner. */
export interface Invocation {
  command: string
  args: string[]
  options: {
    shell?: string
    cwd: string
    env?: Record<string, string | undefined>
    extendEnv?: boolean
  }
}

export interface Manner {
  tty?: boolean
  input?: boolean
  /** Where to save a long output. */
  spill?: string
}

/** Kept for the next command. */
let idle: Supervisor | undefined

export class Command {
  /** Ends when nothing that the command started is left. There is always exactly one `exit`. */
  readonly events: AsyncGenerator<Event>
  /** Until it goes on to another command. */
  private supervisor?: Supervisor
  private stopped = false

  constructor({ command, args, options }: Invocation, manner: Manner) {
    const { npm_config_offline: _, ...variables } = {
      ...(options.extendEnv ? process.env : {}),
      ...options.env,
    }
    const [program, ...rest] = options.shell ? [options.shell, "-c", command] : [command, ...args]
    // One that has confined itself for a pipe can no longer open a terminal.
    const supervisor = !manner.tty && idle?.isAlive() ? idle : new Supervisor()
    if (supervisor === idle || !idle?.isAlive()) idle = undefined
    supervisor.request({ program, arguments: rest, directory: options.cwd, variables, ...manner })
    this.supervisor = supervisor
    this.events = this.read(supervisor)
  }

  /** Settles once the supervisor has taken the text. */
  async write(text: string): Promise<void> {
    await this.supervisor?.write(text)
  }

  async stop(): Promise<void> {
    this.stopped = true
    await this.supervisor?.stop()
  }

  private async *read(supervisor: Supervisor): AsyncGenerator<Event> {
    let exited = false
    for (let frame = await supervisor.frame(); frame; frame = await supervisor.frame()) {
      if (frame[0] === OUTPUT) {
        yield { output: frame.subarray(5) }
      } else if (frame[0] === GAP) {
        yield { gap: JSON.parse(frame.toString("utf8", 5)).bytes }
      } else {
        const exit: Exit = JSON.parse(frame.toString("utf8", 5))
        exited = true
        if (exit.idle && !this.stopped) this.release(supervisor)
        yield { exit }
        if (exit.idle) return
      }
    }
    if (!exited) yield { exit: { ...(await supervisor.ended()), background: [], spill: null } }
  }

  private release(supervisor: Supervisor): void {
    this.supervisor = undefined
    if (idle) void supervisor.stop()
    else idle = supervisor
  }
}

class Supervisor {
  private readonly child = Bun.spawn(
    [process.env.NOTIONCODE_SUPERVISOR ?? "notioncode", "__command"],
    {
      stdio: ["pipe", "pipe", "ignore"],
    },
  )
  private readonly reader = this.child.stdout.getReader()
  private readonly received = new ByteQueue()

  isAlive(): boolean {
    return this.child.exitCode === null && this.child.signalCode === null
  }

  request(request: object): void {
    const json = Buffer.from(JSON.stringify(request))
    const length = Buffer.allocUnsafe(4)
    length.writeUInt32BE(json.length)
    // If it has died, the end of its output says so.
    this.write(Buffer.concat([length, json])).catch(() => {})
  }

  async write(data: string | Uint8Array): Promise<void> {
    this.child.stdin.write(data)
    await this.child.stdin.flush()
  }

  /** Nothing once it has exited. */
  async frame(): Promise<Buffer | undefined> {
    for (;;) {
      const frame = this.received.record(5)
      if (frame) return frame
      const { done, value } = await this.reader.read()
      if (done) return undefined
      this.received.push(value)
    }
  }

  async stop(): Promise<void> {
    this.child.kill("SIGTERM")
    await this.child.exited
  }

  async ended(): Promise<Pick<Exit, "code" | "signal">> {
    await this.child.exited
    return { code: this.child.exitCode, signal: this.child.signalCode }
  }
}
