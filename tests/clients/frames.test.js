// A seeded fuzz of the worker's side of the frames, in the pinned Bun. src/frames.rs has Rust's.
import assert from "node:assert/strict"
import { once } from "node:events"
import fs from "node:fs"
import path from "node:path"
import { test } from "node:test"
import { eventually, Place, random, runtime } from "../support/place.js"

const PIECES = ["a", "é", "😀", "\n", "\0", '"', "\\", "\\ud83d", "\ud83d", "\ude00", "\u2028"]

function frame(message, contents) {
  const json = Buffer.from(JSON.stringify(message))
  const head = Buffer.alloc(8)
  head.writeUInt32BE(4 + json.length + contents.length)
  head.writeUInt32BE(json.length, 4)
  return Buffer.concat([head, json, contents])
}

function startPeer(place) {
  const bun = fs.readdirSync(runtime, { recursive: true }).find((name) => /\/bun$/.test(name))
  const child = place.start([path.join(import.meta.dirname, "frames-peer.ts")], {
    program: path.join(runtime, bun),
    stdio: ["ignore", "pipe", "pipe", "pipe"],
  })
  const socket = child.stdio[3].on("error", () => {})
  const received = []
  socket.on("data", (bytes) => received.push(bytes))
  return { child, socket, received: () => Buffer.concat(received) }
}

test("frames of any size survive any split", async (t) => {
  const { next, pick } = random(1)
  const { socket, received } = startPeer(new Place(t))
  const sent = []
  const expected = []
  for (let count = 0; count < 300; count++) {
    const text = Array.from({ length: next(12) }, () => pick(PIECES)).join("")
    const size = count % 60 === 59 ? next(1 << 20) : pick([0, 1, next(300)])
    const contents = Buffer.alloc(size, Buffer.from([next(256), next(256), next(256)]))
    sent.push(frame({ text }, contents))
    expected.push(frame({ text: text.toWellFormed() }, contents))
  }
  const stream = Buffer.concat(sent)
  let offset = 0
  let answered = 0
  let end = 0
  // Each round waits for its answers, so the peer has seen the split that follows them.
  for (const [index, { length }] of sent.entries()) {
    end += length
    answered += expected[index].length
    const until = end + next(Math.min(sent[index + 1]?.length ?? 1, 24))
    socket.write(stream.subarray(offset, until))
    offset = until
    while (socket.bytesRead < answered) await once(socket, "data")
  }
  assert.ok(received().equals(Buffer.concat(expected)))
})

test("a damaged frame never hangs the worker, nor spoils the one before", async (t) => {
  const { next } = random(2)
  const place = new Place(t)
  const sound = frame({ text: "sound" }, Buffer.from("bytes"))
  for (let count = 0; count < 16; count++) {
    const { child, socket, received } = startPeer(place)
    const damaged = Buffer.from(sound)
    damaged[count < 8 ? count : next(damaged.length)] = next(256)
    socket.end(Buffer.concat([sound, damaged, sound]))
    await eventually("its exit", () => child.exitCode !== null)
    await child.ended
    assert.deepEqual(received().subarray(0, sound.length), sound)
  }
})
