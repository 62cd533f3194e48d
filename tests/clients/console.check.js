// The console in a real browser: a desktop on loopback, and a phone through the TLS proxy. Leaves
// pictures in target/console.
import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"
import { test } from "node:test"
import { links } from "../console/support.js"
import { launchBrowser } from "../support/browser.js"
import { eventually, Place, repository, UNTIL_GO } from "../support/place.js"
import { Daemon } from "../support/servers.js"
import { website } from "../support/web.js"
import { startNginx } from "./nginx.js"
import { App, freePort, OAUTH, output, visit } from "./support.js"

const DEVICES = {
  desktop: { viewport: { width: 1100, height: 720 } },
  phone: {
    viewport: { width: 375, height: 720 },
    isMobile: true,
    hasTouch: true,
    deviceScaleFactor: 2,
    userAgent: "Mozilla/5.0 (Linux; Android 16) Chrome/150.0 Mobile Safari/537.36",
  },
}
const CART = `export function total(items, discount = 0) {
  const sum = items.reduce((sum, item) => sum + item.price, 0)
  return sum - discount
}
`
const MARKUP = `<img src=x onerror="document.title='x'"></pre><b>`

for (const device of Object.keys(DEVICES)) test(`on a ${device}`, (t) => tour(t, device))

async function tour(t, device) {
  const isRemote = device === "phone"
  const proxy = `https://127.0.0.1:${await freePort()}`
  const env = {
    ...OAUTH,
    OPENCODE_MCP_PORT: String(await freePort()),
    OPENCODE_MCP_APPROVER: "operator",
    OPENCODE_NOTION_MCP_URL: isRemote ? proxy : undefined,
  }
  const place = new Place(t, { env })
  place.root = place.folder("home/code/shop")
  place.write("src/cart.js", CART)
  const daemon = await Daemon.start(t, { place })
  if (isRemote) await startNginx(place, proxy, daemon.mcp_url)
  const browser = await launchBrowser(t, ["--ignore-certificate-errors"])
  const context = await browser.newContext({ ...DEVICES[device], permissions: ["notifications"] })
  const page = await context.newPage()
  const complaints = []
  page.on("pageerror", (error) => complaints.push(error.message))
  page.on(
    "console",
    (line) =>
      /Content.Security|otification|worker/.test(line.text()) && complaints.push(line.text()),
  )
  // Asking Chromium for its notifications while it shows one can make it forget that one.
  const notified = []
  await page.exposeFunction("noteShown", (title) => notified.push(title))
  await page.addInitScript(() => {
    const { prototype } = ServiceWorkerRegistration
    const show = prototype.showNotification
    prototype.showNotification = function (title, options) {
      return show.call(this, title, options).then(() => globalThis.noteShown(title))
    }
  })
  const hosts = new Set()
  page.on("request", (request) => hosts.add(new URL(request.url()).origin))

  const newLink = async () => (await links(place))[isRemote ? "public" : "local"]
  const see = (text, within = page) =>
    within.getByText(text).filter({ visible: true }).first().waitFor()
  const press = (name, within = page) => within.getByRole("button", { name, exact: true }).click()
  const follow = (name, within = page) => within.getByRole("link", { name }).first().click()
  const picture = async (name) => {
    const widths = await page.evaluate("document.documentElement.scrollWidth")
    assert.equal(widths, DEVICES[device].viewport.width, `${name} is too wide`)
    await page.locator("[aria-disabled]").first().waitFor({ state: "detached" })
    for (const colorScheme of ["dark", "light"]) {
      await page.emulateMedia({ colorScheme })
      const file = path.join(repository, `target/console/${device}-${name}-${colorScheme}.png`)
      await page.screenshot({ path: file, animations: "disabled" })
    }
  }
  const link = await newLink()
  const home = link.split("#")[0]
  const request = page.locator(".request")
  let owner
  let turn
  let renewal
  t.after(() => clearInterval(renewal))

  await t.test("only a click on a fresh link pairs", async () => {
    await eventually("the server", () => page.goto(home).catch(() => false))
    await see("This browser is not paired")
    await picture("unpaired")
    const stranger = await browser.newPage()
    await stranger.goto(link)
    await see("Pair this browser?", stranger)
    await page.goto(link)
    await picture("pairing")
    await page.keyboard.press("Enter")
    await see("No project is shared")
    await picture("empty")
    assert.deepEqual([page.url(), await context.cookies()], [`${home}#/`, []])
    await press("Pair this browser", stranger)
    await see("has been used", stranger)
    await stranger.goto(await newLink())
    await press("Pair this browser", stranger)
    await see("Notify me", stranger)
    await stranger.context().grantPermissions(["notifications"])
    await press("Notify me", stranger)
    await stranger.getByText("Notify me").waitFor({ state: "hidden" })
    await follow("Access")
    await press("Revoke", page.locator("#browsers .row").nth(1))
    await see("has been revoked", stranger)
    await follow("Activity")
    await stranger.close()
  })

  await t.test("a chat and its jobs show as they happen", async () => {
    owner = await daemon.claim({ permissions: { bash: { "*": "allow", "echo *": "ask" } } })
    renewal = setInterval(() => daemon.control("events", owner).catch(() => {}), 5000)
    await see("No chat yet")
    turn = await daemon.begin(owner, "thread_5d0c81b7a2f4")
    await follow("Chat b7a2f4")
    await see("No job yet")
    const running = turn.call("bash", { command: `printf 'warming up\\n'; ${UNTIL_GO}` })
    await see("running", page.locator(".job"))
    await follow("warming up")
    await see("warming up", page.getByRole("log"))
    place.write("go", "")
    await turn.settled(await running)
    fs.rmSync(place.path("go"))
    await see("done")
    await follow("Activity")
  })

  await t.test("a change is a coloured diff, raises a notification, and is allowed", async () => {
    await turn.ok("read", { filePath: "src/cart.js" })
    const edit = {
      filePath: "src/cart.js",
      oldString: "item.price, 0)\n  return sum - discount",
      newString: "item.price * item.count, 0)\n  return Math.max(sum - discount, 0)",
    }
    // With the console open, the call waits for its answer.
    const editing = turn.ok("edit", edit)
    await see("Math.max", request.locator("ins"))
    await see("return sum - discount", request.locator("del"))
    assert.equal(await page.title(), "(1) notioncode")
    await eventually("a notification", () => notified.includes("Make this change?"))
    await picture("request")
    await press("Allow once")
    await editing
    assert.match(place.read("src/cart.js"), /Math.max/)
    const countOpen = async () =>
      (await (await navigator.serviceWorker.getRegistration("/console/")).getNotifications()).length
    await eventually("it to close", async () => (await page.evaluate(countOpen)) === 0)
  })

  await t.test("a reply's link opens its command, as text, and Enter means no", async () => {
    const command = `echo '\u202e' \\\n  ${JSON.stringify(MARKUP)} ${"long".repeat(40)}`
    const rejected = turn.fails("bash", { command }, /Use the logger/)
    const waiting = async () => (await daemon.must("approvals")).requests[0]
    const { job_id } = await eventually("the request", waiting)
    const job = await turn.call("opencode_job_result", { job_id, wait_seconds: 0 })
    await page.goto(/http\S+#\/request\/\w+/.exec(job.text)[0])
    await see("See all activity")
    assert.ok((await request.locator("pre").textContent()).includes(command.slice(7)))
    assert.match(await request.locator("pre").textContent(), /echo '\\u\{202e\}'/)
    assert.equal(await request.locator("pre *").count(), 0)
    await picture("command")
    await page.getByLabel("Reason").fill("Use the logger")
    // What is typed outlasts an update.
    const other = turn.sh("echo two")
    await see("2", page.locator("#count"))
    await page.keyboard.press("Enter")
    await rejected
    await see("no longer waiting")

    await follow("Activity")
    await press("Always")
    assert.equal(await other, "two\n")
    assert.match(await output(place, ["allow"]), /command 'echo/)
  })

  await t.test("a chat's changes are one diff, and can be undone", async () => {
    await turn.sh(`printf '%s\\n' ${JSON.stringify(MARKUP)} > '<i>notes.md'`)
    await turn.sh("mkdir test && printf 'import \"../src/cart.js\"\\n' > test/cart.js")
    await turn.call("bash", { command: "test -e missing" })
    await follow("Chat b7a2f4")
    await see("exit 1")
    await picture("jobs")
    await follow("Changes")
    await see("3 files changed")
    await see(MARKUP)
    await see("<i>notes.md")
    await picture("changes")

    await follow("Jobs")
    await follow("Undo", page.locator(".job", { hasText: "mkdir test" }))
    await see("Undo this job?")
    await see("test/cart.js", page.locator("#preview"))
    await picture("undo")
    assert.ok(place.exists("test/cart.js"))
    await press("Undo")
    await see("Your undos")
    assert.ok(!place.exists("test") && place.exists("<i>notes.md"))

    await follow("Activity")
    await follow("Chat b7a2f4")
    await see("undone")
    await follow(/^edit src\/cart.js/)
    await see("1 file changed")
    await picture("job")
    const edited = place.read("src/cart.js")
    place.write("src/cart.js", "the user's own\n")
    await follow("Undo back to here")
    await see("has changed since")
    place.write("src/cart.js", edited)
    await page.reload()
    await press("Undo")
    await see("Your undos")
    assert.deepEqual([place.read("src/cart.js"), place.exists("<i>notes.md")], [CART, false])
  })

  await t.test("a diff of 5,000 lines shows whole, and a terminal's undo shows too", async () => {
    await follow("Activity")
    await follow("Chat b7a2f4")
    await follow("Changes")
    await turn.sh("seq -f 'const line%g = true' 5000 > long.js")
    await page.getByText("const line5000 = true").scrollIntoViewIfNeeded()
    assert.equal(await page.locator("ins").count(), 5000)
    await picture("long")
    await output(place, ["undo"])
    await page.getByText("long.js").waitFor({ state: "detached" })
  })

  await t.test("a process shows its output, even what the model has read, and stops", async () => {
    await follow("Processes")
    await see("No process is running")
    const command = `printf '\\033[32mready\\033[0m in 212 ms\\n'; ${UNTIL_GO}; seq 90; sleep 600`
    const started = await turn.ok("opencode_process_start", { command })
    const { process_id } = started.result.metadata
    const read = () => turn.call("opencode_process_io", { process_id })
    await see("ready in 212 ms", page.getByRole("log"))
    assert.match((await read()).text, /212 ms/)
    place.write("go", "")
    await see(/ready in 212 ms\s+1\s[\s\S]*90/, page.getByRole("log"))
    await picture("processes")
    await press("Stop")
    await see("ended")
    assert.equal((await read()).running, false)
  })

  await t.test("a sign-in needs its code, and grants can be revoked", async () => {
    await follow("Activity")
    const app = await App.register({ place, url: daemon.mcp_url }, { client_name: "ChatGPT" })
    const resource = isRemote ? `${proxy}/mcp` : daemon.mcp_url
    const unwanted = await visit(app.authorizeUrl({ resource }))
    await press("Reject")
    await see("Nothing is waiting")
    assert.equal((await unwanted.next()).searchParams.get("error"), "access_denied")
    const signIn = await visit(app.authorizeUrl({ resource }))
    await see("Calls itself ChatGPT")
    assert.ok(!(await page.content()).includes(signIn.code))
    await page.getByLabel("type the code").fill("BBBB-BBBB")
    await press("Allow")
    await see("no such sign-in")
    await picture("sign-in")
    await page.getByLabel("type the code").fill(signIn.code.toLowerCase())
    await press("Read only")
    await see("ChatGPT may now read and search")
    const tokens = await app.redeem((await signIn.next()).searchParams.get("code"))
    assert.equal(tokens.scope, "tools:read")

    await follow("Access")
    await see("ChatGPT", page.locator("#clients"))
    await picture("access")
    await press("Revoke", page.locator("#clients"))
    await see("No client has signed in")
    assert.equal((await app.refresh(tokens)).status, 400)
    await press("Revoke", page.locator("#grants"))
    await see("Nothing is granted")
    assert.match(await output(place, ["allow"]), /Nothing is granted/)
  })

  await t.test("tabs in the background share one poll", async () => {
    const tabs = []
    while (tabs.length < 3) {
      const tab = await context.newPage()
      // Headless Chromium hides no tab by itself.
      await tab.addInitScript(() => Object.defineProperty(document, "hidden", { value: true }))
      await tab.goto(home)
      tabs.push(tab)
    }
    await see("Nothing is waiting", tabs[0])
    await eventually("two to queue", async () => {
      const { held, pending } = await page.evaluate(() => navigator.locks.query())
      return held.length === 1 && pending.length === 2
    })
    for (const tab of tabs) {
      await see("Nothing is waiting", tab)
      await tab.close()
    }
  })

  await t.test("another page on this host can neither frame it nor call it", async () => {
    const site = await website(t, { "/": ["text/html", `<iframe src="${home}"></iframe>`] })
    const other = await context.newPage()
    await other.goto(site.url)
    assert.match(other.frames()[1].url(), /^chrome-error:/)
    assert.equal(await other.evaluate("localStorage.length"), 0)
    const call = (url) =>
      fetch(url, { method: "POST", credentials: "include" }).then(Boolean, String)
    assert.match(await other.evaluate(call, `${home}/view`), /Failed to fetch/)
    assert.equal(site.requests[0].headers.cookie, undefined)
    await other.close()
  })

  await t.test("it says when it is disconnected, comes back, and can be shut out", async () => {
    await page.locator(".empty").first().waitFor()
    await output(place, ["stop", "--force"])
    await see("Disconnected")
    assert.equal(await page.locator(".empty:visible").count(), 0)
    await picture("offline")
    await Daemon.start(t, { place })
    await see("Live")
    await see(isRemote ? "Chrome on Android" : "Chrome on Linux")
    await press("Revoke", page.locator("#browsers"))
    await see("has been revoked")
    assert.equal(await page.locator("main *").count(), 0)
    assert.deepEqual([complaints, [...hosts]], [[], [new URL(home).origin]])
  })
}
