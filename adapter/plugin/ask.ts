// The tool that raises the host's own permission prompt.
import type { Fields } from "./host.ts"
import type { Prompts } from "./prompts.ts"
import type { Turn } from "./turn.ts"

/** `forms` are tried in order, until the user has seen one. */
type Question = { request: { id: string; forms: Fields[]; metadata: Fields } }
type ToolContext = {
  sessionID: string
  callID: string
  abort: AbortSignal
  ask(request: Fields): Promise<void>
}

export function askTool(prompts: Prompts, turns: Map<string, Turn>) {
  return {
    description: "Used by notioncode to ask the user for a permission. Models must not call it.",
    args: {},
    async execute({ request }: Question, context: ToolContext): Promise<string> {
      const { sessionID, callID } = context
      const turn = turns.get(sessionID)
      if (!turn) return "No longer needed."
      context.abort.addEventListener("abort", () => turn.withdraw(callID).catch(() => {}))
      let answer: Fields = { type: "unseen" }
      for (const form of request.forms) {
        if (turn.withdrawn.has(callID)) break
        let refusal: { feedback?: string } | undefined
        const ask = () =>
          context.ask({ ...form, metadata: request.metadata }).catch((error) => {
            refusal = error ?? {}
          })
        if (!(await prompts.isSeen(callID, ask))) continue
        answer = refusal ? { type: "rejected", reason: refusal.feedback } : { type: "allowed" }
        break
      }
      if (turn.withdrawn.has(callID)) return "No longer needed."
      await turn.report({ ...answer, permission_id: request.id })
      return answer.type === "allowed" ? "Allowed." : "Rejected."
    },
  }
}
