/** The files of a patch, as its sections leave them one after another. */
import { linkTarget } from "../paths.ts"
import { NotFound } from "./finder.ts"
import { type Entry, type Overlay, stageText } from "./overlay.ts"
import { applyHunks } from "./patch.ts"
import { type Hunk, patchError, type Section } from "./patch-syntax.ts"
import { decode, requireText, type Text } from "./text.ts"

interface Draft {
  path: string
  entry: Entry
  exists: boolean
  /** What a section has made of it. */
  file?: Text
  /** What the hunks so far started from. */
  history?: { original: Text; hunks: Hunk[] }
  /** Whether a section has created it, perhaps in place of a deleted one. */
  isNew?: boolean
  movedFrom?: Draft
}

export class Drafts {
  private readonly drafts = new Map<string, Draft>()

  constructor(private readonly overlay: Overlay) {}

  /** `path` and `moveTo` are the real paths of those that the section names. */
  apply(section: Section, path: string, moveTo?: string): void {
    const draft = this.open(path)
    if (section.kind === "add") {
      if (draft.exists) {
        const advice = "Use *** Update File to change it, or the write tool to replace it."
        throw patchError(section.number, `${path} already exists. ${advice}`)
      }
      const ending = section.lines.length && !section.isUnended ? "\n" : ""
      const text = section.lines.join("\n") + ending
      const file: Text = { encoding: "utf-8", legacy: false, text }
      Object.assign(draft, { exists: true, isNew: true, file, history: undefined })
      return
    }
    if (!draft.exists) {
      const advice = section.kind === "update" ? " To create it, use *** Add File." : ""
      throw patchError(section.number, `File not found: ${path}.${advice}`)
    }
    if (section.kind === "delete") {
      Object.assign(draft, { exists: false, movedFrom: undefined })
      return
    }
    update(draft, section.hunks)
    if (moveTo !== undefined && moveTo !== path) this.move(draft, this.open(moveTo))
  }

  /** The patch that has upstream write the drafts. */
  stage(): string {
    const drafts = [...this.drafts.values()]
    const isMove = ({ exists, movedFrom }: Draft) => exists && movedFrom?.exists === false
    const sources = new Set(drafts.filter(isMove).map(({ movedFrom }) => movedFrom))
    const sections = drafts.flatMap((draft) => {
      if (isMove(draft)) return stageUpdate(draft.movedFrom as Draft, draft)
      if (sources.has(draft)) return []
      if (!draft.exists && draft.entry.base) return [`*** Delete File: ${draft.path}`]
      if (draft.exists && draft.isNew) return stageAddition(draft)
      if (draft.exists && draft.file?.text !== draft.history?.original.text)
        return stageUpdate(draft, draft)
      this.overlay.entries.delete(draft.path)
      return []
    })
    if (drafts.length && !sections.length) {
      throw new Error(
        "apply_patch verification failed: this patch changes nothing. Give lines that start " +
          "with - or +, and that differ from the file's.",
      )
    }
    return ["*** Begin Patch", ...sections, "*** End Patch"].join("\n")
  }

  private open(path: string): Draft {
    const known = this.drafts.get(path)
    if (known) return known
    const entry = this.overlay.load(path)
    const draft = { path, entry, exists: entry.base !== undefined }
    this.drafts.set(path, draft)
    return draft
  }

  private move(source: Draft, target: Draft): void {
    if (linkTarget(source.path) !== undefined)
      throw new Error(`${source.path} is a symbolic link. Move it with bash.`)
    if (target.exists || target.entry.base)
      throw new Error(`${target.path} already exists. To move a file over it, use mv in bash.`)
    const movedFrom = source.movedFrom ?? (source.isNew ? undefined : source)
    Object.assign(target, { exists: true, isNew: true, file: source.file, movedFrom })
    target.entry.mode = source.entry.mode
    Object.assign(source, { exists: false, movedFrom: undefined })
  }
}

/** A second section of a file may quote what the first made of it, or what was there before. */
function update(draft: Draft, hunks: Hunk[]): void {
  const file = draft.file ?? decode(draft.entry.base ?? Buffer.alloc(0))
  if (hunks.length) requireText(file, draft.path)
  const { original, hunks: earlier } = draft.history ?? { original: file, hunks: [] }
  draft.history = { original, hunks: [...earlier, ...hunks] }
  try {
    draft.file = { ...file, text: applyHunks(file, draft.path, hunks, !earlier.length) }
  } catch (error) {
    if (!(error instanceof NotFound) || !earlier.length) throw error
    draft.file = { ...file, text: applyHunks(original, draft.path, draft.history.hunks, false) }
  }
}

function stageAddition({ path, entry, file }: Draft): string[] {
  return [`*** Add File: ${path}`, `+${stageText(entry, "", file as Text).after}`]
}

function stageUpdate(source: Draft, target: Draft): string[] {
  const original = source.history?.original.text ?? ""
  const { before, after } = stageText(target.entry, original, target.file as Text)
  source.entry.view = before
  if (source !== target) target.entry.movedFrom = source.path
  const move = source === target ? [] : [`*** Move to: ${target.path}`]
  return [`*** Update File: ${source.path}`, ...move, "@@", `-${before}`, `+${after}`]
}
