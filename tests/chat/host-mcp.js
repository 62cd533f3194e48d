// A user's own MCP server, on standard input and output. It notes each call in `calls.log`.
import fs from "node:fs"
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js"
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js"

const server = new McpServer({ name: "tickets", version: "1.0.0" })
for (const name of ["list", "close", "purge"]) {
  server.registerTool(name, { description: `Tickets: ${name} them.` }, () => {
    fs.appendFileSync("calls.log", `${name}\n`)
    return { content: [{ type: "text", text: `Did ${name}` }] }
  })
}
await server.connect(new StdioServerTransport())
