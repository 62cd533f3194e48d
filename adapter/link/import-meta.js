// Stands in for `import.meta` in a linked worker. All bundles share a folder, so the main script's
// path serves for each.
import { createRequire } from "node:module"

export const importMeta = {
  url: Bun.pathToFileURL(Bun.main).href,
  require: createRequire(Bun.main),
}
