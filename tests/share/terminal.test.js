// What the terminals of `share`, `attach` and `stop` say.
import assert from "node:assert/strict"
import { test } from "node:test"
import { output } from "../clients/support.js"
import { Internet, openChat, printed, share, sharingPlace, stranger } from "./support.js"

test("they name the tunnel, what was answered elsewhere, and the way back", async (t) => {
  const place = sharingPlace(t)
  await Internet.start(place, ["cloudflared"])
  const terminal = await share(place, [])
  assert.match(terminal.output.stdout, /except in caches/)
  const chat = await openChat(await stranger(place))
  const job = await chat.call("opencode_unsandboxed", { command: "true", reason: "To try" })
  await printed(terminal, /Allow it with/)
  await output(place, ["approve", job.permission.id, "--reject"])
  await printed(terminal, new RegExp(`${job.permission.id} is no longer waiting`))

  const attached = place.start(["attach"])
  assert.equal((await printed(attached, /Attached .* to (\S+)\n/))[1], terminal.url)
  const { stderr } = await place.run(["stop"])
  assert.ok(stderr.includes(`still serves ${place.path(".")};`), stderr)
  await output(place, ["stop", "--force"])
  await printed(terminal, /run `notioncode share` again/)
})
