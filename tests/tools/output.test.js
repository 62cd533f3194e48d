// A command's output arrives, and its input can end.
import assert from "node:assert/strict"
import fs from "node:fs"
import test from "node:test"
import { ALLOW_ALL, eventually, UNTIL_GO } from "../support/place.js"
import { serve } from "../support/servers.js"

// The system's Python: a version manager's shim would look for its files in the throw-away home.
const PYTHON = "/usr/bin/python3"

for (const budget of ["65536", "4096"]) {
  test(`a long line shows its end in a reply of ${budget} bytes`, async (t) => {
    const server = await serve(t, { env: { ...ALLOW_ALL, OPENCODE_MCP_REPLY_BYTES: budget } })
    for (const [piece, count, end] of [
      ["x", 60000, "END\n"],
      ["x", 60000, "END"],
      ["x", 60000, "END\n\nshort\n"],
      ["x", 60000, "END\r\n"],
      ["x", 51200, "END\n"],
      ["x", 1e6, "END\n"],
      ["😀", 20000, "END\n"],
      ['"', 60000, "END\n"],
      [Buffer.of(0xff), 20000, "END\n"],
    ]) {
      const line = Buffer.alloc(Buffer.byteLength(piece) * count, piece)
      const content = Buffer.concat([line, Buffer.from(end)])
      server.place.write("f", content)
      const { text, result } = await server.ok("bash", { command: "cat f" })
      assert.ok(text.endsWith(String(piece).repeat(50) + end), text.slice(-200))
      assert.ok(fs.readFileSync(result.metadata.outputPath).equals(content))
    }
  })
}

test("processes", async (t) => {
  const server = await serve(t, { env: ALLOW_ALL })
  const start = async (command, tty) =>
    (await server.ok("opencode_process_start", { command, tty })).result.process_id
  const io = (process_id, input) => server.call("opencode_process_io", { process_id, ...input })
  async function readUntil(process_id, isDone, first) {
    let output = ""
    let input = first
    return eventually("the process's output", async () => {
      const reply = await io(process_id, input)
      assert.equal(reply.isError, false, reply.text)
      input = undefined
      output += reply.output
      return isDone({ ...reply, output }) && output
    })
  }
  const ended = ({ running }) => !running

  await t.test("Python's output arrives without a terminal", async () => {
    const script = `${PYTHON} -c 'import time; print("ready"); time.sleep(600)'`
    await readUntil(await start(script), ({ output }) => output.includes("ready"))
    const { text } = await server.ok("bash", { command: `(sleep 0.1; ${script}) &` })
    const [child] = /proc_\w+/.exec(text)
    await readUntil(child, ({ output }) => (text + output).includes("ready\n"))
  })

  await t.test("one that has been silent comes with a hint", async () => {
    assert.match((await io(await start("sort"), { wait_seconds: 0.01 })).text, /tty.*close_input/)
  })

  await t.test("input can be closed", async () => {
    for (const tty of [false, true]) {
      for (const input of ["b\na\n", "b\na", undefined]) {
        const id = await start("sort | tr ab AB; echo done", tty)
        const output = await readUntil(id, ended, { input, close_input: true })
        assert.ok(output.endsWith(input ? "A\nB\ndone\n" : "done\n"), output)
      }
    }
    const input = "a\n".repeat(50000)
    assert.equal(
      await readUntil(await start("wc -l"), ended, { input, close_input: true }),
      "50000\n",
    )
  })

  await t.test("closed input takes no more, and the next command has its own", async () => {
    const process_id = await start("cat; echo closed; sleep 600")
    await readUntil(process_id, ({ output }) => output === "closed\n", { close_input: true })
    await server.fails("opencode_process_io", { process_id, input: "a\n" }, /has been closed/)
    assert.equal((await io(process_id, { close_input: true, wait_seconds: 0 })).running, true)
    await server.call("opencode_process_stop", { process_id })
    await readUntil(await start("cat"), ({ output }) => output === "a\n", { input: "a\n" })
  })
})

