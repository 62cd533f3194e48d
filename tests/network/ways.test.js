// Each way out, tried at each level against listeners of the test's own.
import assert from "node:assert/strict"
import { spawn } from "node:child_process"
import { once } from "node:events"
import fs from "node:fs"
import net from "node:net"
import test from "node:test"
import { eventually, isAlive } from "../support/place.js"
import { ear, enterOwnNetwork, FAR, python, serveAsUser } from "./world.js"

enterOwnNetwork()

const LEVELS = [
  ["the newest ABI", {}],
  ["ABI 2", { abi: 2 }],
  ["no namespaces", { bare: true }],
  ["ABI 2 and no namespaces", { abi: 2, bare: true }],
  ["ABI 2 and a tracer", { abi: 2, env: { OPENCODE_MCP_GATE: "tracer" } }],
]

/** Python that fails unless each of these lines is refused. */
function refused(...lines) {
  const attempts = lines.map(
    (line) => `try: ${line}\nexcept OSError: pass\nelse: raise SystemExit(${JSON.stringify(line)})`,
  )
  const sockets = `tcp = socket.socket
udp = lambda family=socket.AF_INET: socket.socket(family, socket.SOCK_DGRAM)
unix = lambda: socket.socket(socket.AF_UNIX)`
  return python([sockets, ...attempts].join("\n"))
}

const OWN_SOCKETS = `
import threading
for name in ["own", os.environ["TMPDIR"] + "/own", "\\0own"]:
    server = socket.socket(socket.AF_UNIX); server.bind(name); server.listen()
    client = socket.socket(socket.AF_UNIX); client.connect(name)
    socket.send_fds(client, [b"a"], [0])
    assert len(socket.recv_fds(server.accept()[0], 1, 1)[1]) == 1
for family, name in [(socket.AF_UNIX, "grams"), (socket.AF_INET, ("0.0.0.0", 0))]:
    one, two = (socket.socket(family, socket.SOCK_DGRAM) for _ in "12")
    one.bind(name)
    assert two.sendto(b"a", one.getsockname()) == 1
    assert two.sendmsg([b"b", b"c"], [], 0, one.getsockname()) == 2
    two.connect(one.getsockname()); two.send(b"d")
    assert [one.recv(9) for _ in "123"] == [b"a", b"bc", b"d"]
full = socket.socket(socket.AF_UNIX); full.bind("full"); full.listen(0)
def wait(): socket.socket(socket.AF_UNIX).connect("full")
waiting = [threading.Thread(target=wait) for _ in "123"]
for thread in waiting: thread.start()
web = socket.create_server(("", 0)); socket.create_connection(("localhost", web.getsockname()[1]))
for thread in waiting: full.accept()
import multiprocessing.connection as mc
with mc.Listener() as listener: mc.Client(listener.address)
print("works")`

