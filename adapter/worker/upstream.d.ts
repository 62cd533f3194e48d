/**
 * The pieces of OpenCode that the worker uses. `notioncode setup` supplies the module itself:
 * linked from the official release, or imported from a source checkout. Only what the worker
 * touches is typed.
 */
import type { Context, Effect, Layer } from "effect"
import type { Action, Input, Result, Rules } from "./protocol.ts"

export { Cause, Context, Effect, Layer, Option, Scope, Stream } from "effect"
export { FetchHttpClient } from "effect/unstable/http"

export interface Node {
  readonly name: string
  readonly service?: Context.Key<unknown, unknown>
  readonly dependencies: readonly Node[]
}

export interface Rule {
  readonly permission: string
  readonly pattern: string
  readonly action: Action
}

export interface Ask {
  readonly permission: string
  readonly patterns: string[]
  /** The patterns that the answer "always" would allow. */
  readonly always?: string[]
  readonly metadata: Record<string, unknown>
}

export interface ToolContext {
  readonly sessionID: string
  readonly messageID: string
  readonly callID: string
  readonly agent: string
  readonly abort: AbortSignal
  readonly messages: never[]
  metadata(progress: { metadata?: Record<string, unknown> }): Effect.Effect<void>
  ask(request: Ask): Effect.Effect<void>
}

export interface Tool {
  readonly id: string
  readonly description: string
  execute(input: Input, context: ToolContext): Effect.Effect<Result>
}

export interface ToolInfo {
  readonly id: string
}

export type ToolDefinition = Effect.Effect<ToolInfo>

export function initTool(info: ToolInfo): Effect.Effect<Tool>

export const readTool: ToolDefinition
export const writeTool: ToolDefinition
export const editTool: ToolDefinition
export const applyPatchTool: ToolDefinition
export const globTool: ToolDefinition
export const grepTool: ToolDefinition
export const bashTool: ToolDefinition
export const webfetchTool: ToolDefinition
export const todowriteTool: ToolDefinition
export const lspTool: ToolDefinition

export const LayerNode: {
  group(nodes: readonly Node[]): Node
  compile(
    root: Node,
    replacements: readonly (readonly [Node, Layer.Layer<unknown>])[],
  ): Layer.Layer<never>
}

export const Permission: {
  fromConfig(rules: Rules): Rule[]
  merge(...rulesets: Rule[][]): Rule[]
  evaluate(permission: string, pattern: string, ruleset: Rule[]): Rule
}

export const ToolJsonSchema: { fromTool(tool: Tool): Record<string, unknown> }

/** A mutable namespace, unlike the others. */
export const FSUtil: { mimeType(path: string): string }

/** The base class of the `diff` library. */
export const Diff: { prototype: { diff(): unknown[] } }

/** `Language` in the parser library. */
export const Grammar: { load(path: string): Promise<unknown> }

interface Provider<Service> {
  readonly node: Node
  readonly Service: Context.Key<never, Service>
}

export const Truncate: Provider<{ write(text: string): Effect.Effect<string> }> & {
  readonly DIR: string
}

export const LSP: Provider<{
  touchFile(file: string, diagnostics?: string): Effect.Effect<void>
  diagnostics(): Effect.Effect<Record<string, unknown[]>>
}>

export const Format: Provider<{ file(path: string): Effect.Effect<boolean> }>

export const RuntimeFlags: { readonly node: Node }
