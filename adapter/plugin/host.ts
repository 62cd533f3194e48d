// What the plugin knows of the OpenCode host: its types, and the routes that it calls.

export const PROVIDER = "notion-ai"
export const AGENT = "notion"
export const ASK_TOOL = "notion_ask"

export type Fields = Record<string, unknown>
export type Part = Fields & { type: string; id?: string; toolCallId?: string }
type Request = { url: string; body?: unknown; headers?: Record<string, string> }
export type Host = {
  directory: string
  worktree: string
  client: {
    _client: Record<
      "get" | "post" | "patch" | "delete",
      (request: Request) => Promise<{ data?: unknown }>
    >
  }
}
export type Config = Fields & {
  provider?: Record<string, Fields>
  agent?: Record<string, Fields>
  command?: Record<string, Fields>
  permission?: Fields
  plugin?: (string | [string, unknown])[]
  enabled_providers?: string[]
  disabled_providers?: string[]
  experimental?: Fields
}
export type Call = {
  tools?: Fields[]
  prompt: { role: string; content: unknown }[]
  headers?: Record<string, string>
  providerOptions?: Record<string, { effort?: string }>
  abortSignal?: AbortSignal
}
export type Stream = (model: string, call: Call) => AsyncGenerator<Part>
export type HostPart = Fields & {
  id: string
  sessionID: string
  messageID: string
  callID?: string
  state?: Fields
}
export type Info = {
  id: string
  sessionID: string
  role: string
  summary?: unknown
  agent: string
  model?: { providerID: string }
  parentID?: string
  tools?: Record<string, boolean>
  error?: Fields
}
export type Stored = { info: Info; parts: HostPart[] }

export function partUrl({ sessionID, messageID, id }: HostPart): string {
  return `/session/${sessionID}/message/${messageID}/part/${id}`
}

export function write(
  host: Host,
  method: "post" | "patch",
  url: string,
  body: unknown,
): Promise<unknown> {
  return host.client._client[method]({ url, body, headers: { "content-type": "application/json" } })
}

export function* say(text: string): Generator<Part> {
  yield { type: "text-start", id: "plugin" }
  yield { type: "text-delta", id: "plugin", delta: text }
  yield { type: "text-end", id: "plugin" }
}
