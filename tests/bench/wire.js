// JSON over a pipe and over keep-alive HTTP, with as little work as possible: the client's time is
// in every figure.
import net from "node:net"

const NEWLINE = 10

/** One request at a time, as lines on a child's standard streams. */
export class Pipe {
  #pieces = []
  #waiting

  constructor(child) {
    this.child = child
    child.stdin.on("error", (error) => this.#waiting?.reject(error))
    child.on("close", () => this.#waiting?.reject(new Error(`the server ended: ${child.errors}`)))
    child.stdout.on("data", (chunk) => {
      let start = 0
      for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
        const message = JSON.parse(
          Buffer.concat([...this.#pieces.splice(0), chunk.subarray(start, end)]),
        )
        // A request that could not be read is answered without its id.
        const isAnswer = !message.method && (message.id ?? this.#waiting?.id) === this.#waiting?.id
        if (isAnswer) this.#waiting?.resolve(message)
        start = end + 1
      }
      if (start < chunk.length) this.#pieces.push(chunk.subarray(start))
    })
  }

  send(message) {
    return new Promise((resolve, reject) => {
      this.child.stdin.write(`${JSON.stringify(message)}\n`)
      if (message.id === undefined) resolve()
      else this.#waiting = { id: message.id, resolve, reject }
    })
  }
}

/** Requests may overlap: each takes an idle connection, or opens one. */
export class Http {
  #idle = new Set()

  constructor(url, token) {
    this.url = new URL(url)
    this.headers =
      `Host: ${this.url.host}\r\nAuthorization: Bearer ${token}\r\n` +
      "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
  }

  addHeader(name, value) {
    this.headers += `${name}: ${value}\r\n`
  }

  send(message) {
    const body = JSON.stringify(message)
    const [socket = this.#connect()] = this.#idle
    this.#idle.delete(socket)
    return new Promise((resolve, reject) => {
      socket.exchange = { resolve, reject, bytes: Buffer.alloc(0) }
      const length = Buffer.byteLength(body)
      socket.write(
        `POST ${this.url.pathname} HTTP/1.1\r\n${this.headers}Content-Length: ${length}\r\n\r\n${body}`,
      )
    })
  }

  #connect() {
    const socket = net.connect({ host: this.url.hostname, port: this.url.port, noDelay: true })
    socket.on("error", (error) => socket.exchange.reject(error))
    socket.on("end", () => this.#idle.delete(socket))
    socket.on("close", () => {
      this.#idle.delete(socket)
      socket.exchange.reject(new Error("the server closed the connection"))
    })
    return socket.on("data", (chunk) => {
      const { exchange } = socket
      exchange.bytes = exchange.bytes.length ? Buffer.concat([exchange.bytes, chunk]) : chunk
      try {
        const response = parse(exchange.bytes)
        if (!response) return
        if (/^HTTP\/1\.0|^connection: close/im.test(response.head)) socket.destroy()
        else this.#idle.add(socket)
        exchange.resolve(messageOf(response))
      } catch (error) {
        exchange.reject(error)
      }
    })
  }
}

/** `{head, body}`, or nothing until all of the response is there. */
function parse(bytes) {
  const headEnd = bytes.indexOf("\r\n\r\n")
  if (headEnd < 0) return undefined
  const head = bytes.toString("latin1", 0, headEnd)
  let at = headEnd + 4
  if (!/^transfer-encoding: chunked/im.test(head)) {
    const length = Number(/^content-length: (\d+)/im.exec(head)?.[1] ?? 0)
    return bytes.length < at + length ? undefined : { head, body: bytes.toString("utf8", at) }
  }
  const chunks = []
  for (;;) {
    const sizeEnd = bytes.indexOf("\r\n", at)
    if (sizeEnd < 0) return undefined
    const size = Number.parseInt(bytes.toString("latin1", at, sizeEnd), 16)
    at = sizeEnd + size + 4
    if (bytes.length < at) return undefined
    if (!size) return { head, body: Buffer.concat(chunks).toString() }
    chunks.push(bytes.subarray(sizeEnd + 2, at - 2))
  }
}

function messageOf({ head, body }) {
  if (!/^HTTP\/1\.. 2/.test(head)) throw new Error(`${head.split("\r\n", 1)}: ${body}`)
  if (!/^content-type: text\/event-stream/im.test(head)) return body ? JSON.parse(body) : undefined
  return JSON.parse(body.match(/(?<=^data: ?)\{.*/gm).at(-1))
}
