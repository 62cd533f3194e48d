/** Images and PDFs have a limit of their own, outside the reply budget. */
export function requireAttachable(name: string, size: number, limit: number): void {
  if (size > limit) {
    throw new Error(
      `${name} is ${size} bytes, past the attachment limit of ${limit}. ` +
        "Make a smaller copy, or raise OPENCODE_MCP_ATTACHMENT_BYTES.",
    )
  }
}