test("escapes and redraws are stripped, for commands and processes alike", async (t) => {
  const server = await serve(t, { env: ALLOW_ALL })
  const { place } = server
  for (const [written, shown] of [
    ["\x1b[1;32mok\x1b(B\x1b[m\t語\n", "ok\t語\n"],
    ["get  1%\rget 50%\rget 100%\ndone\n", "get 100%\ndone\n"],
    ["⠋ wait\x1b[2K\x1b[1G⠙ wait\x1b[2K\x1b[1Gadded 3\n", "added 3\n"],
    ["kept\na 1\nb 1\n\x1b[2A\x1b[Ja 2\nb 2\n", "kept\na 2\nb 2\n"],
    ["a 1\nb 1\n\x1b[2A\x1b[2K\ra 2\r\x1b[2Bend\n", "a 2\nb 1\nend\n"],
    ["work |\b/\b-\bok\n", "work ok\n"],
    ["\x1b]8;;http://x.test\x1b\\link\x1b]8;;\x1b\\ \x1b]0;title\x07\n", "link \n"],
    ["error\n\x1b[2J\x1b[3J\x1b[Hagain\n", "error\nagain\n"],
    ["\x1b]never ended\nnext\n", "\nnext\n"],
    [`${"\r9% of it".repeat(40000)}\r100% of it\n`, "100% of it\n"],
  ]) {
    place.write("f", written)
    assert.equal(await server.sh("cat f"), shown)
    for (const tty of [false, true]) {
      const { result } = await server.ok("opencode_process_start", { command: "cat f", tty })
      const input = { process_id: result.process_id, until_exit: true }
      assert.equal((await server.call("opencode_process_io", input)).output, shown, `tty ${tty}`)
    }
  }
  assert.equal(await server.sh(String.raw`printf 'a\r\nb\0'`), "a\r\nb\0")

  // The last redraw comes only once the first version has been sent on, and saved.
  const lines = "line\n".repeat(40000)
  place.write("f", lines)
  const command = String.raw`cat f; printf '1%%'; ${UNTIL_GO}; printf '\r100%%\n'`
  const onprogress = ({ message }) => message.endsWith("1%") && place.write("go", "")
  const { result } = await server.call("bash", { command }, { onprogress })
  assert.ok(result.output.endsWith("line\n100%\n"))
  assert.equal(fs.readFileSync(result.metadata.outputPath, "utf8"), `${lines}100%\n`)
})

