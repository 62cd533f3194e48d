/** How much of a long output upstream shows. */

const UPSTREAM_OUTPUT_BYTES = 50 * 1024
/** The loss of a shorter piece is not worth showing half a line. */
const LONG_PIECE_BYTES = 500
const BREAK = Buffer.from("\n…")

/** Under a small budget upstream must cut earlier, so that it also saves what it cuts. */
export function outputBytes(replyBytes: number): number {
  return Math.min(UPSTREAM_OUTPUT_BYTES, Math.floor((replyBytes - 2048) * 0.85))
}

/**
 * Upstream keeps the last whole lines that fit, so of a very long line it keeps nothing. This
 * breaks that line where the part that fits begins.
 */
export function withEndOfLongLine(output: Uint8Array, replyBytes: number): Uint8Array {
  const room = outputBytes(replyBytes)
  // Upstream measures the decoded text, in which one invalid byte takes three.
  if (output.length * 3 <= room) return output
  const text = Buffer.from(new TextDecoder().decode(output))
  if (text.length <= room) return output
  let start = text.length - room + BREAK.length
  while (((text[start] ?? 0) & 0xc0) === 0x80) start++
  if (text.subarray(start, start + LONG_PIECE_BYTES).includes("\n")) return output
  return Buffer.concat([text.subarray(0, start), BREAK, text.subarray(start)])
}
