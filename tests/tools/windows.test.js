// `read` shows a window of a file and `edit` sends only a stretch. Both must agree with the whole.
import assert from "node:assert/strict"
import fs from "node:fs"
import test from "node:test"
import { ALLOW_ALL, random } from "../support/place.js"
import { serve } from "../support/servers.js"

/** The worker counts lines a block at a time, and hands them over a chunk at a time. */
const BLOCK = 256 * 1024
const CHUNK = 64 * 1024
const ENCODINGS = {
  plain: (text) => Buffer.from(text),
  bom: (text) => Buffer.from(`\uFEFF${text}`),
  utf16: (text) => Buffer.from(`\uFEFF${text}`, "utf16le"),
}

const linesOf = (text) => text.replace(/(\r\n?|\n)$/, "").split(/\r\n?|\n/)

/** Checks the whole reply against `lines`. */
async function checkWindow(server, lines, offset, limit) {
  const job = await server.call("read", { filePath: "f", offset, limit })
  const total = lines.length
  if (offset > total) {
    const words = `Offset ${offset} is out of range for this file (${total} lines)`
    assert.ok(job.text.includes(words), `${job.text}, not ${words}`)
    return
  }
  const shown = lines.slice(offset - 1, offset - 1 + limit)
  const last = offset + shown.length - 1
  const truncated = last < total
  const footer = truncated
    ? `(Showing lines ${offset}-${last} of ${total}. Use offset=${last + 1} to continue.)`
    : `(End of file - total ${total} lines)`
  const path = server.place.path("f")
  const body = shown.map((line, at) => `${offset + at}: ${line}`)
  const heading = [`<path>${path}</path>`, "<type>file</type>", "<content>"]
  assert.equal(job.result.output, [...heading, ...body, "", footer, "</content>"].join("\n"))
  assert.deepEqual(job.result.metadata.display, {
    type: "file",
    path,
    lineStart: offset,
    lineEnd: last,
    totalLines: total,
    truncated,
  })
}

/** Lines of 100 bytes, after a first that makes one of their endings start at `position`. */
function withEndingAt(position, ending, count) {
  const line = (number) => `line ${number}`.padEnd(100 - ending.length, ".") + ending
  return `${"x".repeat(position % 100)}${ending}${Array.from({ length: count }, (_, at) => line(at)).join("")}`
}

test("windows and stretches", async (t) => {
  const server = await serve(t, { env: ALLOW_ALL })
  const { place } = server

  await t.test("any window of any small file", async () => {
    const { next, pick } = random(18)
    for (let round = 0; round < 150; round++) {
      const pieces = ["a", "é😀", "\uFEFF", "1: ", "(End of file", "\n", "\r\n", "\r", "\n"]
      const text = `a${Array.from({ length: next(30) }, () => pick(pieces)).join("")}`
      place.write("f", pick(Object.values(ENCODINGS))(text))
      const lines = linesOf(text)
      await checkWindow(server, lines, 1 + next(lines.length + 3), 1 + next(6))
    }
  })

  await t.test("an ending at the edge of a block or a chunk counts once", async () => {
    for (const ending of ["\n", "\r\n", "\r"]) {
      for (const position of [BLOCK - 2, BLOCK - 1, BLOCK, CHUNK - 1]) {
        // One is read whole and one in parts, which has no last ending.
        for (const count of [2700, 11000]) {
          const whole = withEndingAt(position, ending, count)
          const text = count > 2700 ? whole.trimEnd() : whole
          place.write("f", text)
          const lines = linesOf(text)
          const edge = 1 + Math.floor(position / 100)
          for (const offset of [1, edge - 1, edge + 2, lines.length, lines.length + 1])
            await checkWindow(server, lines, offset, 2)
        }
      }
    }
  })

  await t.test("a window that is capped says where to go on", async () => {
    place.write("f", withEndingAt(0, "\r\n", 11000))
    const { result } = await server.ok("read", { filePath: "f", offset: 5000 })
    const [, number, own, last, next] =
      /\n(\d+): line (\d+)\.+\n\n\(Output capped at 50 KB\. Showing lines 5000-(\d+)\. Use offset=(\d+) /
        .exec(result.output)
        .map(Number)
    assert.deepEqual([own, last, next], [number - 2, number, number + 1])
  })

  await t.test("a change that keeps the size and the time is counted anew", async () => {
    const text = withEndingAt(0, "\n", 11000)
    for (const version of [text, text.replace("line 7.", "line\n7.")]) {
      fs.utimesSync(place.write("f", version), 1, 1)
      for (const offset of [1, 9000]) await checkWindow(server, linesOf(version), offset, 2)
    }
  })

  await t.test("an edit keeps every byte round its stretch", async () => {
    const { next, pick } = random(19)
    // The two faces share their first half, and the last two characters their second.
    const pieces = ["😀", "😁", "a", "é", "\r\n", "\u{10FE41}", "\u{10FE42}", "𐀀", "𐐀"]
    const some = (most) => Array.from({ length: next(most) }, () => pick(pieces)).join("")
    for (let round = 0; round < 100; round++) {
      const encode = pick(Object.values(ENCODINGS))
      const [head, tail] = [some(pick([1, 5, 9000])), some(pick([1, 5, 9000]))]
      const word = () => `<${some(3).replaceAll("\r\n", "")}>`
      const [oldString, newString] = [word(), word()]
      if (oldString === newString) continue
      place.write("f", encode(head + oldString + tail))
      await server.ok("edit", { filePath: "f", oldString, newString })
      assert.ok(place.read("f", null).equals(encode(head + newString + tail)), `round ${round}`)
    }
  })
})
