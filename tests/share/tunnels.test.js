// `share` with stand-ins for the three tunnel programs.
import assert from "node:assert/strict"
import { test } from "node:test"
import { stripVTControlCharacters } from "node:util"
import { freePort, onTerminal, output, relay } from "../clients/support.js"
import { eventually, gone, isAlive } from "../support/place.js"
import { Daemon, serve } from "../support/servers.js"
import { Internet, LOCAL, openChat, printed, share, sharingPlace, signIn } from "./support.js"

async function start(t, programs, options) {
  const place = sharingPlace(t, options)
  return { place, internet: await Internet.start(place, programs) }
}

test("a client with only the URL signs in, opens the project and works", async (t) => {
  const files = { "AGENTS.md": "Use tabs.\n", "a.txt": "old\n", ".env": "KEY=hidden-value\n" }
  const { place, internet } = await start(t, ["cloudflared"], { files })
  const terminal = onTerminal(place, ["share"], { NO_COLOR: "1", CLOUD_KEY: "not for a tunnel" })
  await printed(terminal, /Press Ctrl-C/)
  const screen = stripVTControlCharacters(terminal.output.stdout)
  const [{ host, pid, env }] = internet.runs("cloudflared")
  assert.equal(env.CLOUD_KEY, undefined)
  const url = /http\S+\/mcp/.exec(screen)[0]
  assert.equal(url, `https://${host}/mcp`)
  assert.match(screen, /reaches this daemon, through cloudflared\.\s+It will not last/)
  assert.match(screen, /ChatGPT: At chatgpt.com\/plugins.*\s+.*\s+Claude: .*\s+Notion: /)
  assert.ok(screen.includes(`https://${host}/console#`), screen)
  assert.match(screen, /[▀▄█]{7}/)
  assert.ok(screen.split("\n").length <= 50, screen)

  const client = await signIn(place, internet, url, async (code) => {
    await printed(terminal, /type the code/)
    terminal.stdin.write(`${code}\n`)
    await printed(terminal, /Allowed\./)
  })
  const chat = await openChat(client)
  assert.match(chat.opened.text, /Use tabs\./)
  await chat.ok("edit", { filePath: "a.txt", oldString: "old", newString: "new" })
  assert.equal(await chat.sh("cat a.txt"), "new\n")

  // What needs a person waits for the terminal.
  const reading = chat.ok("read", { filePath: ".env" })
  await printed(terminal, /Allow once\?/)
  terminal.stdin.write("y\n")
  assert.match((await reading).text, /hidden-value/)

  terminal.stdin.write("\x03")
  await printed(terminal, /is no longer shared/)
  await gone(pid)
  const daemon = Daemon.find(place)
  const { public_url, oauth, shares } = await daemon.must("status")
  assert.deepEqual({ public_url, oauth, shares }, { public_url: null, oauth: false, shares: [] })
  assert.equal((await fetch(new URL("/register", daemon.mcp_url), { method: "POST" })).status, 404)
})

test("an address that lasts is preferred, and one tunnel serves every project", async (t) => {
  const { place, internet } = await start(t, ["cloudflared", "ngrok", "tailscale"])
  const first = await share(place, [])
  assert.equal(first.url, "https://desk.tail1234.ts.net/mcp")
  assert.doesNotMatch(first.output.stdout, /will not last/)
  const other = place.folder("other")
  const refused = await place.run(["share", other, "--tunnel", "ngrok"])
  assert.match(refused.stderr, /one tunnel, and tailscale is carrying it/)
  const second = await share(place, [other])
  assert.equal(second.url, first.url)
  assert.match(await output(place, ["status"]), /public: https:\/\/desk[\s\S]*Tunnel: tailscale/)
  assert.match(await output(place, ["connect", "chatgpt"]), /https:\/\/desk\.tail1234/)

  first.kill()
  await first.ended
  const runs = internet.runs("tailscale")
  assert.deepEqual(
    runs.map(({ pid }) => isAlive(pid)),
    [true],
  )
  second.kill("SIGKILL")
  await gone(runs[0].pid)

  const named = await share(place, ["--tunnel", "NGROK"])
  assert.equal(named.url, "https://calm-otter.ngrok-free.dev/mcp")
  assert.doesNotMatch(named.output.stdout, /will not last/)
})

test("a tunnel that dies is started again, and its new address is shown", async (t) => {
  const { place, internet } = await start(t, ["cloudflared"])
  const terminal = await share(place, [])
  internet.setFailing("cloudflared")
  process.kill(internet.runs("cloudflared")[0].pid, "SIGKILL")
  await printed(terminal, /The tunnel is down.*\ncloudflared: it ended/)
  internet.setFailing("cloudflared", false)
  const [, url] = await printed(terminal, /address has changed[\s\S]*?(https\S+\/mcp)/)
  assert.equal(url, `https://${internet.runs("cloudflared")[1].host}/mcp`)
  const challenge = (await internet.fetch(url)).headers.get("www-authenticate")
  assert.ok(challenge.includes(new URL(url).origin), challenge)
})

