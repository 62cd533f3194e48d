// How soon an event reaches the console's page in Chromium, and how soon a long diff opens.
import { setTimeout as sleep } from "node:timers/promises"
import { launchBrowser } from "../../support/browser.js"
import { Place } from "../../support/place.js"
import { heading, number, paragraph, spread, table } from "../markdown.js"
import { scaled } from "../options.js"
import { Daemon } from "../ours.js"
import { Samples } from "../samples.js"
import { judge } from "../targets.js"

const ROUNDS = scaled(30, 4)
const DIFF_ROUNDS = scaled(5, 1)
const DIFF_LINES = 5000
/** Chromium's own stand-in for a mid-range phone. */
const PHONE_SLOWDOWN = 4
const TARGET_MS = 200

/** In the page: notes when the frame that first has this text in `main` has been drawn. */
function watchFor(text) {
  const main = document.querySelector("main")
  globalThis.drawn = new Promise((resolve) => {
    const observer = new MutationObserver(() => {
      if (!main.textContent.includes(text)) return
      observer.disconnect()
      requestAnimationFrame(() => setTimeout(() => resolve(Date.now())))
    })
    observer.observe(main, { childList: true })
  })
}

/** Milliseconds from the start of `cause` until `text` is on the screen. */
async function delay(page, text, cause) {
  await page.evaluate(watchFor, text)
  const began = Date.now()
  const [drawn] = await Promise.all([page.evaluate("drawn"), cause()])
  return drawn - began
}

async function measureEvents(page, open, daemon, tools, samples) {
  const time = async (event, cause) => {
    for (let round = 0; round < ROUNDS; round++) {
      // Spreads the events over the server's tick.
      await sleep(100 + ((round * 7) % 40))
      const text = `${event.replaceAll(" ", "-")}-${round}-`
      samples.add("event", event, await delay(page, text, () => cause(text)))
      const [request] = (await daemon.control("approvals")).requests
      if (request) await daemon.control("approve", { permission_id: request.id, reply: "reject" })
    }
  }
  // The call waits for its answer, since the console is open.
  await time("A request", (text) => {
    tools.attempt("opencode_unsandboxed", { command: `echo ${text}`, reason: "To be shown" })
  })
  await open("chat")
  await time("A job", (text) => tools.glob({ path: "." }, text))
  const started = await tools.call("opencode_process_start", { command: "cat" })
  const [process_id] = /proc_\w+/.exec(started.text)
  await open("processes")
  await time("Output of a process", (text) =>
    tools.attempt("opencode_process_io", { process_id, input: `${text}\n` }),
  )
}

async function measureDiff(page, open, tools, samples) {
  await tools.shell(`seq -f 'export const line%g = compute(input, options)' ${DIFF_LINES} > a.js`)
  const session = await page.context().newCDPSession(page)
  for (const rate of [1, PHONE_SLOWDOWN]) {
    await session.send("Emulation.setCPUThrottlingRate", { rate })
    for (let round = 0; round < DIFF_ROUNDS; round++) {
      await open("chat")
      const show = () => page.evaluate("location.hash = location.hash.replace('chat', 'changes')")
      samples.add("diff", rate, await delay(page, `line${DIFF_LINES} =`, show))
    }
  }
}

export async function run(scope) {
  const place = new Place(scope)
  const daemon = await Daemon.start(scope, place)
  const tools = await (await daemon.claim(place.root)).begin()
  await tools.shell("true")
  const browser = await launchBrowser(scope)
  const page = await browser.newPage({ viewport: { width: 375, height: 720 } })
  await page.goto((await daemon.control("console_links")).local)
  await page.click("#pair")
  const chat = await page.getAttribute("a.chat", "href")
  const open = async (name) => {
    await page.evaluate(`location.hash = "${name === "chat" ? chat : `#/${name}`}"`)
    await page.waitForSelector(name === "chat" ? ".job" : ".process")
  }
  const samples = new Samples()
  await measureEvents(page, open, daemon, tools, samples)
  await measureDiff(page, open, tools, samples)

  const events = ["A request", "A job", "Output of a process"]
  const diff = `Opening a diff of ${number(DIFF_LINES)} lines`
  heading("The console")
  paragraph(
    "Milliseconds until headless Chromium has drawn it at a phone's size, p50 / the slowest.",
    `An event is timed ${ROUNDS} times, from the moment that the call which causes it is sent.`,
  )
  table(
    ["Event", "Time"],
    [
      ...events.map((event) => [event, spread(samples, "event", event)]),
      [diff, spread(samples, "diff", 1)],
      [`The same, on a CPU ${PHONE_SLOWDOWN}x slower`, spread(samples, "diff", PHONE_SLOWDOWN)],
    ],
  )
  const slowest = Math.max(...events.map((event) => samples.p99("event", event)))
  judge("console", `${number(slowest)} ms at the slowest`, slowest <= TARGET_MS)
}
