// The pieces of a scripted chat: the calls that a fake model makes, and what a user attaches.
export const bash = (command) => ({ tool: "bash", arguments: { command } })
export const read = (filePath) => ({ tool: "read", arguments: { filePath } })
export const write = (filePath, content) => ({ tool: "write", arguments: { filePath, content } })

export function file(filename, mime, content) {
  const url = `data:${mime};base64,${Buffer.from(content).toString("base64")}`
  return { type: "file", filename, mime, url }
}
