// The sign-in page in a real browser. Leaves a picture of it in target/sign-in.png.
import assert from "node:assert/strict"
import path from "node:path"
import { test } from "node:test"
import { launchBrowser } from "../support/browser.js"
import { eventually, repository } from "../support/place.js"
import { serve } from "../support/servers.js"
import { website } from "../support/web.js"
import { App, OAUTH, output } from "./support.js"

test("the sign-in page", async (t) => {
  const server = await serve(t, { transport: "http", env: OAUTH })
  const browser = await launchBrowser(t)
  const routes = {}
  const site = await website(t, routes)
  const open = async (client_name, options, redirect_uri = `${site.url}/back`) => {
    const app = await App.register(server, { client_name, redirect_uris: [redirect_uri] })
    const page = await browser.newPage({ viewport: { width: 900, height: 620 }, ...options })
    const complaints = []
    page.on(
      "console",
      (message) =>
        /Content.Security.Policy/.test(message.text()) && complaints.push(message.text()),
    )
    await page.goto(app.authorizeUrl({ redirect_uri }))
    return { app, page, complaints, redirect_uri }
  }

  for (const javaScriptEnabled of [true, false]) {
    await t.test(
      `moves on once its code is approved, with scripts ${javaScriptEnabled ? "on" : "off"}`,
      async () => {
        site.requests.length = 0
        const { app, page, complaints, redirect_uri } = await open("ChatGPT", { javaScriptEnabled })
        if (javaScriptEnabled)
          await page.screenshot({ path: path.join(repository, "target/sign-in.png") })
        await output(server.place, ["approve", await page.textContent("#code")])
        const back = await eventually("the browser", () =>
          site.requests.find(({ url }) => url.startsWith("/back")),
        )
        const code = new URL(back.url, site.url).searchParams.get("code")
        assert.equal((await app.redeem(code, { redirect_uri })).status, 200)
        assert.deepEqual([back.headers.referer, complaints], [undefined, []])
        await page.close()
      },
    )
  }

  await t.test("shows a client's words as text, within a phone's width", async () => {
    const name = `</dd><script>document.title="x"</script><img src=x>${"W".repeat(25)}`
    const uri = `${site.url}/"><b>${"x".repeat(300)}`
    const { page } = await open(name, { viewport: { width: 360, height: 700 } }, uri)
    assert.deepEqual(
      [await page.textContent("#client"), await page.textContent("#redirect")],
      [name, uri],
    )
    assert.equal(await page.locator("dd *").count(), 0)
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 360)
  })

  await t.test("cannot be framed", async () => {
    const { page } = await open("Framed")
    routes["/frame"] = ["text/html", `<iframe src="${page.url()}"></iframe>`]
    await page.goto(`${site.url}/frame`)
    assert.match(page.frames()[1].url(), /^chrome-error:/)
  })
})
