// The real OpenCode, pinned unless NOTIONCODE_TEST_HOST names another, with the plugin installed and no way to the network.
import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import { once } from "node:events"
import fs from "node:fs"
import http from "node:http"
import path from "node:path"
import { freePort } from "../clients/support.js"
import { eventually, packages, repository } from "../support/place.js"

const DISABLED =
  "MODELS_FETCH AUTOUPDATE LSP_DOWNLOAD SHARE DEFAULT_PLUGINS CLAUDE_CODE EXTERNAL_SKILLS".split(
    " ",
  )

/** Unpacked once, and moved into place whole, since test files run side by side. */
export function opencode() {
  if (process.env.NOTIONCODE_TEST_HOST) return process.env.NOTIONCODE_TEST_HOST
  const version = /^version = "(.*)"/m.exec(
    fs.readFileSync(path.join(repository, "runtime-lock.toml"), "utf8"),
  )[1]
  const program = path.join(repository, `target/test-opencode-${version}`)
  if (!fs.existsSync(program)) {
    const tarball = fs
      .readdirSync(packages)
      .find((name) => name.startsWith("opencode-") && name.includes(version))
    const staging = fs.mkdtempSync(`${program}-`)
    execFileSync("tar", [
      "-xzf",
      path.join(packages, tarball),
      "-C",
      staging,
      "package/bin/opencode",
    ])
    fs.renameSync(path.join(staging, "package/bin/opencode"), program)
    fs.rmSync(staging, { recursive: true })
  }
  return program
}

/** Writes OpenCode's configuration, installs the plugin, and gives the host's environment. */
export async function prepareHost({ place, run }, config = {}) {
  const folder = path.join(place.home, ".config/opencode")
  // With these two the host does not ask npm for its plugin package.
  place.folder(path.join(folder, "node_modules"))
  place.write(
    `${folder}/package-lock.json`,
    '{"packages":{"":{"dependencies":{"@opencode-ai/plugin":"*"}}}}',
  )
  place.write(`${folder}/opencode.json`, JSON.stringify(config))
  await run(["plugin", "install"])

  // Whatever would leave the machine comes here. So would the control token, if the plugin used a
  // proxy.
  const proxied = []
  const refuse = (request) => {
    proxied.push(request.url)
    request.socket.destroy()
  }
  const proxy = http.createServer(refuse).on("connect", refuse)
  await once(proxy.listen(0, "127.0.0.1"), "listening")
  place.defer(() => proxy.close())
  const url = `http://127.0.0.1:${proxy.address().port}`
  const switches = Object.fromEntries(DISABLED.map((name) => [`OPENCODE_DISABLE_${name}`, "1"]))
  return { env: { ...switches, HTTP_PROXY: url, HTTPS_PROXY: url }, proxied }
}

/** `opencode serve`. It reaches the `direct` URLs without the proxy. */
export class Host {
  static async start(place, env, ...direct) {
    const port = await freePort()
    // The host reaches its own server through the proxy, unless it is told not to.
    const NO_PROXY = [`127.0.0.1:${port}`, ...direct.map((url) => new URL(url).host)].join()
    const options = { program: opencode(), env: { ...env, NO_PROXY } }
    const child = place.start(["serve", "--port", port], options)
    const host = Object.assign(new Host(), { place, child })
    place.defer(() => host.kill())
    host.url = await eventually(
      "OpenCode's URL",
      () => /http:\/\/127\S+/.exec(child.output.stdout)?.[0],
      120,
    )
    return host
  }

  kill() {
    this.child.kill("SIGKILL")
    return this.child.ended
  }

  async call(route, body, directory = this.place.root) {
    const headers = { "content-type": "application/json", "x-opencode-directory": directory }
    const post = body && { method: "POST", body: JSON.stringify(body) }
    const response = await fetch(this.url + route, { headers, ...post })
    const text = await response.text()
    assert.ok(response.ok, `${route}: ${text}`)
    return text && JSON.parse(text)
  }

  /** The host answers first and closes the project afterwards, so this waits for its word. */
  async dispose(directory) {
    const events = (await fetch(`${this.url}/global/event`)).body.pipeThrough(
      new TextDecoderStream(),
    )
    let seen = ""
    for await (const chunk of events) {
      const isFirst = !seen
      seen += chunk
      if (seen.includes("server.instance.disposed")) return
      // If the word has not come by the next heartbeat, it may have been missed.
      if (isFirst || chunk.includes("server.heartbeat"))
        await this.call("/instance/dispose", {}, directory)
    }
  }

  async session(directory) {
    return new Session(this, (await this.call("/session", {}, directory)).id, directory)
  }
}

export class Session {
  constructor(host, id, directory) {
    Object.assign(this, { host, id, directory })
  }

  call(route, body) {
    return this.host.call(`/session/${this.id}${route}`, body, this.directory)
  }

  /** Sends a message, and gives the reply once the session is idle. */
  async say(text, { files = [], ...fields } = {}) {
    await this.call("/message", { parts: [{ type: "text", text }, ...files], ...fields })
    return this.last()
  }

  /** The latest message as the host has stored it: `{info, parts, shown, text, cards}`. */
  async last() {
    const { info, parts = [] } = (await this.call("/message")).at(-1) ?? {}
    const visible = parts.filter(({ type }) => type === "text" || type === "tool")
    const shown = visible.map(({ tool, text }) => (tool ? `[${tool}]` : text))
    return { info, parts, shown, text: shown.join("\n"), cards: visible.filter(({ tool }) => tool) }
  }

  /** Waits for the stock permission prompt. */
  async prompt() {
    const find = async () => (await this.prompts())[0]
    const request = await eventually("a permission prompt", find)
    const answer = (reply, message) =>
      this.host.call(`/permission/${request.id}/reply`, { reply, message }, this.directory)
    return { ...request, answer }
  }

  async prompts() {
    const all = await this.host.call("/permission", undefined, this.directory)
    return all.filter(({ sessionID }) => sessionID === this.id)
  }
}
