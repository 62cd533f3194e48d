import { type Host, type HostPart, type Part, partUrl, write } from "./host.ts"

type Text = { final?: string; part?: HostPart }

/** One turn's dealings with the host that stream parts cannot express. */
export class Turn {
  /** One entry for each `text-end`, which the host's hook takes in the same order. */
  readonly endedTexts: Text[] = []
  readonly runningCards = new Map<string | undefined, HostPart>()
  readonly #texts = new Map<string | undefined, Text>()
  readonly withdrawn = new Set<string | undefined>()

  constructor(readonly host: Host) {}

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
        // Any other call without this flag would really run on the host, outside the sandbox.
        return (
          part.providerExecuted === true ||
          part.toolName === "notion_ask" ||
          part.toolName === "todowrite"
        )
      default:
        return true
    }
  }

  /** The host waits for an open prompt even after an abort. */
  async withdraw(callID: string | undefined): Promise<void> {
    this.withdrawn.add(callID)
    const { data } = await this.host.client._client.get({ url: "/permission" })
    for (const { id, tool } of (data ?? []) as { id: string; tool?: { callID: string } }[]) {
      if (tool?.callID === callID)
        await write(this.host, "post", `/permission/${id}/reply`, { reply: "reject" })
    }
  }

  /** A card that cannot be redrawn is no reason to stop the turn. */
  #patch(part: HostPart): Promise<unknown> {
    return write(this.host, "patch", partUrl(part), part).catch(() => {})
  }
}
