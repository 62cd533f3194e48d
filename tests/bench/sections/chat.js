// The delay that the daemon adds between Notion's bytes and the plugin's stream.
import { measureChatLatency } from "../../chat/latency.js"
import { heading, number, paragraph, table } from "../markdown.js"
import { scaled } from "../options.js"
import { judge } from "../targets.js"

const FIFTH_OF_A_FRAME_MS = 1000 / 60 / 5

export async function run() {
  const { early, late, replyBytes } = await measureChatLatency(undefined, {
    samples: scaled(300, 30),
  })
  const huge = await measureChatLatency(undefined, { samples: scaled(100, 10), fillerBytes: 1e6 })
  heading("Chat")
  paragraph(
    "Milliseconds from a line leaving the fake Notion to its text arriving on the stream that the plugin reads, both",
    "loopback hops included. Each of Notion's lines repeats the whole reply, and only the new text is forwarded.",
    "Reading a line takes longer as the reply grows. The target is judged up to 200 KB, about 50,000 tokens.",
  )
  const row = (name, { p50, p99 }) => [name, number(p50), number(p99)]
  const after = (bytes, delays) => row(`${number(bytes / 1000)} KB`, delays)
  table(
    ["Reply so far", "p50", "p99"],
    [row("A few words", early), after(replyBytes, late), after(huge.replyBytes, huge.late)],
  )
  const figures = `p50 ${number(early.p50)} ms at first, ${number(late.p50)} ms at 200 KB; ${number(huge.late.p50)} ms at 1 MB`
  judge("chat", figures, Math.max(early.p50, late.p50) < FIFTH_OF_A_FRAME_MS)
}
