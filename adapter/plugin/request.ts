// What a turn sends about the session's messages and instructions, and what is answered locally.
import {
  AGENT,
  type Call,
  type Fields,
  type Host,
  type HostPart,
  type Info,
  type Part,
  PROVIDER,
  partUrl,
  type Stored,
  say,
  write,
} from "./host.ts"

const WRONG_PROVIDER =
  "The `notion` agent works with Notion AI only, so nothing was sent. Switch the model " +
  "or the agent."
const KEPT_FROM_PROVIDER = "The title is made locally, so nothing was sent to the other provider."
const SUMMARIZERS = ["compaction", "summary"]
/**
 * What is forwarded of earlier messages, in characters. It is more than the daemon gives Notion,
 * and keeps a request within its limits on bytes and on values.
 */
const ROOM = { words: 300_000, output: 200_000, files: 14_000_000 }
const PIECE = { longest: 40_000, shortest: 200 }
const MAX_PARTS = 300
const MAX_REPLIES = 1000

/**
 * Each busy session as the host is about to show it to a model: after `/undo` and `/compact`, with
 * plan mode's reminder, and with other plugins' changes.
 */
const views = new Map<string, Stored[]>()

export function rememberView(messages: Stored[]): void {
  const session = messages[0]?.info.sessionID
  if (session) views.set(session, messages)
}

export function forgetView(session: string): void {
  views.delete(session)
}

/** One call of our model. `message_id` is the user's message. */
export type Asked = { session_id: string; message_id: string; agent: string; call: Call }

/** The parts of a reply that needs no turn in Notion, if this call has one. */
export async function localReply(
  host: Host,
  { session_id, message_id, agent }: Asked,
): Promise<Iterable<Part> | undefined> {
  return agent === "title" ? housekeeping(await title(host, session_id, message_id)) : undefined
}

/** The fields of `chat_turn` that say what Notion is told. The daemon picks what is new to it. */
export async function told(host: Host, asked: Asked): Promise<Fields> {
  const { session_id, message_id, agent, call } = asked
  const system = call.prompt.flatMap(({ role, content }) => (role === "system" ? [content] : []))
  const instructions = { system: system.join("\n") }
  if (SUMMARIZERS.includes(agent)) {
    const parts = call.prompt.flatMap(({ role, content }) => (role === "user" ? content : []))
    const messages = [{ id: message_id, parts }]
    return { session_id: `summary_${message_id}`, messages, instructions }
  }
  const agents = (await host.client._client.get({ url: "/agent" })).data as Fields[] | undefined
  const has_agent_prompt = Boolean(agents?.find(({ name }) => name === agent)?.prompt)
  const view = views.get(session_id) ?? (await stored(host, session_id, message_id)).all
  return { messages: forwarded(view), instructions: { ...instructions, has_agent_prompt } }
}

/** The host would try a failed compaction again in place of the user's next message. */
export async function afterFailure(host: Host, asked: Asked): Promise<void> {
  if (asked.agent !== "compaction") return
  const { all } = await stored(host, asked.session_id, asked.message_id)
  const request = all.flatMap(({ parts }) => parts).findLast(({ type }) => type === "compaction")
  if (request) await host.client._client.delete({ url: partUrl(request) })
}

/** Runs before each call of another provider's model. */
export async function beforeOtherProvider(
  host: Host,
  { sessionID, agent, message }: { sessionID: string; agent: string; message: Info },
): Promise<void> {
  if (message.agent !== AGENT && message.model?.providerID !== PROVIDER) return
  // The user has chosen who writes summaries.
  if (SUMMARIZERS.includes(agent)) return
  // What was meant for Notion is about to go elsewhere, by `small_model` for one. Only a
  // throw stops the call.
  if (agent !== "title") throw new Error(WRONG_PROVIDER)
  await write(host, "patch", `/session/${sessionID}`, {
    title: await title(host, sessionID, message.id),
  })
  throw new Error(KEPT_FROM_PROVIDER)
}

/**
 * The session as the host has stored it, and this message's place. So it follows an undo, and
 * outlasts a restart.
 */
