// What the proxy costs a download, against the same download outside notioncode.
import { execFile } from "node:child_process"
import { once } from "node:events"
import http from "node:http"
import { setTimeout as sleep } from "node:timers/promises"
import { promisify } from "node:util"
import { Place } from "../../support/place.js"
import { KIB } from "../inputs.js"
import { expectIn } from "../jobs.js"
import { heading, paragraph, spread, table, times } from "../markdown.js"
import { scaled } from "../options.js"
import { stdio } from "../ours.js"
import { interleaved, Samples, timed } from "../samples.js"
import { within } from "../scope.js"
import { judge } from "../targets.js"

const ROUNDS = scaled(4, 1)
const CHUNK = Buffer.alloc(KIB * KIB)
const CHUNKS = scaled(100, 10)
/** The milliseconds that each link takes for a chunk. */
const LINKS = { "1 Gbit/s": (CHUNK.length * 8) / 1e6, Loopback: 0 }

async function send(request, response) {
  const pace = Number(request.url.slice(1))
  const began = performance.now()
  response.writeHead(200, { "content-length": CHUNKS * CHUNK.length })
  for (let count = 1; count <= CHUNKS; count++) {
    if (!response.write(CHUNK)) await once(response, "drain")
    const ahead = began + count * pace - performance.now()
    if (ahead > 0) await sleep(ahead)
  }
  response.end()
}

async function measure(scope, samples) {
  const site = http.createServer(send)
  await once(site.listen(0, "127.0.0.1"), "listening")
  scope.after(() => site.close())
  const host = `127.0.0.1:${site.address().port}`
  const place = new Place(scope, { env: { OPENCODE_MCP_ALLOW_HOSTS: host } })
  const verbs = await (await stdio.start(scope, place, place.root)).open()
  const sides = Object.entries({
    outside: async (line) => ({ text: (await promisify(execFile)("bash", ["-c", line])).stdout }),
    inside: (line) => verbs.shell(line),
  })
  for (const [link, pace] of Object.entries(LINKS)) {
    // Without `--noproxy`, an address on loopback would not go through the proxy.
    const line = `curl -sS --noproxy '' -o /dev/null -w '%{size_download}' ${host}/${pace}`
    for (const [side, execute] of interleaved(sides, ROUNDS)) {
      const isWhole = (reply) => expectIn(reply, String(CHUNKS * CHUNK.length))
      samples.add(link, side, (await timed(() => execute(line), isWhole)).ms)
    }
  }
}

export async function run() {
  const samples = new Samples()
  await within((scope) => measure(scope, samples))
  const ratio = (link) => samples.p50(link, "inside") / samples.p50(link, "outside")
  heading("A download")
  paragraph(
    `Milliseconds for \`curl\` to fetch ${CHUNKS} MiB, p50 / the slowest of ${ROUNDS} runs, interleaved.`,
    "Inside, it goes through the proxy. The target is judged where the server sends 1 Gbit/s.",
  )
  table(
    ["Link", "Outside", "Inside", "Ratio"],
    Object.keys(LINKS).map((link) => [
      link,
      spread(samples, link, "outside"),
      spread(samples, link, "inside"),
      times(ratio(link)),
    ]),
  )
  judge("download", `${times(ratio("1 Gbit/s"))} the time`, ratio("1 Gbit/s") <= 1.1)
}
