/** Says what a download is, and decodes text by the charset that it declares. */
import { encodingOf } from "../files/text.ts"
import type { Job } from "../job.ts"
import type { Download } from "./download.ts"

/**
 * Converting to Markdown takes time in proportion to a page's tags times its length, and to each
 * gap squared.
 */
const MAX_MARKDOWN_WORK = 2e9
const GAP = /(?:\s|&nbsp;|&#160;|&#xa0;){200,}/gi
const WORK_PER_GAP = 10

export type Content = { type: string } & (
  | { kind: "image" | "pdf"; bytes: Buffer }
  | { kind: "text"; text: string }
)

export async function contentOf({ contentType, body }: Download, job: Job): Promise<Content> {
  const type = contentType.toLowerCase()
  const head = body.toString("latin1", 0, 2048)
  const claimsImage = /^\s*image\/(?!svg)/.test(type)
  // Error pages are often served under the type that was asked for.
  if (claimsImage && /[^\t\n\r -\uffff]/.test(head)) return { kind: "image", type, bytes: body }
  if (head.startsWith("%PDF-")) return { kind: "pdf", type: "application/pdf", bytes: body }

  const marked = encodingOf(body)
  const inMarkup = /html|xml|^$/.test(type)
    ? /<(?:meta[^>]+charset|\?xml[^>]+encoding)\s*=\s*["']?([\w.:-]+)/i
    : undefined
  const declared = /charset\s*=\s*["']?([\w.:-]+)/.exec(type) ?? inMarkup?.exec(head)
  const charset = marked === "utf-8" ? (declared?.[1] ?? marked) : marked.replace("-bom", "")
  if (head.includes("\0") && !/^utf-16/i.test(charset)) {
    throw new Error(
      `The response is binary (${contentType || "no content type"}). Download it with bash.`,
    )
  }
  // Bun knows few legacy charsets, and the daemon all that browsers do.
  const legacy = /^utf-?8$/i.test(charset)
    ? undefined
    : await job.request("decode", { charset }, [body])
  if (legacy === null)
    job.notes.push(`The charset ${charset} is unknown, so this was read as UTF-8.`)
  return {
    kind: "text",
    text: legacy ?? new TextDecoder().decode(body),
    type: claimsImage ? "text/plain" : type,
  }
}

export function isTooLargeForMarkdown(html: string): boolean {
  let work = html.split("<").length * html.length
  for (const [gap] of html.matchAll(GAP)) work += WORK_PER_GAP * gap.length ** 2
  return work > MAX_MARKDOWN_WORK
}
