// The files of the sloppy inputs: copies of this repository's own, some in another usual style.
import fs from "node:fs"

const copy = (name) => fs.readFileSync(new URL(`fixtures/${name}.txt`, import.meta.url), "utf8")

export const FILES = {
  "client.py": copy("client.py"),
  "reads.rs": copy("reads.rs"),
  "rehearsal.ts": copy("rehearsal.ts"),
  "package.sh": copy("package.sh"),
  "changelog.md": copy("changelog.md"),
  "tabs.py": copy("client.py").replaceAll("    ", "\t"),
  "tabs.rs": copy("reads.rs").replaceAll("    ", "\t"),
  "crlf.ts": copy("rehearsal.ts").replaceAll("\n", "\r\n"),
  "typeset.md": copy("changelog.md")
    .replaceAll("'", "’")
    .replace("a new sandbox.", "a “new” sandbox — at once…"),
  "limits.tsv": "thing\tlimit\tunit\nfile\t32\tMiB\none change\t48\tMiB\nresults\t100\tlines\n",
}

/** The file with each `from`, which it must have once, replaced by the `to` that follows it. */
export function changed(name, ...pairs) {
  let text = FILES[name]
  for (let at = 0; at < pairs.length; at += 2) {
    const parts = text.split(pairs[at])
    if (parts.length !== 2) throw new Error(`${name} does not have ${pairs[at]} once`)
    text = parts.join(pairs[at + 1])
  }
  return { [name]: text }
}
