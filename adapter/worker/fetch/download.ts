/** Fetches for `webfetch`: every hop is judged, and neither size nor time can run away. */
import { lookup } from "node:dns/promises"
import { networkInterfaces } from "node:os"
import { describe, type Job } from "../job.ts"
import { Policy } from "../policy.ts"
import { isAddress, refusal } from "./addresses.ts"

/** Upstream's limit, which it checks only after buffering the whole body. */
const MAX_BYTES = 5 * 2 ** 20
const MAX_REDIRECTS = 10
const REDIRECTS = new Set([301, 302, 303, 307, 308])
const PROXY = ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"].some(
  (name) => process.env[name],
)
const DECOMPRESSORS: Record<string, "unzipSync" | "brotliDecompressSync" | undefined> = {
  gzip: "unzipSync",
  "x-gzip": "unzipSync",
  deflate: "unzipSync",
  br: "brotliDecompressSync",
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
    const isProxied = await reach(url, job)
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
        isProxied,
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
  const approved =
    from.origin === to.origin && job.policy.asks("webfetch", { patterns: [from.href] })
  if (asks && !approved) {
    await job.judge({
      permission: "webfetch",
      patterns: [to.href],
      metadata: { url: to.href, redirected_from: from.href },
    })
  }
  return to
}

/** Returns once the host may be reached, with whether the daemon's proxy will look it up. */
async function reach(url: URL, job: Job): Promise<boolean> {
  try {
    if (!job.settings.network)
      throw new Error("the operator has turned the network off (OPENCODE_MCP_NETWORK).")
    const host = hostOf(url)
    if (isAddress(host)) requireFetchable(host, url, job)
    if (host === "localhost") requireFetchable("127.0.0.1", url, job)
    return await job.request("reach", { url: url.href, ruled: isRuled(url, job) })
  } catch (error) {
    throw new Error(`Could not fetch ${url}: ${describe(error)}`)
  }
}

/**
 * Only a rule that names `webfetch` stands for a person. The first rules are the claim's, where a
 * blanket one may be an older plugin's.
 */
function isRuled(url: URL, { settings, policy }: Job): boolean {
  const [{ webfetch: claimed = {} } = {}, ...operators] = settings.rules
  const patterns = typeof claimed === "string" ? [] : Object.entries(claimed)
  const narrow = Object.fromEntries(patterns.filter(([pattern]) => pattern !== "*"))
  const named = [settings.startersRules, ...operators].map(({ webfetch = {} }) => ({ webfetch }))
  const explicit = new Policy([{ webfetch: narrow }, ...named])
  const allows = (rules: Policy) => rules.action("webfetch", url.href) === "allow"
  return allows(policy) && (allows(explicit) || (policy.host?.allowsFetchByName(url.href) ?? false))
}

function hostOf(url: URL): string {
  return url.hostname.replace(/^\[|\]$/g, "")
}

function requireFetchable(address: string, url: URL, job: Job): void {
  const port = Number(url.port || (url.protocol === "https:" ? 443 : 80))
  const local = () =>
    Object.values(networkInterfaces()).flatMap((list) => list?.map(({ address }) => address) ?? [])
  const reason = refusal(address, port, job.settings.ownPorts, local)
  if (reason) throw new Error(`${address} is ${reason}, which is always refused.`)
}

async function send(
  url: URL,
  headers: Headers,
  signal: AbortSignal,
  job: Job,
  isProxied: boolean,
): Promise<Response> {
  const options = {
    headers,
    signal,
    redirect: "manual",
    decompress: false,
    keepalive: false,
  } as const
  if (isProxied) {
    const response = await fetch(url, options)
    const words = response.ok ? null : response.headers.get("x-notioncode-refusal")
    if (words) throw new Error(words)
    return response
  }
  const found = await lookup(hostOf(url), { all: true }).catch((error) => {
    // Behind a proxy, only the proxy may know the name.
    if (PROXY) return []
    throw error
  })
  for (const { address } of found) requireFetchable(address, url, job)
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
  if (!decompress || !length) return body
  const zlib = process.getBuiltinModule("node:zlib")
  try {
    return zlib[decompress](body, { maxOutputLength: MAX_BYTES })
  } catch (error) {
    throw (error as NodeJS.ErrnoException).code === "ERR_BUFFER_TOO_LARGE" ? tooLarge : error
  }
}
