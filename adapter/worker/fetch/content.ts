/** Says what a download is, and decodes text by the charset that it declares. */
import { encodingOf } from "../files/text.ts"
import type { Download } from "./download.ts"

export type Content = { kind: "image" | "pdf"; bytes: Buffer } | { kind: "text"; text: string }

export function contentOf({ contentType, body }: Download): Content {
  if (/^\s*image\/(?!svg)/i.test(contentType)) return { kind: "image", bytes: body }
  const head = body.toString("latin1", 0, 2048)
  if (head.startsWith("%PDF-")) return { kind: "pdf", bytes: body }

  const marked = encodingOf(body)
  const declared =
    /charset\s*=\s*["']?([\w.:-]+)/i.exec(contentType) ??
    /<(?:meta[^>]+charset|\?xml[^>]+encoding)\s*=\s*["']?([\w.:-]+)/i.exec(head)
  const charset = marked === "utf-8" ? (declared?.[1] ?? marked) : marked.replace("-bom", "")
  if (head.includes("\0") && !/^utf-16/i.test(charset)) {
    throw new Error(`The response is binary (${contentType || "no content type"}). Download it with bash.`)
  }
  try {
    return { kind: "text", text: new TextDecoder(charset as Bun.Encoding).decode(body) }
  } catch {
    throw new Error(`The response is in the unknown charset ${charset}. Download it with bash.`)
  }
}
