/** The part of the worker that holds `webfetch`. */

import { requireAttachable } from "./attachments.ts"
import { type Content, contentOf, isTooLargeForMarkdown } from "./fetch/content.ts"
import { download } from "./fetch/download.ts"
import { beginning } from "./files/beginning.ts"
import type { Handler, Job } from "./job.ts"
import type { NativeTool, Upstream } from "./native.ts"
import type { Part } from "./parts.ts"
import type { Input, Result } from "./protocol.ts"
import { FetchHttpClient, Layer, Scope, webfetchTool } from "./upstream.js"

const DEFAULT_TIMEOUT_SECONDS = 30
const MAX_TIMEOUT_SECONDS = 120
const PREVIEW_BYTES = 32 * 1024

class TooLargeForMarkdown extends Error {}

/** It runs on the worker's own services, which are built and warm. */
export async function start(base: Upstream): Promise<Part> {
  const client = await base.run(Layer.buildWithScope(FetchHttpClient.layer, Scope.makeUnsafe()))
  const tool = await base.with(Object.fromEntries(client.mapUnsafe)).tool(webfetchTool)
  return { tool, handler: guardFetch(tool) }
}

function guardFetch(tool: NativeTool): Handler {
  return async (input, job) => {
    const fetching = new Fetching(tool, input, job)
    try {
      return await fetching.convert(input.format, (request) => job.judge(request))
    } catch (error) {
      const cause = error instanceof Error && "reason" in error ? error.cause : error
      // Deep nesting overflows the converter's stack.
      if (!(cause instanceof TooLargeForMarkdown || cause instanceof RangeError)) throw error
      job.notes.push("The page is too large to convert to Markdown, so this is its plain text.")
      return fetching.convert("text", () => undefined)
    }
  }
}

/** Upstream truncates by whole lines, so of minified HTML or JSON it would show nothing. */
function withPreview(result: Result): Result {
  const { outputPath } = result.metadata
  const notice = result.output.lastIndexOf("\n\n...")
  if (typeof outputPath !== "string" || notice >= PREVIEW_BYTES / 2) return result
  return {
    ...result,
    output: beginning(outputPath, PREVIEW_BYTES).text + result.output.slice(notice),
  }
}

/** One download, which the tool may convert twice. */
class Fetching {
  private content?: Content

  constructor(
    private readonly tool: NativeTool,
    private readonly input: Input,
    private readonly job: Job,
  ) {}

  async convert(format: unknown, ask: Job["judge"]): Promise<Result> {
    // `download` keeps the deadline, body included; upstream's would also run during a redirect's
    // approval.
    const valid = this.input.timeout === undefined || typeof this.input.timeout === "number"
    const input = {
      ...this.input,
      ...(format ? { format } : {}),
      ...(valid ? { timeout: MAX_TIMEOUT_SECONDS } : {}),
    }
    const fetch = (url: URL, init: RequestInit) =>
      this.respond(url, init, (format ?? "markdown") === "markdown")
    const result = await this.tool.run(input, this.job, {
      ask,
      references: { [FetchHttpClient.Fetch.key]: fetch },
    })
    if (this.content?.kind !== "pdf") return withPreview(result)
    const url = `data:application/pdf;base64,${this.content.bytes.toString("base64")}`
    return {
      ...result,
      output: "PDF fetched successfully",
      attachments: [{ mime: "application/pdf", url }],
    }
  }

  private async respond(url: URL, init: RequestInit, markdown: boolean): Promise<Response> {
    const seconds = Math.min(
      Number(this.input.timeout ?? DEFAULT_TIMEOUT_SECONDS),
      MAX_TIMEOUT_SECONDS,
    )
    if (!this.content) {
      const downloaded = await download(url, new Headers(init.headers), seconds * 1000, this.job)
      if (downloaded.status >= 300)
        throw new Error(`Could not fetch ${url}: HTTP status ${downloaded.status}`)
      this.content = await contentOf(downloaded, this.job)
    }
    const { content } = this
    const headers = { "content-type": content.type }
    if (content.kind !== "text") {
      requireAttachable(url.href, content.bytes.length, this.job.settings.attachmentBytes)
      return new Response(content.kind === "pdf" ? "" : content.bytes, { headers })
    }
    if (markdown && content.type.includes("text/html") && isTooLargeForMarkdown(content.text)) {
      throw new TooLargeForMarkdown()
    }
    return new Response(content.text, { headers })
  }
}
