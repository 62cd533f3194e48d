// The adapter's `upstream.js` in a source checkout, where it sits below `packages/opencode`.
import * as noDownloads from "./no-downloads.js"

Bun.plugin({
  name: "no-downloads",
  setup: (build) =>
    build.module("@npmcli/arborist", () => ({ loader: "object", exports: { ...noDownloads } })),
})

export { LayerNode } from "@opencode-ai/core/effect/layer-node"
export { FSUtil } from "@opencode-ai/core/fs-util"
export { Diff } from "diff"
export { Cause, Context, Effect, Layer, Option, Scope, Stream } from "effect"
export { FetchHttpClient } from "effect/unstable/http"
export { Language as Grammar } from "web-tree-sitter"
export { RuntimeFlags } from "@/effect/runtime-flags"
export { Format } from "@/format"
export { LSP } from "@/lsp/lsp"
export { Permission } from "@/permission"
export { ApplyPatchTool as applyPatchTool } from "@/tool/apply_patch"
export { EditTool as editTool } from "@/tool/edit"
export { GlobTool as globTool } from "@/tool/glob"
export { GrepTool as grepTool } from "@/tool/grep"
export { ToolJsonSchema } from "@/tool/json-schema"
export { LspTool as lspTool } from "@/tool/lsp"
export { ReadTool as readTool } from "@/tool/read"
export { ShellTool as bashTool } from "@/tool/shell"
export { TodoWriteTool as todowriteTool } from "@/tool/todo"
export { init as initTool } from "@/tool/tool"
export { Truncate } from "@/tool/truncate"
export { WebFetchTool as webfetchTool } from "@/tool/webfetch"
export { WriteTool as writeTool } from "@/tool/write"
