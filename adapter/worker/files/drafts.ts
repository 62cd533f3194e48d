/** The files of a patch, as its sections leave them one after another. */
import { linkTarget } from "../paths.ts"
import { NotFound } from "./finder.ts"
import { looseKey } from "./lines.ts"
import { type Entry, type Overlay, stageText } from "./overlay.ts"
import { applyHunks, leadsTo } from "./patch.ts"
import { type Hunk, patchError, type Section } from "./patch-syntax.ts"
import { ENDINGS } from "./spans.ts"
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
      if (!isAllOf(draft, section.removed)) {
        const advice = "To remove lines, use *** Update File. To delete the file, give no lines."
        throw patchError(section.number, `these lines are not all of ${path}. ${advice}`)
      }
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

function fileOf(draft: Draft): Text {
  return draft.file ?? decode(draft.entry.base ?? Buffer.alloc(0))
}

/** A deletion that quotes only some of a file may mean to keep the rest. */
function isAllOf(draft: Draft, removed: string[]): boolean {
  // A line of dashes may be a separator.
  const key = (lines: string[]) =>
    lines
      .map(looseKey)
      .filter((line) => /[^-]/.test(line))
      .join("\n")
  const quoted = key(removed)
  return !quoted || quoted === key(fileOf(draft).text.split(ENDINGS))
}

/** A second section of a file may quote what the first made of it, or what was there before. */
function update(draft: Draft, hunks: Hunk[]): void {
  const file = fileOf(draft)
  if (hunks.length) requireText(file, draft.path)
  const { original, hunks: earlier } = draft.history ?? { original: file, hunks: [] }
  draft.history = { original, hunks: [...earlier, ...hunks] }
  const [last, first] = [earlier.at(-1), hunks[0]]
  const led = last && first && leadsTo(last, first) ? [last, ...hunks] : hunks
  try {
    draft.file = { ...file, text: applyHunks(file, draft.path, led, !earlier.length) }
  } catch (error) {
    if (!(error instanceof NotFound) || !earlier.length) throw error
    draft.file = { ...file, text: applyHunks(original, draft.path, draft.history.hunks, false) }
  }
}

function stageWhole(entry: Entry, original: string, file: Text) {
  const splice = { start: 0, end: original.length, text: file.text }
  return stageText(entry, { ...file, text: original }, splice)
}

function stageAddition({ path, entry, file }: Draft): string[] {
  return [`*** Add File: ${path}`, `+${stageWhole(entry, "", file as Text).after}`]
}

function stageUpdate(source: Draft, target: Draft): string[] {
  const original = source.history?.original.text ?? ""
  const { before, after } = stageWhole(target.entry, original, target.file as Text)
  source.entry.view = before
  if (source !== target) target.entry.movedFrom = source.path
  const move = source === target ? [] : [`*** Move to: ${target.path}`]
  return [`*** Update File: ${source.path}`, ...move, "@@", `-${before}`, `+${after}`]
}
