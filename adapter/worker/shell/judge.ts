/**
 * Runs upstream's `bash` tool up to the point where it would start a process, with every command
 * judged.
 */
import { statSync } from "node:fs"
import { basename } from "node:path"
import type { Job } from "../job.ts"
import { FILE_SYSTEM, type NativeTool, type Services } from "../native.ts"
import { contains, outside, realPath, resolveGiven } from "../paths.ts"
import type { Input, Result } from "../protocol.ts"
import { type Ask, Effect, Grammar } from "../upstream.js"
import { SPAWNER, type Spawn } from "./command.ts"
import { judgement, longestCommand } from "./syntax.ts"

/** Linux takes no longer argument. */
const MAX_COMMAND_BYTES = 128 * 1024 - 1
/** Upstream takes time quadratic in a command's words. */
const MAX_WORDS = 5000

// The tool also loads PowerShell's grammar, which takes a sixth of the first command. Our shell is
// never PowerShell.
const loadGrammar = Grammar.load
let bashGrammar: Promise<unknown> | undefined
Grammar.load = (path) => {
  if (!basename(path).includes("powershell")) bashGrammar = loadGrammar(path)
  return bashGrammar ?? loadGrammar(path)
}

export interface Judged {
  /** Called once the command may run. Returns upstream's kind of process handle. */
  spawn(wanted: Spawn): Promise<unknown>
  /** Shown beside the command in a permission request. */
  metadata?: Input
  /** The text may be only the start of a command, so its words vouch for nothing. */
  partial?: boolean
  /** A person is asked about it in any case, and it may reach any folder. Only denials count. */
  isUnsandboxed?: boolean
  services?: Services
  references?: Services
}

export async function runJudged(
  bash: NativeTool,
  input: Input,
  job: Job,
  judged: Judged,
): Promise<Result> {
  const { command, workdir = "." } = input
  if (typeof command !== "string" || typeof workdir !== "string") return bash.run(input, job)
  if (command.includes("\0")) throw new Error("A command cannot contain a NUL character.")
  if (Buffer.byteLength(command) > MAX_COMMAND_BYTES) {
    throw new Error("The command is past the 128 KiB limit. Write it to a file and run that.")
  }
  if (command.length > MAX_WORDS && longestCommand(command) > MAX_WORDS) {
    throw new Error(
      `One line of the command has more than ${MAX_WORDS} words. Write it to a file and run that.`,
    )
  }
  const cwd = resolveGiven(job.settings, workdir)
  requireGranted(cwd, job)
  if (!isFolder(cwd)) throw new Error(`workdir is not a folder: ${cwd}`)

  // Upstream asks nothing when it finds no command, so the one request is made here, where every
  // line passes.
  let found: string[] = []
  let prefixes: string[] = []
  // Upstream resolves every path from the first folder, which is wrong after a `cd` and for what is
  // typed into a process.
  const leftToSandbox =
    job.settings.sandboxed && (/\b(cd|pushd)\s/.test(command) || judged.partial !== undefined)
  const ask = ({ permission, patterns, always = [], metadata }: Ask) => {
    if (permission === "bash") {
      found = patterns
      prefixes = always
    } else if (!leftToSandbox && !judged.isUnsandboxed) {
      for (const folder of metadata.directories as string[]) requireGranted(realPath(folder), job)
    }
    return undefined
  }
  const spawn = async (wanted: Spawn) => {
    const { patterns, opaque, spellings } = judgement(command, found)
    const metadata = {
      command,
      ...(cwd === job.settings.root ? {} : { workdir: cwd }),
      ...judged.metadata,
      ...(job.policy.host && { always: prefixes }),
    }
    const commands = () => {
      if (judged.partial) return undefined
      if (opaque !== undefined) return { line: command }
      const asks = (one: string) => job.policy.asks("bash", judgement(one, []))
      return { asked: patterns.filter(asks), prefixes }
    }
    const finer = {
      opaque: judged.partial ? command : opaque,
      spellings,
      found: judged.partial ? [] : found,
    }
    if (judged.isUnsandboxed) job.policy.asks("bash", { patterns, ...finer })
    else await job.judge({ permission: "bash", patterns, metadata }, finer, commands)
    job.signal.throwIfAborted()
    return judged.spawn(wanted)
  }
  return bash.run({ ...input, workdir: cwd }, job, {
    ask,
    stopsItself: true,
    references: judged.references,
    services: {
      ...judged.services,
      [FILE_SYSTEM]: { isDir: (path: string) => Effect.sync(() => isFolder(path)) },
      [SPAWNER]: { spawn: (wanted: Spawn) => Effect.promise(() => spawn(wanted)) },
    },
  })
}

/**
 * Upstream names only the folder of a file, so one that the sandbox grants entry by entry counts as
 * granted.
 */
function requireGranted(folder: string, { settings: { root, files, commands } }: Job): void {
  // A private `/tmp` has nothing but the grants in those of its folders that lead to one.
  const inTemp = /^\/tmp\/[^/]+/.exec(folder)?.[0]
  const isVeiled = inTemp !== undefined && commands.some((path) => contains(inTemp, path))
  const reachable = commands.filter((path) => !(isVeiled && path === "/tmp"))
  const granted = [root, "/dev", "/etc", ...files.read, ...files.write, ...reachable]
  if (!granted.some((parent) => contains(parent, folder)))
    throw outside(root, folder, "READ", "WRITE")
}

function isFolder(path: string): boolean {
  try {
    return statSync(path).isDirectory()
  } catch {
    return false
  }
}
