// The OpenCode plugin. It forwards turns to the notioncode daemon. `notioncode plugin install`
// overwrites its copy of this folder.
import { askTool } from "./ask.ts"
import { configure } from "./config.ts"
import { Daemon } from "./daemon.ts"
import {
  ASK_TOOL,
  type Config,
  type Host,
  type HostPart,
  type Info,
  PROVIDER,
  partUrl,
  type Stored,
} from "./host.ts"
import { type Asked, Prompts, type Replied } from "./prompts.ts"
import { beforeOtherProvider, forgetView, rememberView } from "./request.ts"
import { forwarder, type Project } from "./stream.ts"
import type { Turn } from "./turn.ts"

type HostEvent = {
  type: string
  properties: Asked & Replied & { part?: HostPart; sessionID?: string }
}

/**
 * Neither this nor `config` may throw: the host would carry on and offer the prompt to another
 * provider.
 */
async function server(host: Host) {
  const daemon = new Daemon(host.directory)
  const turns = new Map<string, Turn>()
  const prompts = new Prompts()
  const project: Project = { host, daemon, prompts, turns, config: {} }
  const stream = forwarder(project)

  return {
    config(config: Config) {
      project.config = config
      return configure(config, daemon, stream)
    },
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
        // The host offers this call only the tools that its message has not turned off.
        if (message.model?.providerID !== PROVIDER)
          message.tools = { ...message.tools, [ASK_TOOL]: false }
        await beforeOtherProvider(host, input)
      }
    },
    async "experimental.chat.messages.transform"(_: unknown, { messages }: { messages: Stored[] }) {
      rememberView(messages)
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
    async event({ event: { type, properties } }: { event: HostEvent }) {
      const { part, sessionID = "" } = properties
      if (type === "session.idle") {
        turns.delete(sessionID)
        forgetView(sessionID)
      }
      if (type === "permission.asked") {
        prompts.asked(properties)
        await turns
          .get(sessionID)
          ?.dropIfWithdrawn(properties.tool?.callID)
          .catch(() => {})
      }
      if (type === "permission.replied") {
        prompts.replied(properties)
        if (properties.reply === "always")
          await Promise.allSettled([...turns.values()].map((turn) => turn.report()))
      }
      if (type !== "message.part.updated" || !part?.callID) return
      // The card of a prompt says nothing that the job's own does not.
      const isSpent = part.tool === ASK_TOOL && part.state?.status === "completed"
      if (isSpent) await host.client._client.delete({ url: partUrl(part) }).catch(() => {})
      await turns
        .get(part.sessionID)
        ?.noteCard(part)
        .catch(() => {})
    },
    tool: { [ASK_TOOL]: askTool(prompts, turns) },
    dispose: () => daemon.release(),
  }
}

export default { id: "notioncode", server }
