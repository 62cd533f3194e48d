/**
 * Builds upstream's services and runs upstream's tools on them. Each part of the worker links its
 * own copy.
 */
import type { Job } from "./job.ts"
import { outputBytes } from "./output.ts"
import type { Input, Result, Settings } from "./protocol.ts"
import { saveOutput } from "./spill.ts"
import {
  type Ask,
  Cause,
  Context,
  Effect,
  initTool,
  Layer,
  LayerNode,
  type Node,
  RuntimeFlags,
  Scope,
  type Tool,
  type ToolDefinition,
  ToolJsonSchema,
  Truncate,
} from "./upstream.js"

const INFERENCE =
  /^@opencode\/(v2\/)?(LLM\w*|SessionPrompt|Provider\w*|ModelsDev|Auth|Account\w*|MCP)$/
const CALL = "notioncode/Call"
const AGENT = {
  name: "toolbox",
  permission: [{ permission: "task", pattern: "*", action: "deny" }],
}

export const FILE_SYSTEM = "@opencode/FileSystem"

/** Services by upstream's keys. */
export type Services = Record<string, unknown>

type Method = (...input: unknown[]) => Effect.Effect<unknown>

/** What one run of a tool is given. */
export interface Call {
  /** Stands in for `Job.judge`, where a guard knows more than the tool tells. */
  ask?(request: Ask): Promise<unknown> | undefined
  /** The implementations behind `perCall` services. */
  services?: Services
  /** For tools that stop by themselves on abort, and have something to report when they do. */
  stopsItself?: boolean
  /** Values for Effect's own references, by key. */
  references?: Services
  timeout?: { milliseconds: number; message: string }
}

export interface NativeTool {
  run(input: Input, job: Job, call?: Call): Promise<Result>
  describe(): { name: string; description: string; inputSchema: Record<string, unknown> }
}

/**
 * A service whose methods are looked up in the running call. Tools capture their services once, at
 * start, while the guards need a different file system or spawner for each job.
 */
export function perCall<Name extends string>(key: string, methods: Name[]): Record<Name, Method> {
  type Methods = Record<string, Method | undefined>
  const forward =
    (method: string) =>
    (...input: unknown[]) =>
      Effect.withFiber((fiber) => {
        const services = fiber.context.mapUnsafe.get(CALL) as
          | Record<string, Methods | undefined>
          | undefined
        return (
          services?.[key]?.[method]?.(...input) ??
          Effect.die(new Error(`This tool may not use ${key}.${method}.`))
        )
      })
  return Object.fromEntries(methods.map((method) => [method, forward(method)])) as Record<
    Name,
    Method
  >
}

export class Upstream {
  private constructor(private readonly context: Context.Context<never>) {}

  /** Builds `nodes`, with `supplied` in place of every service of the same key. */
  static async start(settings: Settings, nodes: Node[], supplied: Services): Promise<Upstream> {
    const services = { ...fixedServices(settings), ...supplied }
    const root = LayerNode.group([Truncate.node, RuntimeFlags.node, ...nodes])
    const scope = Scope.makeUnsafe()
    const base = Context.add(
      Context.makeUnsafe(new Map(Object.entries(services))),
      Scope.Scope,
      scope,
    )
    const layer = LayerNode.compile(root, replacements(root, services))
    const built = await Effect.runPromiseWith(base)(Layer.buildWithScope(layer, scope))
    return new Upstream(Context.merge(built, base))
  }

  service<Service>(key: Context.Key<never, Service>): Service {
    return Context.getUnsafe(this.context, key)
  }

  with(services: Services): Upstream {
    const all = new Map(this.context.mapUnsafe)
    for (const key in services) all.set(key, services[key])
    return new Upstream(Context.makeUnsafe(all))
  }

  /** With these implementations behind the `perCall` services. */
  forCall(services: Services | undefined, references?: Services): Upstream {
    return this.with({ [CALL]: services, ...references })
  }

