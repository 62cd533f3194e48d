// The tool that raises the host's own permission prompt.
import type { Daemon } from "./daemon.ts"
import type { Fields } from "./host.ts"
import type { Turn } from "./turn.ts"

/** These have no "always". */
export const ONLY_ONCE = ["irreversible", "unsandboxed"]

type Question = {
  request: { id: string; permission: string; patterns: string[]; metadata: Fields }
}
type ToolContext = {
  sessionID: string
  callID: string
  abort: AbortSignal
  ask(request: Fields): Promise<void>
}

export function askTool(daemon: Daemon, turns: Map<string, Turn>) {
  return {
    description: "Used by notioncode to ask the user for a permission. Models must not call it.",
    args: {},
    async execute({ request }: Question, context: ToolContext): Promise<string> {
      const turn = turns.get(context.sessionID)
      if (!turn || turn.withdrawn.has(context.callID)) return "No longer needed."
      context.abort.addEventListener("abort", () => turn.withdraw(context.callID).catch(() => {}))
      const { id: permission_id, permission, patterns, metadata } = request
      // The host would read a star in a command as a wildcard, and allow far more than the user
      // saw.
      const exact = patterns.filter((pattern) => !/[*?]/.test(pattern))
      const always = ONLY_ONCE.includes(permission) ? [] : exact
      const answer = await context.ask({ permission, patterns, always, metadata }).then(
        () => ({ reply: "once" }),
        (refusal) => ({ reply: "reject", reason: refusal?.feedback }),
      )
      if (turn.withdrawn.has(context.callID)) return "No longer needed."
      await daemon.send("approve", { permission_id, ...answer })
      return answer.reply === "once" ? "Allowed." : "Rejected."
    },
  }
}
