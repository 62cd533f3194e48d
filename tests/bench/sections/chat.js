// The delay that the daemon adds between Notion's bytes and the plugin's stream.
import { measureChatLatency } from "../../chat/latency.js"
import { heading, number, paragraph, table } from "../markdown.js"
import { scaled } from "../options.js"
import { judge } from "../targets.js"

const FIFTH_OF_A_FRAME_MS = 1000 / 60 / 5

export async function run() {
  const { early, late, replyBytes } = await measureChatLatency(undefined, { samples: scaled(300, 30) })
  heading("Chat")
  paragraph(
    "Milliseconds from a line leaving the fake Notion to its text arriving on the stream that the plugin reads, both",
    "loopback hops included. Each of Notion's lines repeats the whole reply, and only the new text is forwarded.",
  )
  const row = (name, { p50, p99 }) => [name, number(p50), number(p99)]
  table(["Reply so far", "p50", "p99"], [row("A few words", early), row(`${Math.round(replyBytes / 1000)} KB`, late)])
  const figures = `p50 ${number(early.p50)} ms early, ${number(late.p50)} ms late`
  judge("chat", figures, Math.max(early.p50, late.p50) < FIFTH_OF_A_FRAME_MS)
}
