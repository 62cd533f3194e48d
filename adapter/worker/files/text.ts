/**
 * What every file tool takes a text file and a line to be, and a lossless view of any file as a
 * string.
 *
 * Upstream decodes files as UTF-8 and normalises what it finds, so every byte that would not
 * survive that travels as another character, and turns back into the byte afterwards. A line that
 * is not UTF-8 travels as Windows-1252 has it, which is most often right. Whatever could be
 * mistaken for such a character travels as private-use characters, one for each of its bytes.
 */
import { isUtf8 } from "node:buffer"

const ESCAPE_BASE = 0x10fe00
const ESCAPES = /[\u{10FE00}-\u{10FEFF}]+/gu
/** The escapes of one character's bytes. */
const ESCAPED_CHARACTER = /[\u{10FEC0}-\u{10FEFF}][\u{10FE80}-\u{10FEBF}]+/gu
/** The first half of every escape, which is quicker to look for than the range. */
const ESCAPE_LEAD = "\uDBFF"
/** In the view of a legacy file, a byte of a line that is not UTF-8. */
const WESTERN = /[\x80-\u2122]/g
/** As Latin-1: a BOM, or else the rest of a line from its first byte that is not ASCII. */
const FOREIGN_PART = /\xef\xbb\xbf|[\x80-\xff][^\r\n]*/g
/** In Shift-JIS, GB18030 and Big5 the last byte of a character can look like ASCII. */
const LEGACY_CHARACTERS = /\P{ASCII}+[0-9@-~]?/gu

/** A line ends with CRLF, LF or a CR alone, as `read` counts them. */
const LINE = /[^\r\n]*(?:\r\n?|\n)|[^\r\n]+/g
/** How much of a file's start decides whether it is text. */
export const SAMPLE_LENGTH = 4096
/** One byte in ten of compressed data is a control character, so this tells it from a stray NUL. */
const MOST_CONTROLS_WITH_NUL = 0.02
const MOST_CONTROLS = 0.3
/** Other than white space, and the ESC of a coloured log. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: they are what it counts
const CONTROLS = /[\0-\x08\x0e-\x1a\x1c-\x1f]/g

export type Encoding = "utf-8" | "utf-8-bom" | "utf-16le" | "utf-16be"

export interface Text {
  encoding: Encoding
  /** Whether some bytes are not valid in that encoding. */
  legacy: boolean
  text: string
}

/** What takes the place of a text's part from `start` to `end`. */
export interface Splice {
  start: number
  end: number
  text: string
}

export function encodingOf(bytes: Uint8Array): Encoding {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return "utf-16le"
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return "utf-16be"
  return bytes[0] === 0xef && bytes[1] === 0xbb && bytes[2] === 0xbf ? "utf-8-bom" : "utf-8"
}

export function decode(bytes: Buffer): Text {
  const marked = encodingOf(bytes)
  if (marked.startsWith("utf-16") && bytes.length % 2 === 0) {
    const text = (marked === "utf-16be" ? Buffer.from(bytes).swap16() : bytes).toString(
      "utf16le",
      2,
    )
    if (text.isWellFormed()) return { encoding: marked, legacy: false, text: literal(text) }
  }
  const encoding = marked === "utf-8-bom" ? marked : "utf-8"
  const body = bytes.subarray(encoding === "utf-8" ? 0 : 3)
  if (isUtf8(body)) return { encoding, legacy: false, text: literal(body.toString()) }
  return { encoding, legacy: true, text: legacyView(body) }
}

/** Takes whole lines and judges each alone, so a window of a file looks as it does in the whole. */
export function legacyView(bytes: Buffer): string {
  const western = new TextDecoder("windows-1252")
  return bytes.toString("latin1").replace(FOREIGN_PART, (part) => {
    const raw = Buffer.from(part, "latin1")
    if (!isUtf8(raw)) return western.decode(raw)
    return part.replace(/[\x80-\xff]+/g, (run) => escaped(Buffer.from(run, "latin1")))
  })
}

export function encode(text: string, { encoding, legacy }: Omit<Text, "text">): Buffer {
  const view = legacy ? withWesternEscaped(text) : text
  const bytes = unescaped(encoding === "utf-8" ? view : `\uFEFF${view}`)
  if (!encoding.startsWith("utf-16")) return bytes
  const units = Buffer.from(bytes.toString(), "utf16le")
  return encoding === "utf-16be" ? units.swap16() : units
}

/** The length of what `encode` gives, and so with any BOM. */
export function encodedLength(text: string, file: Text): number {
  const isPlain = file.encoding === "utf-8" && !file.legacy && !text.includes(ESCAPE_LEAD)
  return isPlain ? Buffer.byteLength(text) : encode(text, file).length
}

