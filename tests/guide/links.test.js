// The manual's links, and the pages that the code and its messages name.
import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"
import { test } from "node:test"
import { repository } from "../support/place.js"

const read = (file) => fs.readFileSync(path.join(repository, file), "utf8")
const exists = (file) => fs.existsSync(path.join(repository, file))
const prose = (page) => read(page).replace(/^```[\s\S]*?^```$/gm, "")

function filesIn(folder, ending) {
  const pattern = `${folder}/**/*${ending}`
  return fs.globSync(pattern, { cwd: repository })
}

/** As GitHub makes them from the headings. */
function anchorsOf(page) {
  const headings = [...prose(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) => heading)
  const kept = headings.map((heading) => heading.toLowerCase().replace(/[^\w -]/g, ""))
  return kept.map((heading) => heading.replaceAll(" ", "-"))
}

function linksOf(page) {
  const targets = [...prose(page).matchAll(/\]\((?!https:)([^)]+)\)/g)]
  return targets.map(([, target]) => {
    const [file, anchor] = target.split("#")
    return { page, file: file ? path.join(path.dirname(page), file) : page, anchor }
  })
}

test("every link leads to a page and a heading", () => {
  const links = ["README.md", ...filesIn("docs", ".md")].flatMap(linksOf)
  const works = ({ file, anchor }) => exists(file) && (!anchor || anchorsOf(file).includes(anchor))
  assert.deepEqual(
    links.filter((link) => !works(link)),
    [],
  )
})

test("the README lists every page", () => {
  const listed = new Set(linksOf("README.md").map(({ file }) => file))
  assert.deepEqual([...new Set(filesIn("docs", ".md")).difference(listed)], [])
})

test("every page that the code names exists", () => {
  const named = filesIn("src", ".rs").flatMap((file) => read(file).match(/docs\/\w+\.md/g) ?? [])
  assert.ok(named.length > 0)
  assert.deepEqual(
    named.filter((page) => !exists(page)),
    [],
  )
})
