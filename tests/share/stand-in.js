// Stands in for `cloudflared`, `tailscale` and `ngrok`: it takes their arguments, and prints what
// their documentation and their users' reports show. The edge in support.js carries the requests.
import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"

const [folder, name, ...args] = process.argv.slice(2)
const file = (suffix) => path.join(folder, `${name}.${suffix}`)
const target = args.find((argument) => argument.startsWith("http://"))
const fails = fs.existsSync(file("fails"))
const run = { pid: process.pid, target, env: process.env }

function serve(host) {
  fs.appendFileSync(file("runs"), `${JSON.stringify({ ...run, host })}\n`)
  setInterval(() => {}, 60_000)
  return `https://${host}`
}

const programs = {
  cloudflared() {
    assert.deepEqual([args[0], args.at(-2)], ["tunnel", "--url"])
    const log = (text) => console.error(`2025-04-18T14:06:46Z ${text}`)
    log("ERR Configuration file /dev/null was empty")
    log("INF Thank you for trying Cloudflare Tunnel. (https://www.cloudflare.com/website-terms/)")
    log("INF Requesting new quick Tunnel on trycloudflare.com...")
    if (fails) {
      const request = 'Post "https://api.trycloudflare.com/tunnel"'
      console.error(`failed to request quick Tunnel: ${request}: dial tcp: no such host`)
      process.exit(1)
    }
    log(`INF +${"-".repeat(92)}+`)
    log("INF |  Your quick Tunnel has been created! Visit it at (it may take some time to be…  |")
    log(`INF |  ${serve(`four-dashed-words-${process.pid}.trycloudflare.com`).padEnd(90)}|`)
    log(`INF +${"-".repeat(92)}+`)
    log("INF Registered tunnel connection connIndex=0 event=0 location=ams01 protocol=quic")
  },

  tailscale() {
    assert.deepEqual(args, ["funnel", target])
    if (fails) {
      serve("never.invalid")
      console.log("Funnel is not enabled on your tailnet.\nTo enable, visit:\n")
      console.log("         https://login.tailscale.com/f/funnel?node=n1234CNTRL\n")
      return
    }
    console.log(`Available on the internet:\n\n${serve("desk.tail1234.ts.net")}/`)
    console.log(`|-- proxy ${target}\n\nPress Ctrl+C to exit.`)
  },

  ngrok() {
    assert.deepEqual(args.slice(0, 4), ["http", target, "--log=stdout", "--log-format=json"])
    const log = (entry) => console.log(JSON.stringify({ t: "2025-04-18T14:06:46Z", ...entry }))
    log({ lvl: "info", msg: "open config file", err: null })
    if (fails) {
      const err =
        "The authtoken you specified is invalid.\nYour authtoken: hunter2\r\nERR_NGROK_107"
      log({ lvl: "eror", msg: "session closing", obj: "tunnels.session", err })
      for (const line of err.split("\n")) console.error(`ERROR:  ${line}`)
      process.exit(1)
    }
    const url = serve("calm-otter.ngrok-free.dev")
    log({ lvl: "info", msg: "started tunnel", obj: "tunnels", addr: target, url })
  },
}

programs[name]()