async function stored(
  host: Host,
  session: string,
  message: string,
): Promise<{ all: Stored[]; index: number }> {
  const all = (await host.client._client.get({ url: `/session/${session}/message` })).data as
    | Stored[]
    | undefined
  const index = all?.findIndex(({ info }) => info.id === message) ?? -1
  if (!all || index < 0)
    throw new Error("OpenCode did not hand this message over, so it was not sent. Send it again.")
  return { all, index }
}

/**
 * The session, cut to fit one request. The new messages go whole. Of the rest, the first two, which
 * hold the task or the summary, get room first, and then the newest.
 */
function forwarded(view: Stored[]): Fields[] {
  const firstNew = view.findLastIndex(({ info }) => info.role !== "user") + 1
  const room = { ...ROOM }
  const newestFirst = [...view.keys()].reverse()
  const isUrgent = (index: number) => index >= firstNew || index < 2
  const order = [...newestFirst.filter(isUrgent), ...newestFirst.filter((it) => !isUrgent(it))]
  const messages: Fields[] = []
  for (const index of order) {
    const { info, parts } = view[index] as Stored
    const isNew = index >= firstNew
    if (info.parentID && !isUrgent(index) && index < view.length - MAX_REPLIES) continue
    const fault = info.error?.name === "MessageAbortedError" ? "stopped" : info.error && "failed"
    messages[index] = {
      id: info.id,
      reply_to: info.parentID,
      // A user's message has a `summary` too, of its changes.
      is_summary: info.summary === true || undefined,
      fault,
      parts: isNew || room.words > 0 ? slimmed(parts, isNew, room) : undefined,
    }
  }
  return messages.flat()
}

function slimmed(parts: HostPart[], isNew: boolean, room: typeof ROOM): Fields[] {
  const kept = isNew ? parts : parts.slice(-MAX_PARTS)
  const newestFirst = kept.toReversed().flatMap((part) => slim(part, isNew, room))
  if (kept.length < parts.length) newestFirst.push({ type: "text", text: "[… left out …]" })
  return newestFirst.reverse()
}

/** What a model would see of a part. It takes its size from `room`. */
function slim(part: HostPart, isNew: boolean, room: typeof ROOM): Fields[] {
  const fit = (text: unknown, kind: "words" | "output" = "words") => {
    const whole = String(text ?? "")
    if (isNew) return whole.toWellFormed()
    const half = (room[kind] > 0 ? PIECE.longest : PIECE.shortest) / 2
    const isCut = whole.length > 2 * half
    const kept = isCut ? `${whole.slice(0, half)}[… left out …]${whole.slice(-half)}` : whole
    room[kind] -= Math.max(kept.length, PIECE.shortest)
    return kept.toWellFormed()
  }
  const { type, synthetic, ignored, mime, filename, tool, state } = part
  if (type === "text") return [{ type, text: fit(part.text), synthetic, ignored }]
  if (type === "subtask") return [{ type: "text", text: fit(part.prompt) }]
  if (type === "tool" && !String(tool).startsWith("notion_")) {
    const output = state?.output ?? state?.error ?? "[It did not finish]"
    return [{ type, tool, input: fit(JSON.stringify(state?.input)), output: fit(output, "output") }]
  }
  if (type !== "file") return []
  const size = String(part.url).length
  const isKept = isNew || size <= room.files
  if (isKept) room.files -= size
  return [{ type, mime, filename, url: isKept ? part.url : undefined }]
}

async function title(host: Host, session: string, message: string): Promise<string> {
  const { all, index } = await stored(host, session, message)
  const said =
    all[index]?.parts.map((part) =>
      part.synthetic ? "" : (part.text ?? part.description ?? ""),
    ) ?? []
  return (
    [...said.join(" ").trim().slice(0, 200).replace(/\s+/g, " ")].slice(0, 60).join("") ||
    "Notion AI"
  )
}

/** Titles are made here, so that they cost no Notion turn. */
function* housekeeping(title: string): Generator<Part> {
  yield* say(title)
  yield {
    type: "finish",
    finishReason: { unified: "stop" },
    usage: { inputTokens: {}, outputTokens: {} },
  }
}