/**
 * Brings text from outside into the view: characters that look like escapes are themselves escaped.
 */
export function literal(text: string): string {
  return text.includes(ESCAPE_LEAD)
    ? text.replace(ESCAPES, (run) => escaped(Buffer.from(run)))
    : text
}

/** The text as `read` shows it. */
export function shown(text: string): string {
  return text.includes(ESCAPE_LEAD) ? unescaped(text).toString() : text
}

/** Moves offsets that rise from the text as it is `shown` to the text itself. */
export function offsetsFromShown(text: string): (offset: number) => number {
  if (!text.includes(ESCAPE_LEAD)) return (offset) => offset
  const characters = text.matchAll(ESCAPED_CHARACTER)
  let next = characters.next().value
  let passed = 0
  return (offset) => {
    for (; next && next.index < offset + passed; next = characters.next().value)
      passed += next[0].length - shown(next[0]).length
    return offset + passed
  }
}

export function endsWithRawByte(text: string, end: number): boolean {
  return text.charAt(end - 1).search(WESTERN) === 0
}

/** Each line with its own ending, so that joining them gives the text back. */
export function splitLines(text: string): string[] {
  return text.match(LINE) ?? []
}

/** Empty for a last line that has none. */
export function endingOf(line: string): string {
  if (line.endsWith("\n")) return line.endsWith("\r\n") ? "\r\n" : "\n"
  return line.endsWith("\r") ? "\r" : ""
}

export function withoutEnding(line: string): string {
  return line.slice(0, line.length - endingOf(line).length)
}

/** The same lines, each ending with LF. */
export function withLineFeeds(text: string): string {
  return text.replace(/\r\n?/g, "\n")
}

/**
 * Content decides, never a name. UTF-32 and UTF-16 without a BOM count as binary, because their
 * bytes only look like lines.
 */
export function isText(text: string): boolean {
  const start = text.slice(0, SAMPLE_LENGTH)
  // In these encodings every newline has a NUL beside it.
  if (start.includes("\n") && !/(?<!\0)\n(?!\0)/.test(start)) return false
  const controls = start.match(CONTROLS)?.length ?? 0
  const share = start.includes("\0") ? MOST_CONTROLS_WITH_NUL : MOST_CONTROLS
  return controls <= 1 + start.length * share
}

export function requireText({ text }: Text, path: string): void {
  if (!isText(text)) {
    throw new Error(
      `${path} is binary, or UTF-32 or UTF-16 with no BOM. Convert it to UTF-8 first (iconv).`,
    )
  }
}

/**
 * Refuses new lines that might leave a file in two encodings. The encoding of a legacy file is only
 * a guess, so they may just repeat characters of the `quoted` lines, which keeps their bytes.
 */
export function requireStorable(file: Text, path: string, added: string[], quoted: string[]): void {
  if (!file.legacy) return
  const charactersOf = (lines: string[]) => new Set(lines.join("\n").match(LEGACY_CHARACTERS))
  const known = charactersOf(file.text.includes(ESCAPE_LEAD) ? [] : quoted)
  const isKnown = (characters: string) => known.has(characters) && file.text.includes(characters)
  if (!charactersOf(added).values().every(isKnown)) {
    throw new Error(
      `${path} is not UTF-8, so this non-ASCII text cannot be stored in its encoding. ` +
        "Change ASCII text only, or convert the file first (iconv).",
    )
  }
}

function withWesternEscaped(text: string): string {
  const bytes = Uint8Array.from({ length: 256 }, (_, byte) => byte)
  const characters = new TextDecoder("windows-1252").decode(bytes)
  return text.replace(WESTERN, (character) => {
    const byte = characters.indexOf(character)
    if (byte < 0) throw new Error(`${character} cannot be stored in a file that is not UTF-8.`)
    return String.fromCodePoint(ESCAPE_BASE + byte)
  })
}

function escaped(bytes: Uint8Array): string {
  let text = ""
  for (const byte of bytes) text += String.fromCodePoint(ESCAPE_BASE + byte)
  return text
}

function unescaped(text: string): Buffer {
  const bytes = Buffer.from(text)
  if (!text.includes(ESCAPE_LEAD)) return bytes
  // In UTF-8 an escape is F4 8F, then B8 to BB with the byte's top two bits, then its other six.
  let length = 0
  for (let at = 0; at < bytes.length; at++) {
    const third = bytes[at + 2] ?? 0
    if (bytes[at] === 0xf4 && bytes[at + 1] === 0x8f && (third & 0xfc) === 0xb8) {
      at += 3
      bytes[length++] = ((third & 3) << 6) | ((bytes[at] ?? 0) & 0x3f)
    } else {
      bytes[length++] = bytes[at] ?? 0
    }
  }
  return bytes.subarray(0, length)
}
