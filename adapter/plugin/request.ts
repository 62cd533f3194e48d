// What a turn sends about the session's messages and instructions, and what is answered locally.
import {
  AGENT,
  type Call,
  type Fields,
  type Host,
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
const KEPT_FROM_PROVIDER =
  "Notion compacts this conversation itself, so it was not sent to the other provider."
const HOUSEKEEPERS = ["title", "summary", "compaction"]

/** One call of our model. `message_id` is the user's message. */
export type Asked = { session_id: string; message_id: string; agent: string; call: Call }

/** The parts of a reply that needs no turn in Notion, if this call has one. */
export async function localReply(
  host: Host,
  { session_id, message_id, agent }: Asked,
): Promise<Iterable<Part> | undefined> {
  if (agent === "title") return housekeeping(await title(host, session_id, message_id))
  return HOUSEKEEPERS.includes(agent) ? housekeeping() : undefined
}

/** The fields of `chat_turn` that say what Notion is told. */
export function told(host: Host, { session_id, message_id }: Asked): Promise<Fields> {
  return unanswered(host, session_id, message_id)
}

/** Runs before each call of another provider's model. */
export async function beforeOtherProvider(
  host: Host,
  { sessionID, agent, message }: { sessionID: string; agent: string; message: Info },
): Promise<void> {
  if (message.agent !== AGENT && message.model?.providerID !== PROVIDER) return
  // What was meant for Notion is about to go elsewhere, by `small_model` for one. Only a
  // throw stops the call.
  if (agent === "title") {
    await write(host, "patch", `/session/${sessionID}`, {
      title: await title(host, sessionID, message.id),
    })
  } else if (agent === "compaction") {
    // The host would try a failed compaction again in place of every later message.
    const { all } = await stored(host, sessionID, message.id)
    const request = all.flatMap(({ parts }) => parts).findLast(({ type }) => type === "compaction")
    if (request) await host.client._client.delete({ url: partUrl(request) })
  }
  throw new Error(HOUSEKEEPERS.includes(agent) ? KEPT_FROM_PROVIDER : WRONG_PROVIDER)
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

/** The host also files `!command`, `/compact` and the steps of a subtask as the user's messages. */
function isTyped({ info, parts }: Stored): boolean {
  return (
    info.role === "user" &&
    parts.some(({ type, synthetic }) => type === "file" || (type === "text" && !synthetic))
  )
}

/**
 * The message, after those that were queued before it. The daemon's journal drops any that it has
 * sent.
 */
async function unanswered(host: Host, session: string, message: string): Promise<Fields> {
  const { all, index } = await stored(host, session, message)
  const [before, current] = [all.slice(0, index), all[index] as Stored]
  const replies = new Map(all.map(({ info }) => [info.parentID, info]))
  const typed = before.filter(isTyped)
  const queued = typed.slice(typed.findLastIndex(({ info }) => replies.has(info.id)) + 1)
  // After a subtask such as `/review`, the host's own message speaks of "the output above", which
  // Notion has not seen.
  const above = isTyped(current)
    ? []
    : (before.findLast(({ info }) => info.role === "assistant")?.parts ?? [])
  const outputs = above
    .filter(({ tool }) => tool === "task")
    .map(({ state }) => state?.output ?? state?.error ?? "")
  const ours = queued.filter(({ info }) => info.model?.providerID === PROVIDER)
  return {
    messages: [
      ...ours.map(({ info, parts }) => ({ id: info.id, parts })),
      {
        id: message,
        parts: [...outputs.map((text) => ({ type: "text", text })), ...current.parts],
      },
    ],
    has_history: typed.some(({ info }) => replies.has(info.id) && !replies.get(info.id)?.error),
  }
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

/** Titles and summaries are made here, so that they cost no Notion turn. */
function* housekeeping(title?: string): Generator<Part> {
  yield* say(title ?? "Notion keeps this conversation's history and compacts it itself.")
  yield {
    type: "finish",
    finishReason: { unified: "stop" },
    usage: { inputTokens: {}, outputTokens: {} },
  }
}
