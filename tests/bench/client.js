// The one MCP client that every contender is measured through.
import assert from "node:assert/strict"

const PROTOCOL = "2025-11-25"

export class Client {
  #count = 0

  constructor(wire) {
    this.wire = wire
  }

  /** Shakes hands and lists the tools. */
  static async connect(wire) {
    const client = new Client(wire)
    const clientInfo = { name: "notioncode-benchmark", version: "0" }
    const { result } = await client.#request("initialize", {
      protocolVersion: PROTOCOL,
      capabilities: {},
      clientInfo,
    })
    wire.addHeader?.("MCP-Protocol-Version", result.protocolVersion)
    await wire.send({ jsonrpc: "2.0", method: "notifications/initialized" })
    assert.ok((await client.#request("tools/list", {})).result.tools.length, "no tool is listed")
    return client
  }

  /**
   * The structured result, with `text` and `isError` beside its fields. A protocol error is a
   * refusal too.
   */
  async attempt(name, input) {
    const { result, error } = await this.#request("tools/call", { name, arguments: input })
    if (error) return { isError: true, text: error.message }
    return {
      ...result.structuredContent,
      isError: result.isError,
      text: result.content[0]?.text ?? "",
    }
  }

  /** The result as it was sent. */
  async result(name, input) {
    const { result, error } = await this.#request("tools/call", { name, arguments: input })
    assert.ifError(error)
    return result
  }

  async call(name, input) {
    return succeeded(await this.attempt(name, input))
  }

  #request(method, params) {
    return this.wire.send({ jsonrpc: "2.0", id: ++this.#count, method, params })
  }
}

export function succeeded(reply) {
  if (reply.isError) throw new Error(`refused: ${reply.text}`)
  return reply
}