  async run<Value>(effect: Effect.Effect<Value, unknown>, signal?: AbortSignal): Promise<Value> {
    const exit = await Effect.runPromiseExitWith(this.context)(effect, { signal })
    if (exit._tag === "Success") return exit.value
    throw signal?.aborted ? signal.reason : Cause.squash(exit.cause)
  }

  async tool(definition: ToolDefinition): Promise<NativeTool> {
    const tool = await this.run(Effect.flatMap(definition, initTool))
    return {
      run: (input, job, call = {}) => this.execute(tool, input, job, call),
      describe: () => ({
        name: tool.id,
        description: tool.description,
        inputSchema: ToolJsonSchema.fromTool(tool),
      }),
    }
  }

  private execute(tool: Tool, input: Input, job: Job, call: Call): Promise<Result> {
    job.signal.throwIfAborted()
    const effect = tool.execute(input, {
      sessionID: "ses_toolbox",
      messageID: "msg_toolbox",
      callID: job.id,
      agent: AGENT.name,
      abort: job.signal,
      messages: [],
      metadata: () => Effect.void,
      ask: (request) =>
        Effect.suspend(() => {
          const answer = call.ask ? call.ask(request) : job.judge(request)
          return answer ? Effect.asVoid(Effect.promise(() => answer)) : Effect.void
        }),
    })
    const { timeout } = call
    const bounded = timeout
      ? Effect.timeoutOrElse(effect, {
          duration: timeout.milliseconds,
          orElse: () => Effect.die(new Error(timeout.message)),
        })
      : effect
    return this.forCall(call.services, call.references).run(
      bounded,
      call.stopsItself ? undefined : job.signal,
    )
  }
}

/**
 * The nodes to replace. Throws if a service that could reach a model would be left in the graph.
 */
function replacements(root: Node, services: Services): [Node, Layer.Layer<unknown>][] {
  const found: [Node, Layer.Layer<unknown>][] = []
  const reachable = new Set([root])
  for (const node of reachable) {
    if (INFERENCE.test(node.name))
      throw new Error(`The inference service ${node.name} is in the worker's graph.`)
    if (node.service && node.name in services)
      found.push([node, Layer.succeed(node.service, services[node.name])])
    else for (const dependency of node.dependencies) reachable.add(dependency)
  }
  return found
}

/**
 * What stands in for the parts of OpenCode that read a project's configuration, load plugins or
 * talk to models.
 */
function fixedServices({ root, lsp, formatter, replyBytes }: Settings): Services {
  const tool_output = { max_bytes: outputBytes(replyBytes) }
  const config = { shell: Bun.which("bash") ?? "/bin/sh", lsp, formatter, tool_output }
  const project = {
    id: "global",
    worktree: root,
    sandboxes: [],
    time: { created: 0, updated: 0 },
  }
  return {
    "~opencode/InstanceRef": { directory: root, worktree: root, project },
    "@opencode/Config": {
      get: () => Effect.succeed(config),
      directories: () => Effect.succeed([]),
    },
    "@opencode/Agent": { get: () => Effect.succeed(AGENT) },
    "@opencode/Plugin": {
      trigger: (_hook: string, _input: unknown, output: unknown) => Effect.succeed(output),
    },
    "effect/References/MinimumLogLevel": "None",
    "effect/References/TracerEnabled": false,
    [FILE_SYSTEM]: outputFiles,
  }
}

/**
 * All that upstream's truncation needs of a file system. `saveOutput` keeps the folder in bounds.
 */
export const outputFiles = {
  readDirectory: () => Effect.succeed([]),
  ensureDir: () => Effect.void,
  writeFileString: (path: string, text: string) => Effect.sync(() => saveOutput(path, text)),
}

/** Nothing listens to upstream's events. */
export const noEvents: Services = { "@opencode/EventV2Bridge": { publish: () => Effect.void } }
