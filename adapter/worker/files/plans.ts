/** For each writing tool: the files that a call names, and the call as upstream should see it. */
import { isUtf8 } from "node:buffer"
import { locate, type Target } from "../paths.ts"
import type { Input, Settings } from "../protocol.ts"
import { Drafts } from "./drafts.ts"
import { applyEdit } from "./edit.ts"
import { counted, type Overlay, stageText } from "./overlay.ts"
import { parsePatch } from "./patch-syntax.ts"
import { decode, encode, encodingOf, literal, requireText } from "./text.ts"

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
      const isLegacy = entry.base && !encoding.startsWith("utf-16") && !isUtf8(entry.base)
      if (isLegacy && /\P{ASCII}/u.test(content)) {
        throw new Error(
          `${target.real} is not UTF-8, so content that is not ASCII would change its encoding ` +
            "or lose characters. Use edit, which keeps them, or convert the file first (iconv).",
        )
      }
      // Upstream hands back one BOM if the content has one; a file that had a BOM keeps its own.
      if (encoding !== "utf-8")
        entry.store = (text) => ({
          bytes: encode(literal(text.replace(/^\uFEFF/, "")), { encoding, legacy: false }),
        })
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
      const splice = applyEdit(file, target.real, {
        oldString,
        newString,
        all: input.replaceAll === true,
        requireLength: (length) => counted(settings.changeLimits, target.real, length),
      })
      const { before, after } = stageText(entry, file, splice)
      entry.view = before
      // Upstream checks the type of `replaceAll`, and would expand a `$` if it were true.
      const replaceAll = input.replaceAll === true ? false : input.replaceAll
      return { filePath: target.real, oldString: before, newString: after, replaceAll }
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
      const drafts = new Drafts(overlay)
      for (const { section, source, destination } of steps)
        drafts.apply(section, source.real, destination?.real)
      return { patchText: drafts.stage() }
    },
  }
}
