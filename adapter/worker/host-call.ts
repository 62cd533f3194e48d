/** Applies the user's own rules to a call that OpenCode will run. */
import type { Handler } from "./job.ts"
import type { Input } from "./protocol.ts"

export const judgeHostCall: Handler = async ({ tool, parameters }, job) => {
  const [permission, pattern] = requestOf(String(tool), parameters as Input)
  if (job.policy.host?.asksBeforeHost(permission, pattern)) {
    throw new Error(
      `Nothing was run. The user's own rules ask before \`${permission}\`, but this project's ` +
        "OpenCode configuration allows it, so OpenCode would not ask. Tell the user: they can " +
        "take that rule out of the project, or allow the tool in their own configuration.",
    )
  }
  return { title: "", output: "", metadata: {} }
}

/** The permission and the pattern that OpenCode asks about. */
function requestOf(tool: string, input: Input): [string, string] {
  switch (tool) {
    case "skill":
      return [tool, String(input.name)]
    case "task":
      return [tool, String(input.subagent_type)]
    case "websearch":
    case "codesearch":
      return [tool, String(input.query)]
    case "read_mcp_resource":
      return ["read", `mcp:${input.server}:${input.uri}`]
    case "list_mcp_resources":
    case "list_mcp_resource_templates":
      return ["read", `mcp:${input.server ?? "*"}:*`]
    default:
      return [tool, "*"]
  }
}
