// Ordinary programs behave behind the gate as they do outside it.
import assert from "node:assert/strict"
import { execFile } from "node:child_process"
import fs from "node:fs"
import path from "node:path"
import test from "node:test"
import { promisify } from "node:util"
import { ALLOW_ALL, Place } from "../support/place.js"
import { serve } from "../support/servers.js"

const BUILDS = [
  "cc -o under-listener under-listener.c",
  "cc -pthread -o storm storm.c",
  "cc -g -o debugged leak.c",
  "cc -fsanitize=address -o leak leak.c",
  "go build -o storm-go storm.go",
  "javac Storm.java",
]
const BESIDE_CHILDREN =
  "for n in $(seq 60); do sleep 0.00$n & true & echo $n > a; echo $n >> all; done; wait"
const MAKEFILE =
  "all: $(shell seq 60)\n$(shell seq 60):\n\t$(file > $@.made,$@)\n\t@mv $@.made $@.moved\n"
const GDB = "gdb -nx -batch -ex 'break main' -ex run -ex 'print count' -ex continue"

/** Each prints its second part. */
const UNDER_SIGNALS = {
  dash: [`dash -ec '${BESIDE_CHILDREN}'; wc -l < all; rm all`, "60\n"],
  bash: [`bash -ec '${BESIDE_CHILDREN}'; wc -l < all; rm all`, "60\n"],
  "make -j": ["make -sj8 && cat *.moved | wc -l", "60\n"],
  "C, in threads and in a fork": ["./storm", "0 failed\n"],
  Python: ["/usr/bin/python3 storm.py", "done\n"],
  "a wait for a pipe's reader": ["/usr/bin/python3 pipe.py", "EINTR\n"],
  Node: ["node storm.cjs", "done\n"],
  Java: ["java -XX:-UsePerfData Storm 2>&1 | grep -v '^Picked up'", "done\n"],
  Go: ["./storm-go", "done\n"],
}

test("the gate does not show", async (t) => {
  const built = new Place(t, { files: { Makefile: MAKEFILE } })
  fs.cpSync(path.join(import.meta.dirname, "programs"), built.root, { recursive: true })
  const build = (line) =>
    promisify(execFile)("sh", ["-c", line], { cwd: built.root, env: built.env })
  await Promise.all(BUILDS.map(build))

  async function open(t, { env, launch }) {
    const place = new Place(t, { env: { ...ALLOW_ALL, ...env } })
    fs.cpSync(built.root, place.root, { recursive: true })
    const server = await serve(t, { place, launch })
    for (const [name, [command, output]] of Object.entries(UNDER_SIGNALS)) {
      await t.test(`${name}, under signals`, async () => {
        assert.equal(await server.sh(command), output)
      })
    }
    return server
  }

  await t.test("by default", async (t) => {
    const server = await open(t, {})
    await t.test("gdb runs a program to a breakpoint and to its end", async () => {
      assert.match(await server.sh(`${GDB} --args ./debugged a b`), /\$1 = 3\n.*exited normally/s)
    })
    await t.test("the leak check passes a sound program and finds a leak", async () => {
      assert.equal(await server.sh("./leak; echo $?"), "0\n")
      assert.match(await server.sh("! ./leak yes"), /byte\(s\) leaked in \d+ allocation/)
    })
    await t.test("signals do no harm after a debugger has run", async () => {
      assert.equal(await server.sh(`${GDB} ./debugged > /dev/null 2>&1; ./storm`), "0 failed\n")
    })
    await t.test("a program is not traced for its parent's handler", async () => {
      const status = await server.sh("dash -c '(grep TracerPid /proc/self/status); true'")
      assert.equal(status, "TracerPid:\t0\n")
    })
  })

  for (const [name, options] of Object.entries({
    "under the tracer": { env: { OPENCODE_MCP_GATE: "tracer" } },
    "under another listener": { launch: (line) => [built.path("under-listener"), ...line] },
  })) {
    await t.test(name, async (t) => {
      const server = await open(t, options)
      await t.test("gdb and the leak check say that they cannot trace", async () => {
        assert.match(await server.sh(`${GDB} ./debugged; true`), /ptrace: Operation not permitted/)
        assert.match(await server.sh("! ./leak"), /LeakSanitizer does not work under ptrace/)
      })
      await t.test("a sanitizer build runs without its leak check", async () => {
        assert.equal(await server.sh("ASAN_OPTIONS=detect_leaks=0 ./leak; echo $?"), "0\n")
      })
    })
  }
})
