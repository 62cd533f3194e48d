// Does what docs/guide.md says, block by block, and checks the output that it shows.
import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"
import { test } from "node:test"
import { output } from "../clients/support.js"
import { Internet, openChat, printed, sharingPlace, signIn } from "../share/support.js"
import { binary, eventually } from "../support/place.js"
import { Caller } from "../support/servers.js"
import { blocksOf, Examples } from "./blocks.js"

/** What ends a block of the terminal: a prompt, and what the reader types there. */
const TYPED = /(?<=(?:browser shows|leave it waiting): ).+\n/

/** Someone who follows the guide, with a chat client and two terminals. */
class Reader {
  examples = new Examples()
  /** How much of the output of `share` the guide has shown. */
  #seen = 0
  #terminal
  #signingIn
  #chat
  /** The reply to the AI's last call. */
  #reply

  constructor(place, internet) {
    Object.assign(this, { place, internet })
    this.examples.set("/home/you", place.home)
  }

  follow({ kind, text }) {
    const steps = {
      sh: () => output(this.place, ["-ec", text], { program: "bash" }),
      console: () => this.#runCommands(text),
      "console share": () => this.#share(text),
      "text share": () => this.#watchTerminal(text),
      "text url": () => this.#connect(text.trim()),
      "text chat": () => this.#converse(text),
    }
    assert.ok(steps[kind], `nothing runs a block of the kind "${kind}"`)
    return steps[kind]()
  }

  get #project() {
    return path.join(this.place.home, "code/shop")
  }

  async #runCommands(text) {
    for (const step of text.split(/^\$ /m).slice(1)) {
      const [command, shown] = splitFirstLine(step)
      const args = ["-ec", this.examples.realise(command)]
      const options = { program: "bash", cwd: this.#project }
      this.examples.check(shown, await output(this.place, args, options))
    }
  }

  #share(text) {
    const [command, shown] = splitFirstLine(text.slice("$ ".length))
    const options = { program: "script", env: { TERM: "xterm" }, cwd: this.#project }
    this.#terminal = this.place.start(["-qec", `exec ${command}`, "/dev/null"], options)
    return this.#awaitScreen(shown)
  }

  async #watchTerminal(text) {
    const typed = TYPED.exec(text)
    await this.#awaitScreen(text.slice(0, typed.index), { isOver: false })
    this.#terminal.stdin.write(this.examples.realise(typed[0]))
    await this.#awaitScreen(text)
  }

  async #awaitScreen(shown, { isOver = true } = {}) {
    const news = () => this.#terminal.output.stdout.slice(this.#seen)
    const isAsShown = () => this.examples.matches(shown, news())
    await eventually("the screen", isAsShown, 90).catch(() => this.examples.check(shown, news()))
    if (isOver) this.#seen = this.#terminal.output.stdout.length
  }

  /** Returns once the page shows its code. The sign-in goes on when that has been typed. */
  #connect(url) {
    return new Promise((resolve, reject) => {
      this.#signingIn = signIn(this.place, this.internet, url, (code) => {
        this.examples.set("BCDF-GHJK", code)
        resolve()
        return printed(this.#terminal, /Allowed\./)
      })
      this.#signingIn.catch(reject)
    })
  }

  /** A call that is shown without its reply is left waiting, for a later block to show that. */
  async #converse(text) {
    for (const step of text.split(/^(?=> )/m)) {
      const [, tool, input, shown] = /^(?:> (\w+) (\{[\s\S]*?\})\n(?! ))?([\s\S]*)/.exec(step)
      if (tool) this.#reply = this.#call(tool, JSON.parse(this.examples.realise(input)))
      if (shown.trim()) this.examples.check(shown, (await this.#reply).text)
    }
  }

  async #call(tool, input) {
    // A call that is shown whole is sent with nothing added.
    if (input.env_id) return new Caller(this.#chat.client).call(tool, input)
    if (tool !== "opencode_project_open") return this.#chat.call(tool, input)
    this.#chat = await openChat(await this.#signingIn, input)
    return this.#chat.opened
  }
}

function splitFirstLine(text) {
  const end = text.indexOf("\n")
  return [text.slice(0, end), text.slice(end + 1)]
}

test("the guide's commands work, and print what it shows", async (t) => {
  // The test's client is not one of the chat products, whose replies the guide shows.
  const place = sharingPlace(t, { env: { OPENCODE_MCP_REPLIES: "text" } })
  const internet = await Internet.start(place, ["tailscale"])
  fs.symlinkSync(binary, path.join(internet.folder, "notioncode"))

  const reader = new Reader(place, internet)
  const blocks = blocksOf("docs/guide.md")
  assert.ok(blocks.some(({ text }) => text.includes("$ notioncode undo")))
  for (const block of blocks) await reader.follow(block)
})

test("the output on the README's first screen is the guide's", () => {
  const [shown] = blocksOf("README.md").filter(({ kind }) => kind === "console")
  const guide = blocksOf("docs/guide.md").map(({ text }) => text)
  for (const piece of shown.text.split(/^\.\.\.\n|^(?=\$ )/m)) {
    assert.ok(guide.join("").includes(piece), piece)
  }
})

test("output that differs from a page is noticed", () => {
  const examples = new Examples()
  assert.ok(examples.matches("job_example ran\n...\nend", "job_first1 ran\na\nb\nend"))
  assert.equal(examples.realise("undo job_example"), "undo job_first1")
  assert.ok(!examples.matches("job_example ran", "job_second ran"))
  assert.ok(!examples.matches("M a.js", "M a.js\nD b.js"))
  assert.ok(!examples.matches("", "a surprise"))
})
