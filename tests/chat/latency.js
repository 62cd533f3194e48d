// Measures the time from a fragment leaving the fake Notion to its arrival on the stream that the
// plugin reads.
import assert from "node:assert/strict"
import { setTimeout as sleep } from "node:timers/promises"
import { FakeWeb } from "../notion/fake-web.js"
import { binary } from "../support/place.js"
import { Owner, setUp } from "./setting.js"

/** Keeps the first samples clear of the worker's start. */
const WARM_UP = 100
const PAUSE_MILLISECONDS = 5

/** Writes each line whole, and notes when. */
class TimedNotion extends FakeWeb {
  sent = new Map()

  async trickle(response, line) {
    const mark = line.slice(-400).match(/@\d+;/g)?.at(-1)
    const bytes = Buffer.from(line)
    await sleep(PAUSE_MILLISECONDS)
    if (mark && !this.sent.has(mark)) this.sent.set(mark, performance.now())
    response.write(bytes)
  }
}

/**
 * Gives `{early, late, replyBytes}`, where `early` and `late` are `{samples, p50, p99}` in
 * milliseconds, before and after `fillerBytes` of reply. In the `snapshot` dialect, which we ask
 * for, each line repeats the whole reply; in `patch` it does not. The delay includes both loopback
 * hops and Node's own reading. `env` adds settings, such as the runtime's folder.
 */
export async function measureChatLatency(
  program = binary,
  { samples = 300, fillerBytes = 200_000, dialect = "snapshot", env } = {},
) {
  const cleanups = []
  try {
    const notion = new TimedNotion()
    const owner = await Owner.start(
      await setUp({ after: (cleanup) => cleanups.push(cleanup) }, { notion, program, env }),
    )
    const marks = (from, length) => Array.from({ length }, (_, index) => `@${from + index};`)
    const [early, late] = [marks(WARM_UP, samples), marks(WARM_UP + samples, samples)]
    const text = [...marks(0, WARM_UP), ...early, "filler ".repeat(fillerBytes / 7), ...late]
    notion.script({ dialect, steps: [{ text }] })

    const delays = new Map()
    let reply = ""
    for await (const { delta = "" } of owner.stream("latency", "Go")) {
      if (notion.sent.has(delta)) delays.set(delta, performance.now() - notion.sent.get(delta))
      reply += delta
    }
    assert.ok(reply === text.join(""), "the deltas add up to the reply, with nothing repeated")
    const summary = (marks) => {
      const sorted = marks
        .flatMap((mark) => delays.get(mark) ?? [])
        .sort((left, right) => left - right)
      const at = (share) => sorted[Math.ceil(share * sorted.length) - 1]
      return { samples: sorted.length, p50: at(0.5), p99: at(0.99) }
    }
    return { early: summary(early), late: summary(late), replyBytes: reply.length }
  } finally {
    for (const cleanup of cleanups) await cleanup()
  }
}
