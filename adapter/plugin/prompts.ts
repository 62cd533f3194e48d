// Follows the host's permission prompts, since `ask` does not tell whether anyone was asked.

export type Rule = { permission: string; pattern: string; action: string }
export type Asked = { id: string; permission: string; always: string[]; tool?: { callID: string } }
export type Replied = { requestID: string; reply: string }

export class Prompts {
  /** What the user has answered with "always", for any provider. The host keeps the same list. */
  readonly approved: Rule[] = []
  readonly #open = new Map<string, Asked & { approvedBefore: number }>()
  readonly #watched = new Map<string | undefined, { isSeen: boolean }>()

  asked(request: Asked): void {
    this.#open.set(request.id, { ...request, approvedBefore: this.approved.length })
  }

  replied({ requestID, reply }: Replied): void {
    const request = this.#open.get(requestID)
    if (!request) return
    this.#open.delete(requestID)
    const { permission, always, approvedBefore, tool } = request
    // An "always" also closes the other open prompts that it covers.
    const since = this.approved.slice(approvedBefore)
    const isSwept = reply === "always" && since.some((rule) => rule.permission === permission)
    const watch = this.#watched.get(tool?.callID)
    if (watch) watch.isSeen = !isSwept || always.length > 0
    if (reply === "always")
      this.approved.push(...always.map((pattern) => ({ permission, pattern, action: "allow" })))
  }

  /** Runs `ask`, and gives whether the user answered a prompt of this call meanwhile. */
  async isSeen(callID: string, ask: () => Promise<void>): Promise<boolean> {
    const watch = { isSeen: false }
    this.#watched.set(callID, watch)
    await ask().finally(() => this.#watched.delete(callID))
    return watch.isSeen
  }

  openFor(callID: string | undefined): string[] {
    return [...this.#open.values()]
      .filter(({ tool }) => tool?.callID === callID)
      .map(({ id }) => id)
  }
}
