/** Puts upstream's tools behind their guards. */
import { guardChange, LANGUAGE_SERVERS } from "./files/change.ts"
import { INSTRUCTIONS } from "./files/instructions.ts"
import { planEdit, planPatch, planWrite } from "./files/plans.ts"
import { guardRead } from "./files/read.ts"
import { judgeHostCall } from "./host-call.ts"
import type { Handler } from "./job.ts"
import {
  FILE_SYSTEM,
  type NativeTool,
  noEvents,
  perCall,
  type Services,
  Upstream,
} from "./native.ts"
import { language, web } from "./parts.ts"
import type { Settings } from "./protocol.ts"
import { guardSearch, RIPGREP } from "./search/guard.ts"
import { guardBash, guardProcess, TRUNCATE } from "./shell/bash.ts"
import { SPAWNER } from "./shell/command.ts"
import {
  applyPatchTool,
  bashTool,
  Effect,
  editTool,
  globTool,
  grepTool,
  readTool,
  Stream,
  Truncate,
  todowriteTool,
  writeTool,
} from "./upstream.js"

export interface Toolbox {
  handlers: Record<string, Handler | undefined>
  /** Loads every part. */
  allTools(): Promise<NativeTool[]>
}

export async function openToolbox(settings: Settings): Promise<Toolbox> {
  const base = await Upstream.start(settings, [], {})
  const upstream = base.with(guardedServices())
  const shell = upstream.with({
    [TRUNCATE]: { ...base.service(Truncate.Service), ...perCall(TRUNCATE, ["write"]) },
  })
  const [read, write, edit, patch, glob, grep, bash, todo] = await Promise.all([
    upstream.tool(readTool),
    upstream.tool(writeTool),
    upstream.tool(editTool),
    upstream.tool(applyPatchTool),
    upstream.tool(globTool),
    upstream.tool(grepTool),
    shell.tool(bashTool),
    upstream.tool(todowriteTool),
  ])

  return {
    handlers: {
      read: guardRead(read),
      write: guardChange(write, planWrite, true),
      edit: guardChange(edit, planEdit),
      apply_patch: guardChange(patch, planPatch),
      glob: guardSearch(glob),
      grep: guardSearch(grep),
      bash: guardBash(bash),
      judge: guardProcess(bash),
      judgeHostCall,
      webfetch: async (input, job) => (await web(base)).handler(input, job),
      todowrite: (input, job) => todo.run(input, job),
      lsp: async (input, job) => (await language(settings)).handler(input, job),
    },
    async allTools() {
      const [fetch, lsp] = await Promise.all([web(base), language(settings)])
      return [read, write, edit, patch, glob, grep, bash, fetch.tool, todo, lsp.tool]
    },
  }
}

function guardedServices(): Services {
  const { chunks, ...files } = perCall(FILE_SYSTEM, [
    "stat",
    "isDir",
    "existsSafe",
    "readDirectory",
    "readDirectoryEntries",
    "open",
    "chunks",
    "readFile",
    "writeWithDirs",
    "remove",
  ])
  return {
    ...noEvents,
    [FILE_SYSTEM]: {
      ...files,
      stream: () => Stream.unwrap(chunks() as Effect.Effect<Stream.Stream<Uint8Array>>),
    },
    [LANGUAGE_SERVERS]: perCall(LANGUAGE_SERVERS, ["touchFile", "diagnostics"]),
    [INSTRUCTIONS]: perCall(INSTRUCTIONS, ["resolve"]),
    [RIPGREP]: perCall(RIPGREP, ["glob", "grep"]),
    [SPAWNER]: perCall(SPAWNER, ["spawn"]),
    // Each call gives the whole list, and its reply and its record hold it. No tool reads it back.
    "@opencode/SessionTodo": { update: () => Effect.void },
    // Formatting waits for the commit.
    "@opencode/Format": { file: () => Effect.succeed(false) },
  }
}
