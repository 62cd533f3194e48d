/** For each writing tool: the files that a call names, and the call as upstream should see it. */
import { isUtf8 } from "node:buffer"
import { linkTarget, locate, type Target } from "../paths.ts"
import type { Input, Settings } from "../protocol.ts"
import { restate } from "./edit.ts"
import { counted, type Entry, type Overlay } from "./overlay.ts"
import { restateHunks, restoreEnd } from "./patch.ts"
import { parsePatch, type Section } from "./patch-syntax.ts"
import { decode, encode, encodingOf, literal, requireText, shielded, unshielded } from "./text.ts"

export interface Plan {
  targets: Target[]
  /** Loads the files as they are now, and returns the tool's input. */
  stage(overlay: Overlay): Input
}

/** No plan means input of the wrong shape, which upstream refuses in its own words. */
export type Planner = (input: Input, settings: Settings) => Plan | undefined

export const planWrite: Planner = ({ filePath, content }, settings) => {
  if (typeof filePath !== "string" || typeof content !== "string") return undefined
  const target = locate(settings, filePath, "write")
  return {
    targets: [target],
    stage(overlay) {
      const entry = overlay.load(target.real)
      const encoding = entry.base ? encodingOf(entry.base) : "utf-8"
      if (
        entry.base &&
        content.includes("\uFFFD") &&
        !encoding.startsWith("utf-16") &&
        !isUtf8(entry.base)
      ) {
        throw new Error(
          `${target.real} is not UTF-8, and the new content has U+FFFD where its other ` +
            "characters were. " +
            "Use edit, which keeps them, or convert the file first (iconv).",
        )
      }
      // Upstream hands back one BOM if the content has one; a file that had a BOM keeps its own.
      if (encoding !== "utf-8")
        entry.store = (text) => encode(literal(text.replace(/^\uFEFF/, "")), encoding)
      return { filePath: target.real, content }
    },
  }
}

export const planEdit: Planner = (input, settings) => {
  const { filePath, oldString, newString } = input
  if (!filePath || typeof filePath !== "string") return undefined
  if (typeof oldString !== "string" || typeof newString !== "string" || oldString === newString)
    return undefined
  const target = locate(settings, filePath, "write")
  return {
    targets: [target],
    stage(overlay) {
      const entry = overlay.load(target.real)
      if (!entry.base || oldString === "") return { ...input, filePath: target.real }
      const file = decode(entry.base)
      requireText(file, target.real)
      const all = input.replaceAll === true
      const edit = restate(file, target.real, { oldString, newString }, all)
      counted(
        settings.changeLimits,
        target.real,
        file.text.length + edit.count * (edit.newString.length - edit.oldString.length),
      )
      entry.view = shielded(file.text)
      entry.store = (text) => encode(text, file.encoding)
      return {
        ...input,
        filePath: target.real,
        oldString: shielded(edit.oldString),
        newString: shielded(edit.newString),
      }
    },
  }
}

export const planPatch: Planner = ({ patchText }, settings) => {
  if (!patchText || typeof patchText !== "string") return undefined
  const sections = parsePatch(patchText)
  if (sections.length > settings.changeLimits.files)
    throw new Error(`A patch may name ${settings.changeLimits.files} files. Split it up.`)
  const steps = sections.map((section) => {
    const moveTo = section.kind === "update" ? section.moveTo : undefined
    const source = locate(
      settings,
      section.path,
      section.kind === "delete" || moveTo ? "unlink" : "write",
    )
    return { section, source, destination: moveTo ? locate(settings, moveTo, "write") : undefined }
  })
  return {
    targets: steps.flatMap(({ source, destination }) =>
      destination ? [source, destination] : [source],
    ),
    stage(overlay) {
      const body = steps.map((step) =>
        stageSection(overlay, step.section, step.source.real, step.destination?.real),
      )
      return { patchText: ["*** Begin Patch", ...body, "*** End Patch"].join("\n") }
    },
  }
}

function stageSection(
  overlay: Overlay,
  section: Section,
  path: string,
  moveTo: string | undefined,
): string {
  const entry = overlay.load(path)
  if (section.kind === "delete") return `*** Delete File: ${path}`
  if (section.kind === "add") {
    requireNew(entry, path)
    entry.store = (text) => encode(restoreEnd(text, section.lines.length, ""), "utf-8")
    return [
      `*** Add File: ${path}`,
      ...section.lines.map((line) => `+${shielded(literal(line))}`),
    ].join("\n")
  }

  const header = `*** Update File: ${path}`
  if (!entry.base) return header
  let result = entry
  if (moveTo !== undefined) {
    if (linkTarget(path) !== undefined)
      throw new Error(`${path} is a symbolic link. Move it with bash.`)
    result = overlay.load(moveTo)
    requireNew(result, moveTo)
    result.movedFrom = path
  }
  const file = decode(entry.base)
  if (section.hunks.length) requireText(file, path)
  const { view, lines, lineCount, addedEnding } = restateHunks(file, path, section.hunks)
  entry.view = shielded(view)
  result.store = (text) =>
    encode(restoreEnd(unshielded(text), lineCount, addedEnding), file.encoding)
  return [
    header,
    ...(moveTo === undefined ? [] : [`*** Move to: ${moveTo}`]),
    ...lines.map(shielded),
  ].join("\n")
}

function requireNew(entry: Entry, path: string): void {
  if (entry.base)
    throw new Error(`${path} already exists. Use *** Update File, or delete it in an earlier call.`)
}
