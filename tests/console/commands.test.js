// `notioncode console` and `notioncode stop --process`.
import assert from "node:assert/strict"
import { test } from "node:test"
import { output } from "../clients/support.js"
import { ALLOW_ALL, Place } from "../support/place.js"
import { Daemon, serve } from "../support/servers.js"

test("console prints a link for each address, and a QR code for the public one", async (t) => {
  const place = new Place(t, { env: { OPENCODE_NOTION_MCP_URL: "https://code.example" } })
  assert.match((await place.run(["console"])).stderr, /no server with a console.*share/)
  const daemon = await Daemon.start(t, { place })
  const printed = await output(place, ["console"])
  const links = printed.match(/http\S+/g).map((link) => link.split("#pair="))
  assert.deepEqual(
    links.map(([page, code]) => [page, code.length]),
    [
      [new URL("/console", daemon.mcp_url).href, 22],
      ["https://code.example/console", 22],
    ],
  )
  assert.notEqual(links[0][1], links[1][1])
  assert.ok(printed.match(/^ {2}[█▀▄ ]{33,}$/gm).length >= 17, printed)
})

test("stop --process ends one process, and the model is told who did", async (t) => {
  const server = await serve(t, { env: ALLOW_ALL })
  const start = async () =>
    (await server.ok("opencode_process_start", { command: "sleep 600" })).result.metadata.process_id
  const [first, second] = [await start(), await start()]
  assert.match(await output(server.place, ["stop", "--process", first]), /has stopped/)
  const read = (process_id) => server.call("opencode_process_io", { process_id, wait_seconds: 0 })
  assert.match((await read(first)).text, /The user stopped this process/)
  assert.equal((await read(second)).running, true)
  assert.match((await server.place.run(["stop", "--process", "proc_0"])).stderr, /no such process/)
})
