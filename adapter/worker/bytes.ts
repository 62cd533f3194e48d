/** Bytes that arrive in pieces and leave in other pieces, copied at most once per `take`. */
export class ByteQueue {
  private chunks: Buffer[] = []
  length = 0

  push(chunk: Uint8Array): void {
    this.chunks.push(Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length))
    this.length += chunk.length
  }

  /** The first `count` bytes, which must be there. */
  peek(count: number): Buffer {
    let first = this.chunks[0] ?? Buffer.alloc(0)
    if (first.length < count) {
      first = Buffer.concat(this.chunks)
      this.chunks = [first]
    }
    return first.subarray(0, count)
  }

  take(count: number): Buffer {
    const taken = this.peek(count)
    const rest = this.chunks.shift()?.subarray(count)
    if (rest?.length) this.chunks.unshift(rest)
    this.length -= count
    return taken
  }

  /**
   * The next record, once it is whole. Its header is `header` bytes and ends with the body's
   * big-endian length.
   */
  record(header: number): Buffer | undefined {
    if (this.length < header) return undefined
    const total = header + this.peek(header).readUInt32BE(header - 4)
    return this.length < total ? undefined : this.take(total)
  }
}