test("each failure is explained, loopback is served, and the tunnel is tried again", async (t) => {
  const programs = ["cloudflared", "ngrok", "tailscale"]
  const { place, internet } = await start(t, programs)
  for (const name of programs) internet.setFailing(name)
  const terminal = await share(place, [])
  const screen = terminal.output.stdout
  assert.match(screen, /tailscale: .*https:\/\/login\.tailscale\.com\/f\/funnel\?node=n1234CNTRL/)
  assert.match(screen, /ngrok: it ended.*authtoken you specified is invalid.*ERR_NGROK_107/)
  assert.doesNotMatch(screen, /hunter2/)
  assert.match(screen, /cloudflared: it ended.*no such host/)
  assert.equal(terminal.url, Daemon.find(place).mcp_url)
  await gone(internet.runs("tailscale")[0].pid)

  internet.setFailing("ngrok", false)
  await printed(terminal, /The tunnel is up[\s\S]*calm-otter\.ngrok-free\.dev\/mcp/)
})

test("an address that reaches another server is not given out", async (t) => {
  const { place, internet } = await start(t, ["ngrok"])
  internet.misroute = (await serve(t, { transport: "http" })).url
  const terminal = await share(place, [])
  assert.match(terminal.output.stdout, /reaches another notioncode/)
  assert.match(terminal.output.stdout, /at\n\n {2}http:\/\/127\.0\.0\.1/)
})

test("with no program it says how to get one, and takes none from the project", async (t) => {
  const { place } = await start(t, [])
  place.write("bin/cloudflared", `#!/bin/sh\ntouch '${place.path("ran")}'\n`, { mode: 0o755 })
  place.env.PATH = `${place.path("bin")}:bin:${place.env.PATH}`
  const named = await place.run(["share", "--tunnel", "cloudflared"])
  assert.deepEqual([named.code, /cloudflared is not on your PATH/.test(named.stderr)], [1, true])
  const terminal = await share(place, [])
  assert.match(terminal.output.stdout, /Only this machine.*Install cloudflared.*tailscale.*ngrok/)
  assert.equal(terminal.url, Daemon.find(place).mcp_url)
  assert.equal(place.exists("ran"), false)
})

test("the public URL of a running service is used and proven, with no tunnel", async (t) => {
  const { place, internet } = await start(t, ["cloudflared"])
  const port = await freePort()
  const origin = await relay(t, () => `http://127.0.0.1:${port}`)
  const args = ["--idle-exit", "never", "--port", `${port}`, "--public-url", origin]
  await Daemon.start(t, { place, args })
  const terminal = await share(place, [], { env: { OPENCODE_MCP_PORT: undefined } })
  assert.equal(terminal.url, `${origin}/mcp`)
  assert.match(terminal.output.stdout, /The address reaches this daemon\./)
  assert.deepEqual(internet.runs("cloudflared"), [])
})

test("a kept project's tunnel dies with the daemon, and is back with the service", async (t) => {
  const { place, internet } = await start(t, ["tailscale"], { files: { "a.txt": "kept\n" } })
  const screen = await output(place, ["share", "--keep"], { env: { CLOUD_KEY: "not for disks" } })
  assert.match(screen, /until `notioncode unshare`.\n.*notioncode service install/)
  const url = /http\S+\/mcp/.exec(screen)[0]
  const approve = (code) => output(place, ["approve", code])
  const chat = await openChat(await signIn(place, internet, url, approve))
  const { pid } = Daemon.find(place)
  process.kill(pid, "SIGKILL")
  await gone(pid, internet.runs("tailscale")[0].pid)
  const search = await place.run(["-rl", "not for disks", place.state], { program: "grep" })
  assert.equal(search.stdout, "")

  // As the unit starts it, with the system's PATH.
  const service = await Daemon.start(t, { place, env: { PATH: "/usr/bin:/bin" } })
  await eventually("the tunnel", async () => (await service.must("status")).tunnel.state === "open")
  assert.equal(await chat.sh("cat a.txt; node -p 1"), "kept\n1\n")
  service.child.kill()
  await service.child.ended
  assert.equal(isAlive(internet.runs("tailscale")[1].pid), false)
})

test("the operation `tunnel` gives a URL that outlasts a share", async (t) => {
  const { place } = await start(t, ["ngrok"])
  const daemon = await Daemon.start(t, { place })
  const refusal = await daemon.control("tunnel", { env: { PATH: "/nonexistent" } })
  assert.match(refusal.error, /Install cloudflared/)
  const { public_url } = await daemon.must("tunnel", { env: { PATH: place.env.PATH } })
  assert.equal(public_url, "https://calm-otter.ngrok-free.dev/mcp")
  const terminal = await share(place, LOCAL)
  assert.equal(terminal.url, public_url)
  terminal.kill()
  await terminal.ended
  assert.equal((await daemon.must("status")).public_url, public_url)
})
