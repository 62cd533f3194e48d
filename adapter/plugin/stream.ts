// Forwards one call of our model to the daemon, and the daemon's stream parts to the host.
import { type Daemon, lines } from "./daemon.ts"
import { type Config, type Host, type Part, PROVIDER, type Stream, say } from "./host.ts"
import type { Prompts } from "./prompts.ts"
import { afterFailure, localReply, told } from "./request.ts"
import { hostSetup } from "./setup.ts"
import { Turn } from "./turn.ts"

/**
 * The host sends a turn again if its error sounds passing, so the real message goes in a text part.
 */
const FAILED = "The turn did not complete. The reason is shown above."

const INSTALLING =
  "notioncode is installing its runtime, which it does once. Your message goes next."

/** What the plugin keeps for one project. */
export type Project = {
  host: Host
  daemon: Daemon
  prompts: Prompts
  /** By session. */
  turns: Map<string, Turn>
  config: Config
}

export function forwarder(project: Project): Stream {
  const { host, daemon, prompts, turns } = project
  return async function* (model, call) {
    const {
      "x-notion-session": session_id = "",
      "x-notion-message": message_id = "",
      "x-notion-agent": agent = "",
    } = call.headers ?? {}
    const asked = { session_id, message_id, agent, call }
    const local = await localReply(host, asked)
    if (local) return yield* local
    const turn = new Turn(host, daemon, prompts, session_id)
    turns.set(session_id, turn)
    if (daemon.isInstalling) {
      turn.endedTexts.push({})
      yield* say(INSTALLING)
    }
    const failure = async (): Promise<Part> => {
      await afterFailure(host, asked).catch(() => {})
      return { type: "error", error: new Error(FAILED) }
    }
    let openText: string | undefined
    let reason =
      "The notioncode daemon stopped during this turn. Send a message to pick the " +
      "conversation up again."
    try {
      const fields = {
        session_id,
        message_id,
        agent,
        model,
        effort: call.providerOptions?.[PROVIDER]?.effort,
      }
      const signal = call.abortSignal ?? new AbortController().signal
      const response = await Promise.all([
        told(host, asked),
        hostSetup(host, project.config, asked),
      ])
        .then(([input, setup]) => {
          const host = { ...setup, approved: prompts.approved }
          return daemon.send("chat_turn", { ...fields, ...input, host }, signal)
        })
        .catch((error) => {
          reason = `${error.message}\n\nFor a diagnosis, run \`notioncode doctor\`.`
          throw error
        })
      for await (const line of lines(response)) {
        const part: Part = JSON.parse(line)
        if (part.type === "error") return yield await failure()
        if (part.type === "text-start" || part.type === "text-end")
          openText = part.type === "text-start" ? part.id : undefined
        if (await turn.take(part)) yield part
        if (part.type === "finish") return
      }
    } catch {
      // An error that escaped would make the host send the turn again.
    }
    if (call.abortSignal?.aborted) return
    if (openText) yield { type: "text-end", id: openText }
    yield* say(reason)
    yield await failure()
  }
}
