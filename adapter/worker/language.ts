/**
 * The part of the worker that holds upstream's language servers and formatters, each with a
 * deadline.
 */
import { existsSync, mkdirSync, rmSync, symlinkSync } from "node:fs"
import { homedir } from "node:os"
import { extname, join } from "node:path"
import type { Job } from "./job.ts"
import { FILE_SYSTEM, noEvents, outputFiles, perCall, type Services, Upstream } from "./native.ts"
import type { Language } from "./parts.ts"
import { askInScope, judgeReading, locate } from "./paths.ts"
import type { Servers, Settings } from "./protocol.ts"
import { runCommand, SPAWNER, type Spawn } from "./shell/command.ts"
import { Effect, Format, LSP, lspTool, Stream } from "./upstream.js"

/**
 * A change is already saved when these start, so running out of time only costs the formatting or
 * the diagnostics.
 */
const FORMAT_MS = 10_000
const DIAGNOSTICS_MS = 10_000
const QUERY_MS = 30_000

/** The programs that upstream would download from npm, by package. */
const NPM_PROGRAMS = {
  prettier: "prettier",
  oxfmt: "oxfmt",
  "@biomejs/biome": "biome",
  "typescript-language-server": "typescript-language-server",
}

export async function start(settings: Settings): Promise<Language> {
  offerInstalledPrograms(settings.root)
  const { available, missing } = checkServers(settings.lsp)
  const files = {
    ...outputFiles,
    existsSafe: (path: string) => Effect.sync(() => existsSync(path)),
  }
  const upstream = await Upstream.start({ ...settings, lsp: available }, [LSP.node, Format.node], {
    ...noEvents,
    [FILE_SYSTEM]: files,
    [SPAWNER]: perCall(SPAWNER, ["spawn"]),
  })
  const servers = upstream.service(LSP.Service)
  const formatter = upstream.service(Format.Service)
  const tool = await upstream.tool(lspTool)

  /** Whether the effect finished. */
  async function within(
    milliseconds: number,
    effect: Effect.Effect<unknown>,
    job: Job,
    services?: Services,
  ): Promise<boolean> {
    const signal = AbortSignal.any([job.signal, AbortSignal.timeout(milliseconds)])
    if (signal.aborted) return false
    return upstream
      .forCall(services)
      .run(effect, signal)
      .then(
        () => true,
        () => false,
      )
  }

  let silentUntil = 0
  return {
    tool,
    async handler(input, job) {
      if (typeof input.filePath !== "string") return tool.run(input, job)
      const target = locate(settings, input.filePath, "read")
      await judgeReading(job, [target])
      const absent = missing(target.real)
      if (absent) throw new Error(absent)
      return tool.run({ ...input, filePath: target.real }, job, {
        ask: askInScope(job),
        timeout: { milliseconds: QUERY_MS, message: "The language server did not answer in 30 s." },
      })
    },
    async format(paths, job) {
      const all = Effect.forEach(paths, (path) => formatter.file(path))
      const deadline = performance.now() + FORMAT_MS
      const spawner = { spawn: (spawn: Spawn) => runFormatter(spawn, job, deadline) }
      if (!(await within(FORMAT_MS, all, job, { [SPAWNER]: spawner })))
        job.notes.push("The change is saved, but its formatter did not finish.")
    },
    async check(path, job) {
      const absent = missing(path)
      if (absent) job.notes.push(absent)
      // One silent server must not cost every file of a patch its own wait.
      if (
        performance.now() < silentUntil ||
        (await within(DIAGNOSTICS_MS, servers.touchFile(path, "document"), job))
      )
        return
      silentUntil = performance.now() + DIAGNOSTICS_MS
      job.notes.push("The change is saved, but its language server did not answer in time.")
    },
    warm: (path) => void upstream.run(servers.touchFile(path)).catch(console.error),
    diagnostics: () => upstream.run(servers.diagnostics()),
  }
}

/**
 * It is not left before it is gone, so one that ran out of time cannot overwrite a later change.
 */
function runFormatter(spawn: Spawn, job: Job, deadline: number) {
  const run = () => runCommand(job, spawn, Math.max(deadline - performance.now(), 0))
  return Effect.map(Effect.uninterruptible(Effect.promise(run)), ({ ending, code }) => ({
    stdout: Stream.empty,
    stderr: Stream.empty,
    exitCode: ending === "exited" ? Effect.succeed(code) : Effect.never,
  }))
}

/** Turns off configured servers whose program is missing, and can say so for a file. */
function checkServers(configured: boolean | Servers) {
  const entries = typeof configured === "boolean" ? [] : Object.entries(configured)
  const absent = entries.filter(
    ([, { command, disabled }]) => !disabled && command?.[0] && !Bun.which(command[0]),
  )
  const disabled = Object.fromEntries(absent.map(([name]) => [name, { disabled: true }]))
  return {
    available: typeof configured === "boolean" ? configured : { ...configured, ...disabled },
    missing(path: string): string | undefined {
      const [name, server] =
        absent.find(([, { extensions }]) => extensions?.includes(extname(path)) ?? true) ?? []
      return (
        server &&
        `The language server ${name} was not found: ${server.command?.[0]}. Check OPENCODE_MCP_LSP.`
      )
    },
  }
}

/**
 * Puts installed programs where upstream looks before it downloads them, and forbids the download.
 */
function offerInstalledPrograms(root: string): void {
  process.env.npm_config_offline = "true"
  const PATH = `${join(root, "node_modules/.bin")}:${process.env.PATH}`
  const packages = join(
    process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"),
    "opencode/packages",
  )
  for (const [name, program] of Object.entries(NPM_PROGRAMS)) {
    const installed = Bun.which(program, { PATH })
    if (!installed) continue
    const folder = join(packages, name, "node_modules/.bin")
    mkdirSync(folder, { recursive: true })
    rmSync(join(folder, program), { force: true })
    symlinkSync(installed, join(folder, program))
  }
}
