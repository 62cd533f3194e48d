// A mock model that a test speaks for: it makes the test's tool calls, and gives back what the
// client then shows it.
import assert from "node:assert/strict"
import { once } from "node:events"
import http from "node:http"
import { json } from "node:stream/consumers"
import { eventually } from "../../support/place.js"

/** A client's start takes long on a busy machine. */
const PATIENCE_SECONDS = 180

export class Model {
  #dialect
  #count = 0
  /** The request that waits for an answer: `{body, response}`. */
  #asked
  /** Throws if no request can come any more. */
  checkClient = () => {}

  static async start(test, dialect) {
    const model = new Model()
    model.#dialect = dialect
    const server = http.createServer((request, response) => model.#receive(request, response))
    await once(server.listen(0, "127.0.0.1"), "listening")
    test.after(() => server.close().closeAllConnections())
    model.url = `http://127.0.0.1:${server.address().port}`
    return model
  }

  /** Our tools, as the client describes them to the model. */
  async tools() {
    const { body } = await this.#request()
    const isOurs = ({ name = "", namespace = "" }) => (namespace + name).includes("notioncode")
    return this.#dialect.tools(body).filter(isOurs)
  }

  /** Calls one of our tools, and does not wait for its result. Returns the call's id. */
  async begin(name, input) {
    const tools = await this.tools()
    const listed = tools.find((tool) => tool.name.replace(/^.*notioncode_+/, "") === name)
    const tool = listed ?? this.#dialect.unlistedTool?.(name)
    assert.ok(tool, `${name} is not among: ${tools.map(({ name }) => name)}`)
    const id = `call_${++this.#count}`
    this.#answer(this.#asked.response, { id, tool, input })
    this.#asked = undefined
    return id
  }

  /** What the model is shown of a call's result: `{text, images}`, with images in base64. */
  async call(name, input) {
    const id = await this.begin(name, input)
    return this.#dialect.result((await this.#request()).body, id)
  }

  #request() {
    const check = () => this.#asked ?? this.checkClient()
    return eventually("the client to ask the model", check, PATIENCE_SECONDS)
  }

  async #receive(request, response) {
    if (!this.#dialect.path.test(request.url)) return response.writeHead(404).end()
    const body = await json(request)
    // A request without tools is a client's own errand, such as finding a title.
    if (this.#dialect.tools(body).length) this.#asked = { body, response }
    else this.#answer(response)
  }

  #answer(response, call) {
    response.writeHead(200, { "content-type": "text/event-stream" })
    for (const event of this.#dialect.events(call)) {
      if (event.type) response.write(`event: ${event.type}\n`)
      response.write(`data: ${JSON.stringify(event)}\n\n`)
    }
    response.end()
  }
}
