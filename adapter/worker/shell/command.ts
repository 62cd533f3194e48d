/** A command under the supervisor (see `src/worker`), which owns its pipes, its saved output and all that it starts. */
import { ByteQueue } from "../bytes.ts"

export const SPAWNER = "effect/process/ChildProcessSpawner"

const [OUTPUT, GAP, EXIT] = [1, 2, 3]

export interface Exit {
  code: number | null
  signal: string | null
  /** The command lines of what it left running. */
  background: string[]
  /** `complete`, `capped`, or why the output could not be saved. */
  spill: string | null
}

export type Event = { output: Uint8Array } | { gap: number } | { exit: Exit }

/** What upstream hands to its spawner. */
export interface Invocation {
  command: string
  args: string[]
  options: { shell?: string; cwd: string; env?: Record<string, string | undefined>; extendEnv?: boolean }
}

export class Command {
  /** Ends when nothing that the command started is left. There is always exactly one `exit`. */
  readonly events: AsyncGenerator<Event>
  private readonly child: Bun.Subprocess<"pipe" | "ignore", "pipe", "ignore">

  constructor({ command, args, options }: Invocation, flags: string[]) {
    const variables = options.extendEnv ? { ...process.env, ...options.env } : { ...options.env }
    const { NOTIONCODE_SUPERVISOR: supervisor, npm_config_offline: _, ...env } = variables
    if (!supervisor) throw new Error("The worker was started without a command supervisor.")
    const program = options.shell ? [options.shell, "-c", command] : [command, ...args]
    this.child = Bun.spawn([supervisor, "__command", ...flags, "--", ...program], {
      cwd: options.cwd,
      env,
      stdio: [flags.includes("--input") ? "pipe" : "ignore", "pipe", "ignore"],
    })
    this.events = this.read()
  }

  /** Settles once the supervisor has taken the text. */
  async write(text: string): Promise<void> {
    this.child.stdin?.write(text)
    await this.child.stdin?.flush()
  }

  async stop(): Promise<void> {
    this.child.kill("SIGTERM")
    await this.child.exited
  }

  private async *read(): AsyncGenerator<Event> {
    const queue = new ByteQueue()
    let exited = false
    for await (const chunk of this.child.stdout) {
      queue.push(chunk)
      for (let frame = queue.record(5); frame; frame = queue.record(5)) {
        if (frame[0] === OUTPUT) yield { output: frame.subarray(5) }
        if (frame[0] === GAP) yield { gap: JSON.parse(frame.toString("utf8", 5)).bytes }
        if (frame[0] === EXIT) {
          exited = true
          yield { exit: JSON.parse(frame.toString("utf8", 5)) }
        }
      }
    }
    if (exited) return
    await this.child.exited
    yield { exit: { code: this.child.exitCode, signal: this.child.signalCode, background: [], spill: null } }
  }
}
