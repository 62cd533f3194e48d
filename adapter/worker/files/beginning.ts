import { closeSync, openSync, readSync } from "node:fs"

/** The start of a file, cut between characters. */
export function beginning(path: string, most: number): { text: string; cut: boolean } {
  const descriptor = openSync(path, "r")
  try {
    const buffer = Buffer.allocUnsafe(most + 1)
    const length = readSync(descriptor, buffer)
    const cut = length > most
    return {
      text: new TextDecoder().decode(buffer.subarray(0, Math.min(length, most)), { stream: cut }),
      cut,
    }
  } finally {
    closeSync(descriptor)
  }
}
