// A fake of an ordinary provider: OpenAI's chat completions, scripted as the fake Notion is.
import { once } from "node:events"
import { createServer } from "node:http"

export const ORDINARY = { providerID: "ordinary", modelID: "model" }

const textOf = ({ content }) =>
  typeof content === "string" ? content : (content ?? []).map(({ text }) => text ?? "").join("\n")

export class FakeOrdinary {
  /** The body of every request, titles and summaries included. */
  requests = []
  /**
   * Each message taken: `{text, tools, results}`. `text` is all that the model was given, and
   * `results` holds what its calls gave, in the form of MCP's results.
   */
  turns = []
  #scripts = []
  #refuses = false
  /** The scripts that wait for a call's result, by the call's id. */
  #waiting = new Map()
  #server = createServer((request, response) => this.#serve(request, response))

  async start(place) {
    await once(this.#server.listen(0, "127.0.0.1"), "listening")
    place.defer(() => this.#server.close().closeAllConnections())
    this.url = `http://127.0.0.1:${this.#server.address().port}`
    return this
  }

  /** The value of `provider` in OpenCode's configuration. */
  get provider() {
    const options = { baseURL: this.url, apiKey: "key" }
    return { ordinary: { npm: "@ai-sdk/openai-compatible", options, models: { model: {} } } }
  }

  /**
   * Queues a turn of `{text}` and `{tool, arguments}` steps. A message takes the first script whose
   * `when` it contains, or which has no `when`.
   */
  script(script) {
    this.#scripts.push(script)
  }

  /** Answers the next message as a provider does to a bad key. */
  refuseNext() {
    this.#refuses = true
  }

  async #serve(request, response) {
    const body = JSON.parse(Buffer.concat(await request.toArray()))
    this.requests.push(body)
    if (this.#refuses && body.tools) {
      this.#refuses = false
      return response.writeHead(401).end('{"error": {"message": "The key is wrong"}}')
    }
    const delta = this.#reply(body)
    const choice = { delta, finish_reason: delta.tool_calls ? "tool_calls" : "stop" }
    response.writeHead(200, { "content-type": "text/event-stream" })
    response.end(`data: ${JSON.stringify({ choices: [choice] })}\n\ndata: [DONE]\n\n`)
  }

  #reply({ messages, tools = [] }) {
    if (textOf(messages[0]).includes("title generator")) return { content: "A title" }
    const last = messages.at(-1)
    const waiting = this.#waiting.get(last.tool_call_id)
    if (waiting) {
      waiting.turn.results.push({ content: [{ type: "text", text: textOf(last) }] })
      return this.#play(waiting)
    }
    const index = this.#scripts.findIndex(({ when }) => textOf(last).includes(when ?? ""))
    if (index < 0) return { content: "No turn is scripted for this." }
    const turn = {
      text: messages.map(textOf).join("\n"),
      tools: tools.map((tool) => tool.function.name),
      results: [],
    }
    this.turns.push(turn)
    return this.#play({ turn, steps: [...this.#scripts.splice(index, 1)[0].steps] })
  }

  /** Up to the next call. */
  #play(run) {
    let content = ""
    while (run.steps.length) {
      const step = run.steps.shift()
      content += [step.text ?? ""].flat().join("")
      if (!step.tool) continue
      const id = `call_${this.#waiting.size}`
      this.#waiting.set(id, run)
      const call = { name: step.tool, arguments: JSON.stringify(step.arguments ?? {}) }
      return { content, tool_calls: [{ index: 0, id, type: "function", function: call }] }
    }
    return { content }
  }
}
