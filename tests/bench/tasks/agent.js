// Stands in for a model. A script gives it rounds, and a round is all the actions that a model
// could ask for before it has to see a result. Each contender turns a round into calls.
import assert from "node:assert/strict"

/** Learns the project's instructions, its branch and status, and the top of its tree. */
export const orient = () => ({ kind: "orient" })
export const search = (pattern, folder) => ({ kind: "search", pattern, folder })
export const read = (file, first = 1, count = undefined) => ({ kind: "read", file, first, count })
/** `before` and `after` are whole lines. */
export const edit = (file, before, after) => ({ kind: "edit", file, before, after })
export const create = (file, content) => ({ kind: "create", file, content })
export const run = (command) => ({ kind: "run", command })

export class Agent {
  cost = { rounds: 0, calls: 0, bytes: 0, textBytes: 0, ms: 0 }
  /** All that it was shown, or wrote itself. */
  #known = ""

  constructor(place, client, perform) {
    Object.assign(this, { place, client, perform })
  }

  /** The text of all the round's replies. It refuses an action that rests on nothing shown. */
  async round(...actions) {
    for (const { kind, file, before, after, content } of actions) {
      if (kind === "read" || kind === "edit") this.#knows(file)
      for (const line of before?.split("\n") ?? []) this.#knows(line.trim())
      this.#known += after ?? content ?? ""
    }
    const start = this.#known.length
    this.cost.rounds++
    await this.perform(this, actions)
    if (actions[0].kind === "orient") this.#knows("main")
    return this.#known.slice(start)
  }

  /** The number of the line that holds these words, which a search must have shown. */
  lineOf(file, words) {
    const lines = this.place.read(file).split("\n")
    const number = lines.findIndex((line) => line.includes(words)) + 1
    this.#knows(`${number}:`)
    this.#knows(words)
    return number
  }

  /** One MCP call, counted. Returns its structured result, if it has one. */
  async call(name, input) {
    const began = performance.now()
    const result = await this.client.result(name, input)
    const text = result.content.map(({ text }) => text).join("\n")
    this.cost.ms += performance.now() - began
    this.cost.calls++
    this.cost.bytes += Buffer.byteLength(JSON.stringify(result))
    this.cost.textBytes += Buffer.byteLength(text)
    this.#known += `${text}\n`
    return result.structuredContent
  }

  #knows(words) {
    assert.ok(this.#known.includes(words), `no reply showed "${words}": ${this.#known.slice(-900)}`)
  }
}
