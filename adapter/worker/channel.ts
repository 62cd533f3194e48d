/**
 * The framed socket to the daemon. A frame is its length, the length of its JSON, the JSON, then
 * any file contents. It is not stdout, because upstream logs there.
 */
import { ByteQueue } from "./bytes.ts"
import type { Incoming, Outgoing } from "./protocol.ts"

const DESCRIPTOR = 3
const LONE_SURROGATE = /\\ud[89a-f]/

export type Send = (message: Outgoing, contents?: Uint8Array[]) => void

export async function connect(
  receive: (message: Incoming, contents: Uint8Array, send: Send) => void,
): Promise<void> {
  const incoming = new ByteQueue()
  const unsent: Uint8Array[] = []

  function flush(socket: Bun.Socket): void {
    for (let next = unsent[0]; next; next = unsent[0]) {
      const written = Math.max(socket.write(next), 0)
      if (written < next.length) {
        unsent[0] = next.subarray(written)
        return
      }
      unsent.shift()
    }
  }

  const socket: Bun.SocketHandler<undefined> = {
    data(socket, chunk) {
      const send: Send = (message, contents = []) => {
        unsent.push(frameOf(message, contents))
        flush(socket)
      }
      incoming.push(chunk)
      for (let frame = incoming.record(4); frame; frame = incoming.record(4)) {
        const jsonEnd = 8 + frame.readUInt32BE(4)
        receive(JSON.parse(frame.toString("utf8", 8, jsonEnd)), frame.subarray(jsonEnd), send)
      }
    },
    drain: flush,
    close: () => process.exit(0),
    end: () => process.exit(0),
    error(_socket, error) {
      console.error(error)
      process.exit(1)
    },
  }
  // Bun's types leave out the option that adopts an open socket.
  await Bun.connect({ fd: DESCRIPTOR, socket } as unknown as Bun.UnixSocketOptions)
}

/** In one piece, so that the daemon wakes once. */
function frameOf(message: Outgoing, contents: Uint8Array[]): Buffer {
  let json = JSON.stringify(message)
  // Upstream cuts long lines by UTF-16 units, which can leave half a character that no UTF-8 reader
  // accepts.
  if (LONE_SURROGATE.test(json)) {
    json = JSON.stringify(message, (_key, value) =>
      typeof value === "string" ? value.toWellFormed() : value,
    )
  }
  const length = Buffer.byteLength(json)
  const frame = Buffer.allocUnsafe(8 + length)
  frame.writeUInt32BE(contents.reduce((sum, bytes) => sum + bytes.length, 4 + length))
  frame.writeUInt32BE(length, 4)
  frame.write(json, 8)
  return contents.length ? Buffer.concat([frame, ...contents]) : frame
}