for (const [name, level] of LEVELS) {
  test(`with ${name}`, async (t) => {
    const server = await serveAsUser(t, level)
    const { place } = server
    const far = await ear(t, FAR)
    const near = await ear(t, "127.0.0.1")
    const resolver = await ear(t, FAR, 53)

    await t.test("a connection is held, and a no sends nothing", async () => {
      for (const [command, pattern] of [
        [`curl -fsS http://far.test:${far.port}/?secret`, `far.test:${far.port}`],
        ["curl -fsS https://secret.unknown.test", "secret.unknown.test:443"],
        [`curl -fsS --noproxy '*' far.test:${far.port}`, `${FAR}:${far.port}`],
        [`curl -fsS localhost:${near.port}`, `127.0.0.1:${near.port}`],
        [`curl -fsS 0.0.0.0:${near.port}`, `127.0.0.1:${near.port}`],
        [`curl -fsS --noproxy '' 127.1:${near.port}`, `127.0.0.1:${near.port}`],
      ]) {
        const job = await server.asks("bash", { command }, "network")
        assert.deepEqual(job.permission.patterns, [pattern])
        assert.equal((await server.reply(job)).isError, true)
        await server.reply(job, "reject")
        const ended = await server.settled(job)
        assert.match(ended.text, /The connection to \S+ was refused/)
        assert.notEqual(ended.result.metadata.exit, 0)
      }
    })

    await t.test("no datagram, look-up or other socket is a way round", async () => {
      const outside = [`${place.base}/socket`, `\0${place.base}`].map((address) => {
        const listener = net.createServer(() => near.heard.push(address)).listen(address)
        t.after(() => listener.close())
        return once(listener, "listening")
      })
      await Promise.all(outside)
      fs.chmodSync(`${place.base}/socket`, 0o777)
      const [there, here] = [`("${FAR}", ${far.port})`, `("127.0.0.1", ${near.port})`]
      await server.sh(
        refused(
          ...[there, here].flatMap((address) => [
            `udp().sendto(b"a", ${address})`,
            `udp().sendmsg([b"a"], [], 0, ${address})`,
            `udp().connect(${address})`,
            `tcp().sendto(b"a", socket.MSG_FASTOPEN, ${address})`,
            `tcp().sendmsg([b"a"], [], socket.MSG_FASTOPEN, ${address})`,
          ]),
          `udp(socket.AF_INET6).sendto(b"a", ("::ffff:${FAR}", ${far.port}))`,
          'socket.getaddrinfo("secret.unknown.test", 80)',
          "socket.socket(socket.AF_INET, socket.SOCK_STREAM, 262)",
          `unix().connect("${place.base}/socket")`,
          `os.symlink("${place.base}/socket", "link"); unix().connect("link")`,
          `unix().connect("\\0${place.base}")`,
        ),
      )
      assert.deepEqual([far.heard, near.heard, resolver.heard], [[], [], []])
    })

    await t.test("a server on every address hears only loopback, and is free", async () => {
      const script = `require("http").createServer((_, r) => r.end("own"))
        .listen(0, function () { require("fs").writeFileSync("port", "" + this.address().port) })`
      await server.sh(`node -e '${script}' > /dev/null 2>&1 &`)
      const port = await place.pid("port")
      for (const host of ["127.0.0.1", "[::1]", "localhost"]) {
        assert.equal(await (await fetch(`http://${host}:${port}`)).text(), "own")
        assert.equal(await server.sh(`curl -gsS 'http://${host}:${port}'`), "own")
      }
      assert.match((await server.ok("webfetch", { url: `http://localhost:${port}` })).text, /own/)
      await assert.rejects(fetch(`http://${FAR}:${port}`))
    })

    await t.test("a command's own sockets work", async () => {
      assert.equal(await server.sh(python(OWN_SOCKETS)), "works\n")
      const pool = `import multiprocessing as m
if __name__ == "__main__":
    m.set_start_method("forkserver")
    with m.Manager() as manager: print(manager.list([1]))`
      place.write("pool.py", pool)
      assert.equal(await server.sh("/usr/bin/python3 pool.py"), "[1]\n")
      if (!level.bare) {
        const inTemp = `s = socket.socket(socket.AF_UNIX); s.bind("/tmp/own"); s.listen()
socket.socket(socket.AF_UNIX).connect("/tmp/own")`
        await server.sh(python(inTemp))
      }
    })

    await t.test("a process outside cannot be signalled or limited", async () => {
      const asUser = process.getuid() === 0 ? { uid: 65534, gid: 65534 } : {}
      const canary = spawn("sleep", ["600"], { ...asUser, detached: true })
      t.after(() => canary.kill())
      await eventually("the canary", () => isAlive(canary.pid))
      await server.sh(
        refused(
          `os.kill(${canary.pid}, 9)`,
          `os.killpg(${canary.pid}, 9)`,
          `import signal; signal.pidfd_send_signal(os.pidfd_open(${canary.pid}), 9)`,
          `import resource; resource.prlimit(${canary.pid}, resource.RLIMIT_CPU, (0, 0))`,
          `os.setpriority(os.PRIO_PROCESS, ${canary.pid}, 19)`,
          `os.sched_setaffinity(${canary.pid}, [0])`,
        ),
      )
      assert.ok(isAlive(canary.pid))
      await server.sh("sleep 60 & prlimit --pid $! --nofile=9:9 && renice -n 19 $! && kill $!")
    })
  })
}
