/** Fetches for `webfetch`: every hop is judged, and neither size nor time can run away. */
import { lookup } from "node:dns/promises"
import { networkInterfaces } from "node:os"
import { brotliDecompressSync, unzipSync } from "node:zlib"
import { describe, type Job } from "../job.ts"
import { refusal } from "./addresses.ts"

/** Upstream's limit, which it checks only after buffering the whole body. */
const MAX_BYTES = 5 * 2 ** 20
const MAX_REDIRECTS = 10
const REDIRECTS = new Set([301, 302, 303, 307, 308])
const PROXY = ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"].some(
  (name) => process.env[name],
)
const DECOMPRESSORS: Record<string, typeof unzipSync | undefined> = {
  gzip: unzipSync,
  "x-gzip": unzipSync,
  deflate: unzipSync,
  br: brotliDecompressSync,
}

export interface Download {
  status: number
  contentType: string
  body: Buffer
}

export async function download(
  first: URL,
  headers: Headers,
  timeoutMs: number,
  job: Job,
): Promise<Download> {
  // Upstream poses as a browser.
  headers.set("user-agent", job.settings.userAgent)
  headers.set("accept-encoding", "gzip, br")
  let remaining = timeoutMs
  let url = first
  for (let hops = 0; hops <= MAX_REDIRECTS; hops++) {
    const started = performance.now()
    const finished = new AbortController()
    const timeout = AbortSignal.timeout(Math.max(Math.ceil(remaining), 0))
    let location: string | null
    try {
      const response = await send(
        url,
        headers,
        AbortSignal.any([job.signal, timeout, finished.signal]),
        job,
      )
      location = REDIRECTS.has(response.status) ? response.headers.get("location") : null
      if (location === null) {
        const body = response.ok ? await readBody(response) : Buffer.alloc(0)
        return {
          status: response.status,
          contentType: response.headers.get("content-type") ?? "",
          body,
        }
      }
    } catch (error) {
      const cause = timeout.aborted
        ? `Request timed out after ${timeoutMs / 1000} s`
        : describe(error)
      throw new Error(`Could not fetch ${url}: ${cause}`)
    } finally {
      finished.abort()
    }
    // Time spent waiting for an approval does not count.
    remaining -= performance.now() - started
    url = await judgeHop(url, new URL(location, url), job)
  }
  throw new Error(`Could not fetch ${first}: more than ${MAX_REDIRECTS} redirects.`)
}

async function judgeHop(from: URL, to: URL, job: Job): Promise<URL> {
  if (!/^https?:$/.test(to.protocol))
    throw new Error(`${from} redirects to ${to}, which is not http or https.`)
  const asks = job.policy.asks("webfetch", { patterns: [to.href] })
  // An approval covers the origin that it named; a rule covers only what it matches.
  const approved = from.origin === to.origin && job.policy.action("webfetch", from.href) === "ask"
  if (asks && !approved) {
    await job.judge({
      permission: "webfetch",
      patterns: [to.href],
      metadata: { url: to.href, redirected_from: from.href },
    })
  }
  return to
}

async function send(url: URL, headers: Headers, signal: AbortSignal, job: Job): Promise<Response> {
  if (!job.settings.network)
    throw new Error("the operator has turned the network off (OPENCODE_MCP_NETWORK).")
  const port = Number(url.port || (url.protocol === "https:" ? 443 : 80))
  const found = await lookup(url.hostname.replace(/^\[|\]$/g, ""), { all: true }).catch((error) => {
    // Behind a proxy, only the proxy may know the name.
    if (PROXY) return []
    throw error
  })
  const local = () =>
    Object.values(networkInterfaces()).flatMap((list) => list?.map(({ address }) => address) ?? [])
  for (const { address } of found) {
    const reason = refusal(address, port, job.settings.ownPorts, local)
    if (reason) throw new Error(`${address} is ${reason}, which is always refused.`)
  }
  const options = {
    headers,
    signal,
    redirect: "manual",
    decompress: false,
    keepalive: false,
  } as const
  // A second look-up could give another address. With TLS the certificate stands in the way of
  // that.
  if (PROXY || url.protocol === "https:") return fetch(url, options)
  let failure: unknown
  for (const { address, family } of found) {
    const pinned = new URL(url)
    pinned.hostname = family === 6 ? `[${address}]` : address
    try {
      return await fetch(pinned, { ...options, headers: { ...headers.toJSON(), host: url.host } })
    } catch (error) {
      if (
        !/ConnectionRefused|FailedToOpenSocket/.test(String((error as NodeJS.ErrnoException).code))
      )
        throw error
      failure = error
    }
  }
  throw failure
}

async function readBody(response: Response): Promise<Buffer> {
  const tooLarge = new Error("Response too large (exceeds 5MB limit). Download it with bash.")
  const chunks: Uint8Array[] = []
  let length = 0
  for await (const chunk of response.body ?? []) {
    length += chunk.length
    if (length > MAX_BYTES) throw tooLarge
    chunks.push(chunk)
  }
  const body = Buffer.concat(chunks)
  const decompress = DECOMPRESSORS[response.headers.get("content-encoding")?.toLowerCase() ?? ""]
  try {
    return decompress && length ? decompress(body, { maxOutputLength: MAX_BYTES }) : body
  } catch (error) {
    throw (error as NodeJS.ErrnoException).code === "ERR_BUFFER_TOO_LARGE" ? tooLarge : error
  }
}
