// Has `fetch` use the proxy in a Node that is too old for NODE_USE_ENV_PROXY.
const DISPATCHER = Symbol.for("undici.globalDispatcher.1")
const LOOPBACK = /^(localhost|127\.[\d.]+|0\.0\.0\.0|\[?::1\]?)$/

function tunnel({ hostname, port, protocol }, done) {
  const host = hostname.replace(/^\[|\]$/g, "")
  const isSecure = protocol === "https:"
  const target = { host, port: Number(port || (isSecure ? 443 : 80)) }
  const ready = (socket, event) => {
    socket.once("error", done).once(event, () => done(null, socket.off("error", done)))
  }
  const secure = (socket) => {
    const servername = require("node:net").isIP(host) ? undefined : host
    ready(require("node:tls").connect({ ...target, socket, servername }), "secureConnect")
  }
  const proxy = process.env.HTTPS_PROXY
  if (!proxy || LOOPBACK.test(hostname)) {
    return isSecure ? secure() : ready(require("node:net").connect(target), "connect")
  }
  const path = `${host.includes(":") ? `[${host}]` : host}:${target.port}`
  const request = require("node:http").request(proxy, { method: "CONNECT", path, agent: false })
  request.once("error", done).once("connect", ({ statusCode, headers }, socket) => {
    if (statusCode === 200) return isSecure ? secure(socket) : done(null, socket)
    socket.destroy()
    done(new Error(headers["x-notioncode-refusal"] ?? `The proxy answered ${statusCode}.`))
  })
  request.end()
}

const [major, minor] = process.versions.node.split(".").map(Number)
const isOld = major < 22 || major === 23 || (major === 22 && minor < 21)
if (isOld && globalThis.fetch) {
  const { fetch } = globalThis
  let isSetUp = false
  globalThis.fetch = (...request) => {
    if (!isSetUp) {
      isSetUp = true
      // Node makes its dispatcher when one of fetch's classes is first used.
      new Headers()
      const Agent = globalThis[DISPATCHER]?.constructor
      if (Agent?.name === "Agent") globalThis[DISPATCHER] = new Agent({ connect: tunnel })
    }
    return fetch(...request)
  }
}
