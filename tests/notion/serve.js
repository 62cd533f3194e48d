// Runs a fake for the Rust tests, beside an MCP server with one tool. Each line of input is
// `[command, ...arguments]`, and each line of output is the state after it.
import { once } from "node:events"
import { createServer } from "node:http"
import { createInterface } from "node:readline"
import { Server } from "@modelcontextprotocol/sdk/server/index.js"
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js"
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js"
import { FakeAgents } from "./fake-agents.js"
import { FakeWeb } from "./fake-web.js"

const mcp = createServer(async (request, response) => {
  const { authorization } = request.headers
  // Quoting the header checks that the client keeps it out of its errors.
  if (!authorization?.startsWith("Bearer good"))
    return response.writeHead(401).end(`Refused ${authorization}`)
  const server = new Server({ name: "echo", version: "1.0.0" }, { capabilities: { tools: {} } })
  server.setRequestHandler(ListToolsRequestSchema, () => ({
    tools: [{ name: "echo", inputSchema: { type: "object" } }],
  }))
  server.setRequestHandler(CallToolRequestSchema, ({ params }) => ({
    content: [],
    structuredContent: params.arguments,
  }))
  const transport = new StreamableHTTPServerTransport({ enableJsonResponse: true })
  await server.connect(transport)
  await transport.handleRequest(request, response)
})
await once(mcp.listen(0, "127.0.0.1"), "listening")
const mcpUrl = `http://127.0.0.1:${mcp.address().port}/mcp`
const fake = await (process.argv[2] === "web" ? new FakeWeb() : new FakeAgents()).start()

function set(path, value) {
  path.slice(0, -1).reduce((parent, key) => parent[key], fake)[path.at(-1)] = value
}

for await (const line of createInterface({ input: process.stdin })) {
  const [command, ...values] = JSON.parse(line)
  if (command === "set") set(...values)
  else if (command) fake[command](...values)
  const { base, token, counts, turns, violations, records } = fake
  console.log(JSON.stringify({ base, token, mcpUrl, counts, turns, violations, records }))
}
process.exit()