test("on a pipe, text before a CR goes only if it is plainly redrawn", async (t) => {
  const server = await serve(t, { env: ALLOW_ALL, files: { dos: "alpha\r\nbeta\r\n" } })
  const shown = (written) => {
    server.place.write("f", written)
    return server.sh("cat f")
  }
  assert.equal(await server.sh(`awk '{print $0 " ok"}' dos`), "alpha\r ok\nbeta\r ok\n")
  assert.equal(await server.sh("paste dos dos"), "alpha\r\talpha\r\nbeta\r\tbeta\r\n")
  assert.equal(await server.sh("grep --color=always 'al.*' dos"), "alpha\r\n")
  for (const data of [
    "id,name\r1,ann\r2,bob\r",
    "1,10%\r2,20%\r3,30%\n",
    "1/2/2020 5\r1/3/2020 6\r",
    "line 1\rline 2\r\rline 3\n",
    "a\r \nb\r\r\n",
    "alpha\r|alpha\r\n",
    "- one\r- two\r### three\r### four\n",
    "get 50%\rerror: no space\n",
    "row\r".repeat(3000),
  ])
    assert.equal(await shown(data), data)

  const curl = (n) =>
    ` ${n} 1024k   ${n}  512k    0     0   100k      0  0:00:10  0:00:05  0:00:05  100k`
  for (const [version, last = `${version(99)}\n`] of [
    [curl],
    [(n) => `Receiving objects:  ${n}% (${n}/100), 1.${n} MiB | 2.00 MiB/s`],
    [(n) => `remote: Counting objects:  ${n}% (${n}/100)        `],
    [(n) => ` ${n}%|${"█".repeat(n / 10)}| ${n}/100 [00:01<00:01, 9.1it/s]`],
    [(n) => `   ━━━━━━━━╸━━━ ${n}.0/99.0 MB 3.1 MB/s eta 0:00:01`],
    [(n) => `${"#".repeat(n)} ${n}.0%`],
    [(n) => `      1,${n}0,000  ${n}%    1.20MB/s    0:00:01`],
    [(n) => `${"⠋⠙⠹"[n % 3]} step ${n}`],
    [(n) => `wait ${"|/-"[n % 3]}`],
    [(n) => `Processing item ${n}`],
    [(n) => `[${n}/99] cc file${n}.c\x1b[K`, "[99/99] cc file99.c\n"],
  ]) {
    const versions = [10, 11, 50, 99].map(version)
    assert.equal(await shown(`${versions.join("\r")}\n`), last)
    assert.equal(await shown(`\r${versions.join("\r")}\n`), last)
  }
  assert.equal(await shown("  Building [=>  ] 1/5: a\r\x1b[K  Finished\n"), "  Finished\n")
  assert.equal(await shown("busy\r    \rdone\n"), "done\n")

  // Data can look like progress, so the model is told of each guess, and how to get round it.
  const told = async (command) => (await server.ok("bash", { command })).text
  server.place.write("f", "cpu 10%\rcpu 55%\rcpu 7%\r")
  const [, remedy] = /Left out as progress: 2 CR.*`(.*)`/.exec(await told("cat f"))
  assert.equal(await server.sh(`cat f | ${remedy}`), "cpu 10%\ncpu 55%\ncpu 7%\n")
  assert.doesNotMatch(await told(String.raw`printf '\r1%%\r\033[K2%%\na\r\n'`), /Left out/)
})

test("a call waits for a pattern or for the exit", async (t) => {
  const secret = "sk-9fK2mQ7xW4pL8vN3tR6y"
  const server = await serve(t, { env: ALLOW_ALL, files: { ".env": `API_KEY=${secret}\n` } })
  const start = (command, more) => server.ok("opencode_process_start", { command, ...more })
  const io = ({ result: { process_id } }, input) =>
    server.call("opencode_process_io", { process_id, ...input })
  const count = "for n in 1 2 3; do echo $n; sleep 0.03; done"

  const started = await start(`${count}; echo port 80; read; ${count}; read; ${count}; exit 4`, {
    until: String.raw`^port \d+$`,
  })
  assert.match(started.text, /^Started, as process_id \w+\n1\n2\n3\nport 80\n\[Still running.\]$/)
  await server.fails(
    "opencode_process_io",
    { process_id: started.result.process_id, input: "\n", until: "(" },
    /no valid regular expression/,
  )
  const missed = await io(started, { until: "never", wait_seconds: 0 })
  assert.equal(
    missed.text,
    "[No new output. Still running.]\nThe wait timed out. No output has matched the pattern.",
  )
  assert.equal((await io(started, { input: "\n", until: "3" })).text, "1\n2\n3\n[Still running.]")
  const ended = await io(started, { input: "\n", until_exit: true })
  assert.equal(ended.text, "1\n2\n3\n[Ended with exit status 4.]")

  const failed = await start("echo broken; exit 1", { until: "ready" })
  assert.match(failed.text, /^Started.*\nbroken\n\[Ended with exit status 1.\]\nNo output has/)
  const list = await server.call("opencode_job_list", {})
  assert.deepEqual(list.processes, [])
  assert.match((await start("cat", { until: "never", wait_seconds: 0 })).text, /wait timed out/)
  const guessed = await start("cat .env", { until: secret.slice(0, 8) })
  assert.match(guessed.text, /No output has matched/)
})
