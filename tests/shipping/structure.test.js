// The rules that can be read off the source: imports run one way, and Linux is in one place.
import assert from "node:assert/strict"
import { readdirSync, readFileSync } from "node:fs"
import { dirname, join } from "node:path"
import { test } from "node:test"

const ROOT = join(import.meta.dirname, "../..")

const LINUX_ONLY = [
  /"\/proc\b/,
  /\b(openat2|renameat2|fallocate|memfd_create|pidfd_\w+|prctl|ptrace|inotify)\s*(\(|::)/,
  /\b(F_OFD_\w+|FICLONE|O_PATH|O_TMPFILE|CLONE_NEW\w+|PR_[SG]ET_\w+|SYS_[a-z]\w+)\b/,
  /\b(landlock|seccompiler)::/,
  /\b(libc::syscall|nix::mount|nix::sched|os::linux)\b/,
]

/** The text of each file under `folder` whose name ends so, by its path. */
function read(folder, ending) {
  const names = readdirSync(join(ROOT, folder), { recursive: true }).filter((name) =>
    name.endsWith(ending),
  )
  return new Map(
    names
      .sort()
      .map((name) => [join(folder, name), readFileSync(join(ROOT, folder, name), "utf8")]),
  )
}

const COMMENT_OR_LITERAL =
  /\/\/.*|\/\*[\s\S]*?\*\/|\bb?r(#*)"[\s\S]*?"\1|"(?:\\[\s\S]|[^"\\])*"|'(?:\\.|[^'\\])'/g
const withoutComments = (text) =>
  text.replace(COMMENT_OR_LITERAL, (found) => (found.startsWith("/") ? "" : found))
const codeOnly = (text) => text.replace(COMMENT_OR_LITERAL, "")

/** The files that a build without tests compiles, by module path, such as `crate::chat::turn`. */
function rustModules(files) {
  const modules = new Map()
  const add = (name, file) => {
    // rustfmt closes a top-level block in the first column.
    const text = files.get(file).replace(/^#\[cfg\(test\)\]\n(.*;$|[\s\S]*?^\}$)/gm, "")
    const code = codeOnly(text)
    modules.set(name, { file, text, code, ...rustUses(code) })
    const folder = file.replace(/(\/lib|\/mod)?\.rs$/, "")
    for (const [, child] of code.matchAll(/\bmod (\w+);/g)) {
      const leaf = `${folder}/${child}.rs`
      add(`${name}::${child}`, files.has(leaf) ? leaf : `${folder}/${child}/mod.rs`)
    }
  }
  add("crate", "src/lib.rs")
  return modules
}

/** Every path that the code names, and the path behind each name that a `use` brings in. */
function rustUses(code) {
  const USE = /\buse\s+([\w\s:{},*]+);/g
  const paths = []
  const aliases = new Map()
  for (const [, tree] of code.matchAll(USE)) {
    for (const leaf of flatten(tree)) {
      const [path, alias] = leaf.split(" as ")
      const segments = path.replace(/::self$/, "").split("::")
      paths.push(segments)
      aliases.set(alias ?? segments.at(-1), segments)
    }
  }
  for (const [path] of code.replace(USE, "").matchAll(/\b\w+(::\w+)+/g))
    paths.push(path.split("::"))
  return { paths, aliases }
}

/** `a::{b, c::{d}}` is `a::b` and `a::c::d`. */
function flatten(tree) {
  const INNERMOST = /([\w:]*)\{([^{}]*)\}/
  const items = (list) => list.split(",").flatMap((item) => item.trim() || [])
  let flat = tree
  while (INNERMOST.test(flat)) {
    flat = flat.replace(INNERMOST, (_, prefix, list) => items(list).map((item) => prefix + item))
  }
  return items(flat)
}

/** The module or item that a path leads to, through any re-exports. Nothing for another crate's. */
function resolve(modules, from, path) {
  let module = from
  for (const [index, segment] of path.entries()) {
    const alias = modules.get(module).aliases.get(segment)
    if (segment === "crate") module = "crate"
    else if (segment === "super") module = module.replace(/::\w+$/, "")
    else if (modules.has(`${module}::${segment}`)) module = `${module}::${segment}`
    else if (alias && alias[0] !== segment)
      return resolve(modules, module, [...alias, ...path.slice(index + 1)])
    else if (segment !== "self") return index === 0 ? undefined : { module, item: segment }
  }
  return { module }
}

/** For each file, the files that define what it names or re-exports. */
function rustImports(modules) {
  const graph = new Map()
  for (const [name, { file, paths }] of modules) {
    const items = paths.map((path) => resolve(modules, name, path)).filter((found) => found?.item)
    const files = items.map(({ module }) => modules.get(module).file)
    graph.set(file, new Set(files.filter((other) => other !== file)))
  }
  return graph
}

function typescriptImports(files) {
  const graph = new Map()
  for (const [file, text] of files) {
    const named = [...text.matchAll(/\b(?:from|import)\s*\(?"(\.[^"]*)"/g)].map(([, path]) =>
      join(dirname(file), path),
    )
    const candidates = named.flatMap((path) => [path, `${path.replace(/\.js$/, "")}.ts`])
    graph.set(file, new Set(candidates.filter((path) => files.has(path))))
  }
  return graph
}

/** The shortest circle through each file that is on one, each named once. */
function circles(graph) {
  const found = new Map()
  for (const start of graph.keys()) {
    const routes = new Map([[start, [start]]])
    for (const [file, route] of routes) {
      if (graph.get(file).has(start)) {
        const members = route.toSorted().join()
        if (!found.has(members)) found.set(members, [...route, start].join(" -> "))
        break
      }
      for (const next of graph.get(file)) {
        if (!routes.has(next)) routes.set(next, [...route, next])
      }
    }
  }
  return [...found.values()]
}

/** The same graph, of the folders and the single files that lie directly in `src`. */
function byFolder(graph) {
  const top = (file) => file.split("/")[1]
  const folders = new Map([...graph.keys()].map((file) => [top(file), new Set()]))
  for (const [file, others] of graph) {
    for (const other of others) if (top(other) !== top(file)) folders.get(top(file)).add(top(other))
  }
  return folders
}

/** The names that more than one file gives to a `pub` type. */
function sharedNames(modules) {
  const TYPE = /^pub (?:struct|enum|trait|type) (?!Result\b)(\w+)/gm
  const types = [...modules.values()].flatMap(({ file, code }) =>
    [...code.matchAll(TYPE)].map(([, name]) => ({ name, file })),
  )
  return [...Map.groupBy(types, ({ name }) => name)]
    .filter(([, same]) => same.length > 1)
    .map(([name, same]) => `${name}: ${same.map(({ file }) => file).join(", ")}`)
}

const isLinux = (file) => file.startsWith("src/linux/")

function linuxElsewhere(modules) {
  return [...modules.values()]
    .filter(({ file }) => !isLinux(file))
    .flatMap(({ file, text, paths }) => {
      const imported = paths.map((path) => `${path.join("::")}::`)
      const searched = [withoutComments(text), ...imported].join("\n")
      const found = LINUX_ONLY.flatMap((pattern) => searched.match(pattern)?.[0] ?? [])
      return found.map((thing) => `${file}: ${thing}`)
    })
}

function importsOfLinux(modules) {
  const imports = [...rustImports(modules)].filter(([file]) => isLinux(file))
  return imports.flatMap(([file, others]) =>
    [...others].flatMap((other) => (isLinux(other) ? [] : `${file} -> ${other}`)),
  )
}

const crate = rustModules(read("src", ".rs"))

test("no Rust files import each other in a circle", () => {
  assert.deepEqual(circles(rustImports(crate)), [])
})

test("no folders of src import each other in a circle", () => {
  assert.deepEqual(circles(byFolder(rustImports(crate))), [])
})

test("no two public types share a name", () => {
  assert.deepEqual(sharedNames(crate), [])
})

test("no TypeScript files import each other in a circle", () => {
  assert.deepEqual(circles(typescriptImports(read("adapter", ".ts"))), [])
})

test("what only Linux has is in src/linux", () => {
  assert.deepEqual(linuxElsewhere(crate), [])
})

test("src/linux imports nothing from the rest of the crate", () => {
  assert.deepEqual(importsOfLinux(crate), [])
})

test("each check finds its fault in a sample, and overlooks comments and tests", () => {
  const sample = rustModules(
    new Map([
      ["src/lib.rs", "mod a;\nmod b;\nmod c;\nmod linux;\n#[cfg(test)]\nmod tests;\n"],
      ["src/a/mod.rs", "mod one;\npub use one::{One as First};\n"],
      [
        "src/a/one.rs",
        'use crate::{b::{self}};\npub struct One(b::Two);\nconst P: &str = "/proc/self";\n',
      ],
      ["src/b.rs", "pub struct Two(Box<super::a::First>, crate::c::Three);\n"],
      [
        "src/c.rs",
        "// crate::b::Two prctl()\n#[cfg(test)]\nmod tests {\n    use crate::b::Two;\n}\n",
      ],
      ["src/linux/mod.rs", "use crate::c::Three;\nuse landlock::ABI;\npub enum Two {}\n"],
    ]),
  )
  assert.deepEqual(circles(rustImports(sample)), ["src/a/one.rs -> src/b.rs -> src/a/one.rs"])
  assert.deepEqual(circles(byFolder(rustImports(sample))), ["a -> b.rs -> a"])
  assert.deepEqual(sharedNames(sample), ["Two: src/b.rs, src/linux/mod.rs"])
  assert.deepEqual(linuxElsewhere(sample), ['src/a/one.rs: "/proc'])
  assert.deepEqual(importsOfLinux(sample), ["src/linux/mod.rs -> src/c.rs"])

  const scripts = new Map([
    ["a.ts", 'import type { B } from "./in/b"'],
    ["in/b.ts", 'export const load = () => import("../a.ts")'],
  ])
  assert.deepEqual(circles(typescriptImports(scripts)), ["a.ts -> in/b.ts -> a.ts"])
})
