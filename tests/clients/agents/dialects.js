// Three vendors' model APIs, each as far as its own client needs. `tools` and `result` read a
// request, and `events` makes the streamed answer: a tool call, or else the last words.
const LAST_WORDS = "Done."

const asBlocks = (content) => (typeof content === "string" ? [{ text: content }] : content)
const textOf = (blocks) => blocks.flatMap(({ text }) => text ?? []).join("\n")

export const anthropic = {
  path: /^\/v1\/messages(\?|$)/,
  tools: ({ tools = [] }) => tools,

  result({ messages }, id) {
    const all = messages.flatMap(({ content }) => asBlocks(content))
    const blocks = asBlocks(all.find(({ tool_use_id }) => tool_use_id === id).content)
    const images = blocks.filter(({ type }) => type === "image").map(({ source }) => source.data)
    return { text: textOf(blocks), images }
  },

  events(call) {
    const usage = { input_tokens: 1, output_tokens: 1 }
    const message = { id: `msg_${call?.id}`, role: "assistant", model: "mock", content: [], usage }
    const block = call
      ? { type: "tool_use", id: call.id, name: call.tool.name, input: {} }
      : { type: "text", text: "" }
    const delta = call
      ? { type: "input_json_delta", partial_json: JSON.stringify(call.input) }
      : { type: "text_delta", text: LAST_WORDS }
    return [
      { type: "message_start", message },
      { type: "content_block_start", index: 0, content_block: block },
      { type: "content_block_delta", index: 0, delta },
      { type: "content_block_stop", index: 0 },
      { type: "message_delta", delta: { stop_reason: call ? "tool_use" : "end_turn" }, usage },
      { type: "message_stop" },
    ]
  },
}

export const openai = {
  path: /^\/v1\/responses$/,
  tools: ({ tools = [] }) =>
    tools.flatMap((one) => one.tools?.map((tool) => ({ ...tool, namespace: one.name })) ?? one),

  result({ input }, id) {
    const blocks = asBlocks(input.find(({ call_id, output }) => call_id === id && output).output)
    const images = blocks.flatMap(({ image_url }) => image_url?.split(",")[1] ?? [])
    return { text: textOf(blocks), images }
  },

  callItem: ({ id, tool: { name, namespace }, input }) => ({
    type: "function_call",
    call_id: id,
    name,
    namespace,
    arguments: JSON.stringify(input),
  }),

  events(call) {
    const content = [{ type: "output_text", text: LAST_WORDS }]
    const item = call ? this.callItem(call) : { type: "message", role: "assistant", content }
    const response = { id: `resp_${call?.id}` }
    return [
      { type: "response.created", response },
      { type: "response.output_item.done", item },
      { type: "response.completed", response },
    ]
  },
}

/** OpenAI's newer models are shown no MCP tools, and call them from JavaScript. */
export const openaiWithCode = {
  ...openai,
  tools: ({ input }) => input.flatMap(({ tools = [] }) => tools),
  unlistedTool: (name) => ({ name: `mcp__notioncode__${name}` }),

  /** It prints the result whole, which takes the most room. */
  callItem: ({ id, tool, input }) => ({
    type: "custom_tool_call",
    call_id: id,
    name: "exec",
    input: `const result = await tools.${tool.name}(${JSON.stringify(input)})
      for (const block of result.content) if (block.type === "image") image(block)
      text(result)`,
  }),

  result(body, id) {
    const { text, images } = openai.result(body, id)
    return { text: textOf(JSON.parse(text.slice(text.indexOf("{"))).content), images }
  },
}

export const google = {
  path: /:streamGenerateContent/,
  tools: ({ tools = [] }) => tools.flatMap(({ functionDeclarations = [] }) => functionDeclarations),

  result({ contents }) {
    const { parts } = contents.findLast(({ parts }) => parts.some((part) => part.functionResponse))
    const { functionResponse } = parts.find((part) => part.functionResponse)
    const { response, parts: nested = [] } = functionResponse
    const images = [...parts, ...nested].flatMap(({ inlineData }) => inlineData?.data ?? [])
    return { text: response.output ?? response.error, images }
  },

  events(call) {
    const part = call
      ? { functionCall: { id: call.id, name: call.tool.name, args: call.input } }
      : { text: LAST_WORDS }
    return [{ candidates: [{ content: { role: "model", parts: [part] }, finishReason: "STOP" }] }]
  },
}
