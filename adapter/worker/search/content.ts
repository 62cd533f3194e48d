/** Where ripgrep's view of a file differs from `read`'s, and the text that it is given instead. */
import { isUtf8 } from "node:buffer"
import { readFileSync } from "node:fs"
import { decode, isText, SAMPLE_LENGTH, shown, withLineFeeds } from "../files/text.ts"
import { entryAt } from "../spelling.ts"

/** Ripgrep's word is taken for a larger file, which would cost too much to look at. */
const MAX_FILE_BYTES = 32 * 2 ** 20
const [LF, CR] = [10, 13]

/** Expressions that find such files by their bytes. */
export const BARE_RETURN = String.raw`(?-u)\r.`
export const NOT_UTF8 = `(?-u)${[
  // A byte that starts no character, after ASCII or after a whole character.
  String.raw`(?:^|[\x00-\x7f]|[\xc2-\xdf][\x80-\xbf])[\x80-\xbf]`,
  String.raw`[\xe0-\xef][\x80-\xbf]{3}|[\xf0-\xf4][\x80-\xbf]{4}|[\xc0\xc1\xf5-\xff]`,
  // A character that is cut short.
  String.raw`(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})(?:[^\x80-\xbf]|$)`,
  // One that is overlong, a surrogate or past the last.
  String.raw`\xe0[\x80-\x9f]|\xed[\xa0-\xbf]|\xf0[\x80-\x8f]|\xf4[\x90-\xbf]`,
].join("|")}`

export type Content =
  | { kind: "plain" | "binary" }
  /** As UTF-8, with each line ended by LF. */
  | { kind: "converted"; text: string; legacy: boolean }

export function contentOf(path: string): Content {
  const bytes = bytesOf(path)
  if (!bytes) return { kind: "plain" }
  if (isUtf8(bytes) && !bytes.includes(0) && !hasBareReturn(bytes)) return { kind: "plain" }
  if (!isText(decode(bytes.subarray(0, SAMPLE_LENGTH)).text)) return { kind: "binary" }
  const { text, legacy } = decode(bytes)
  const lines = withLineFeeds(shown(text))
  return { kind: "converted", text: lines.endsWith("\n") ? lines : `${lines}\n`, legacy }
}

function bytesOf(path: string): Buffer | undefined {
  const entry = entryAt(path)
  if (!entry?.isFile() || entry.size > MAX_FILE_BYTES) return undefined
  try {
    return readFileSync(path)
  } catch {
    return undefined
  }
}

function hasBareReturn(bytes: Buffer): boolean {
  for (let at = bytes.indexOf(CR); at >= 0; at = bytes.indexOf(CR, at + 1)) {
    if (bytes[at + 1] !== LF) return true
  }
  return false
}
