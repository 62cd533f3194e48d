// The OpenCode plugin. It forwards turns to the notioncode daemon. `notioncode plugin install`
// overwrites its copy of this folder.
import { askTool } from "./ask.ts"
import { type Config, configure } from "./config.ts"
import { Daemon } from "./daemon.ts"
import { type Host, type HostPart, type Info, PROVIDER } from "./host.ts"
import { beforeOtherProvider } from "./request.ts"
import { forwarder } from "./stream.ts"
import type { Turn } from "./turn.ts"

/**
 * Neither this nor `config` may throw: the host would carry on and offer the prompt to another
 * provider.
 */
async function server(host: Host) {
  const daemon = new Daemon(host.directory)
  const turns = new Map<string, Turn>()
  const stream = forwarder(host, daemon, turns)

  return {
    config: (config: Config) => configure(config, daemon, stream),
    async "chat.headers"(
      input: { sessionID: string; agent: string; message: Info; model: { providerID: string } },
      { headers }: { headers: Record<string, string> },
    ) {
      const { sessionID, agent, message } = input
      if (input.model.providerID === PROVIDER) {
        Object.assign(headers, {
          "x-notion-session": sessionID,
          "x-notion-message": message.id,
          "x-notion-agent": agent,
        })
      } else {
        await beforeOtherProvider(host, input)
      }
    },
    async "experimental.text.complete"(
      { sessionID, messageID, partID }: { sessionID: string; messageID: string; partID: string },
      output: { text: string },
    ) {
      const text = turns.get(sessionID)?.endedTexts.shift()
      if (!text) return
      output.text = text.final ?? output.text
      text.part = {
        id: partID,
        sessionID,
        messageID,
        type: "text",
        time: { start: Date.now(), end: Date.now() },
      }
    },
    async event({
      event,
    }: {
      event: { type: string; properties: { part?: HostPart; sessionID?: string } }
    }) {
      const { part, sessionID = "" } = event.properties
      if (event.type === "session.idle") turns.delete(sessionID)
      if (event.type !== "message.part.updated" || !part?.callID) return
      const cards = turns.get(part.sessionID)?.runningCards
      if (part.state?.status === "running") cards?.set(part.callID, part)
      else cards?.delete(part.callID)
    },
    tool: { notion_ask: askTool(daemon, turns) },
    dispose: () => daemon.release(),
  }
}

export default { id: "notioncode", server }
