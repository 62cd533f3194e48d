/** The frames that cross the channel. `src/worker/protocol.rs` is the other side. */

export const VERSION = 1

export type Input = Record<string, unknown>
export type Action = "allow" | "ask" | "deny"
export type Rules = Record<string, Action | Record<string, Action>>
export type Servers = Record<
  string,
  { command?: string[]; extensions?: string[]; disabled?: boolean }
>

export interface Result {
  title: string
  output: string
  metadata: Record<string, unknown>
  attachments?: { mime: string; url: string }[]
}

export interface Areas {
  read: string[]
  write: string[]
}

export interface Settings {
  root: string
  /** The user's, which is what `~` means in a path. The worker has a private one. */
  home: string
  /** Folders beside the root that file tools may use. */
  files: Areas
  /** Our state and config, which no grant covers. */
  private: string[]
  /** Regular expressions for the names of secret files. */
  secretNames: { certain: string; possible: string; harmless: string }
  /** Everything that commands may reach. */
  commands: string[]
  sandboxed: boolean
  network: boolean
  /** The daemon itself enforces `read-only`. */
  policy: "ask" | "auto" | "read-only"
  /** In rising priority. */
  rules: Rules[]
  /** Where these and `rules` both match, the stricter holds. */
  startersRules: Rules
  lsp: boolean | Servers
  formatter: boolean | Servers
  ripgrep: string
  ownPorts: number[]
  userAgent: string
  replyBytes: number
  attachmentBytes: number
  changeLimits: ChangeLimits
}

type HostRule = { permission: string; pattern: string; action: Action }

/** The rules that a chat turn brings from OpenCode. */
export interface HostRules {
  agent: string
  /** What OpenCode's patterns for paths are relative to. */
  worktree: string
  /** As OpenCode has merged them for this agent and session. */
  inForce: HostRule[]
  /** What the agent has before any configuration. */
  stock: HostRule[]
  usersOwn: HostRule[]
  approved: HostRule[]
}

export interface ChangeLimits {
  files: number
  fileBytes: number
  /** Of the old contents together, and of the new. */
  totalBytes: number
}

export interface FileChange {
  path: string
  base: string | null
  /** How many of the base's bytes stay at its start and at its end, round those that are sent. */
  kept: [start: number, end: number]
  /** How many of the frame's trailing bytes are this file's; `null` deletes it. */
  length: number | null
  mode?: number
  moved_from?: string
}

export interface FileDiff {
  path: string
  patch: string
  additions: number
  deletions: number
}

/** What a person's grants must cover, for a line to run without a question. */
export type Commands = { asked: string[]; prefixes: string[] } | { line: string }

/** What is true of each file that a run of ripgrep is to find. */
export interface Sought {
  /** It matches this. */
  pattern?: string
  /** It is not UTF-8, or has a CR alone. */
  onlyIrregular?: boolean
}

export interface Requests {
  ask: {
    request: { permission: string; patterns: string[]; metadata: Input; commands?: Commands }
    answer: null
  }
  /** `files` are those of the targets that may be secret. */
  show: {
    request: {
      files: { path: string; pattern: string; isAllowedByRule: boolean }[]
      targetCount: number
      patterns: string[]
      ask: boolean
    }
    answer: null
  }
  /**
   * A `null` answer means that a base has moved: the daemon now holds the lock, and the tool
   * computes again.
   */
  commit: {
    request: { files: FileChange[]; patterns: string[]; ask: boolean; overwrite: boolean }
    answer: FileDiff[] | null
  }
  /** `ruled` says that the operator's rules allow the URL. The answer is whether it is proxied. */
  reach: { request: { url: string; ruled: boolean }; answer: boolean }
  /** The names are a selection's. The answer is an ignore file for all that cannot be found. */
  narrow: {
    request: Sought & { folder: string; names: string[]; folderNames: string[] }
    answer: string | null
  }
  formatted: { request: Record<never, never>; answer: null }
  /** The frame's bytes as text, or `null` if the charset is unknown. */
  decode: { request: { charset: string }; answer: string | null }
  /** The answer's bytes are the output. A command with nowhere to save it is a formatter. */
  run: {
    request: { invocation: Invocation; timeoutMilliseconds: number; saveTo?: string }
    answer: Exit
  }
}

export interface Invocation {
  program: string
  arguments: string[]
  directory: string
  variables: Record<string, string | undefined>
}

export interface Exit {
  ending: "exited" | "timedOut" | "stopped"
  code: number | null
  signal: string | null
  /** Whether a person said no to something that it tried. */
  wasRefused: boolean
  /** Whether the daemon has told the model what it lacked. */
  isExplained: boolean
  /** What became of an output that was too long to be sent whole. */
  saved: { state: "complete" | "capped" } | { state: "failed"; cause: string } | null
}

export interface Seen {
  path: string
  version: string
}

export type Incoming =
  | { type: "start"; version: number; settings: Settings }
  | {
      type: "call"
      job: string
      tool: string
      input: Input
      secretFiles: string[]
      hostRules?: HostRules
    }
  | { type: "cancel"; job: string }
  | { type: "answer"; job: string; value?: unknown; error?: string }

export type Outgoing =
  | { type: "ready"; version: number; bun: string }
  | { type: "request"; job: string; request: { kind: keyof Requests } }
  | { type: "done"; job: string; result?: Result; error?: string; notes: string[]; seen?: Seen }
