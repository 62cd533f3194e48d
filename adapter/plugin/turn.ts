import type { Daemon } from "./daemon.ts"
import {
  ASK_TOOL,
  type Fields,
  type Host,
  type HostPart,
  type Part,
  partUrl,
  write,
} from "./host.ts"
import type { Prompts } from "./prompts.ts"

type Text = { final?: string; part?: HostPart }

/** One turn's dealings with the host that stream parts cannot express. */
export class Turn {
  /** One entry for each `text-end`, which the host's hook takes in the same order. */
  readonly endedTexts: Text[] = []
  readonly runningCards = new Map<string | undefined, HostPart>()
  readonly #texts = new Map<string | undefined, Text>()
  readonly withdrawn = new Set<string | undefined>()

  /** The calls that the host runs for the model, which waits for their results. */
  readonly #relayed = new Set<string | undefined>()

  constructor(
    readonly host: Host,
    readonly daemon: Daemon,
    readonly prompts: Prompts,
    readonly session_id: string,
  ) {}

  async report(news?: Fields): Promise<void> {
    const { session_id, prompts } = this
    await this.daemon.send("chat_report", { session_id, approved: prompts.approved, news })
  }

  /** Takes a card as the host has stored it. */
  async noteCard(card: HostPart): Promise<void> {
    const { callID: call_id, state: { status, output, attachments, error } = {} } = card
    if (status === "running") this.runningCards.set(call_id, card)
    else this.runningCards.delete(call_id)
    if ((status !== "completed" && status !== "error") || !this.#relayed.delete(call_id)) return
    await this.report({ type: status, call_id, output, attachments, error }).catch((failure) =>
      this.report({ type: "error", call_id, error: `Its result was lost: ${failure.message}` }),
    )
  }

  /** Gives whether the host should get the part too. */
  async take(part: Part): Promise<boolean> {
    switch (part.type) {
      case "text-end": {
        const text = { final: part.final as string | undefined }
        this.#texts.set(part.id, text)
        this.endedTexts.push(text)
        return true
      }
      case "text-correction": {
        const text = Object.assign(this.#texts.get(part.id) ?? {}, { final: part.text }) as Text
        if (text.part) await this.#patch({ ...text.part, text: part.text })
        return false
      }
      case "tool-progress": {
        // A command's first output can overtake the host's making of its card.
        for (let tries = 0; tries < 100 && !this.runningCards.has(part.toolCallId); tries++)
          await Bun.sleep(20)
        const card = this.runningCards.get(part.toolCallId)
        if (card) await this.#patch({ ...card, state: { ...card.state, metadata: part.metadata } })
        return false
      }
      case "permission-withdrawn":
        await this.withdraw(part.toolCallId)
        return false
      case "tool-call":
        if (!part.providerExecuted && part.toolName !== ASK_TOOL) this.#relayed.add(part.toolCallId)
        return true
      default:
        return true
    }
  }

  /** The host waits for an open prompt even after an abort. */
  async withdraw(callID: string | undefined): Promise<void> {
    this.withdrawn.add(callID)
    // A no would also close the session's other prompts. This yes goes nowhere.
    for (const id of this.prompts.openFor(callID))
      await write(this.host, "post", `/permission/${id}/reply`, { reply: "once" })
  }

  /** A withdrawal can overtake the opening of its prompt. */
  async dropIfWithdrawn(callID: string | undefined): Promise<void> {
    if (this.withdrawn.has(callID)) await this.withdraw(callID)
  }

  /** A card that cannot be redrawn is no reason to stop the turn. */
  #patch(part: HostPart): Promise<unknown> {
    return write(this.host, "patch", partUrl(part), part).catch(() => {})
  }
}
