/** Counts lines in bytes. As upstream has them, they end with LF, CR or both. */

export const BLOCK_BYTES = 256 * 1024
/** Enough for files of a gigabyte. */
const MOST_COUNTS = 4096
const [LF, CR] = [10, 13]

/** By the hash of a block, which is ten times quicker to take than the count. */
const counts = new Map<bigint, number>()

/**
 * Passes up to `most` of the endings whose last byte is among the first `length` bytes. `bytes` has
 * one more unless the file ends there, to show what follows a CR. `end` is just past the last one.
 */
export function passEnds(bytes: Buffer, length: number, most: number) {
  let feed = bytes.indexOf(LF)
  let carriage = bytes.indexOf(CR)
  let count = 0
  let end = 0
  while (count < most) {
    const isBareReturn = carriage >= 0 && (feed < 0 || carriage + 1 < feed)
    const last = isBareReturn ? carriage : feed
    if (last < 0 || last >= length) break
    count++
    end = last + 1
    if (carriage >= 0 && carriage < end) carriage = bytes.indexOf(CR, end)
    if (!isBareReturn) feed = bytes.indexOf(LF, end)
  }
  return { count, end }
}

/** All the endings of a block. One that was counted before, in any file, is only hashed. */
export function countEnds(block: Buffer): number {
  const hash = Bun.hash.xxHash3(block)
  const count = counts.get(hash) ?? passEnds(block, BLOCK_BYTES, Infinity).count
  if (counts.size >= MOST_COUNTS) counts.clear()
  counts.set(hash, count)
  return count
}

export function isEnding(byte: number | undefined): boolean {
  return byte === LF || byte === CR
}
