// What the console shows of shared projects, whose chats outlast their threads and the daemon.
import assert from "node:assert/strict"
import { test } from "node:test"
import { output } from "../clients/support.js"
import { LOCAL, openChat, share, sharingPlace, stranger } from "../share/support.js"
import { Daemon } from "../support/servers.js"
import { Tab } from "./support.js"

test("idle chats show after a restart, and a worktree's job can be undone", async (t) => {
  const place = sharingPlace(t, { files: { "a.txt": "alpha\n" } })
  for (const words of ["init -q", "add .", "-c user.name=a -c user.email=a@a commit -qm a"]) {
    await output(place, words.split(" "), { program: "git" })
  }
  await share(place, [...LOCAL, "--keep"])
  const caller = await stranger(place)
  const quiet = await openChat(caller)
  const apart = await openChat(caller, { worktree: true })
  const { job_id } = await apart.ok("write", { filePath: "b.txt", content: "beta\n" })
  const command = await apart.ok("bash", { command: "echo hello" })
  await apart.ok("read", { filePath: "b.txt" })
  await output(place, ["stop", "--force"])
  await Daemon.start(t, { place })

  const tab = await Tab.pair(place)
  const { html } = await tab.view()
  const row = ({ scope }) => new RegExp(`"#/chat/([^/]+)/${scope.thread_id}".*?</a>`).exec(html)
  assert.match(row(quiet)[0], /idle.*No job yet/)
  assert.match(row(apart)[0], /idle.*b\.txt/)
  assert.match(row(apart)[0], new RegExp(`Chat ${/<h2>project on \S+chat-(\w+)/.exec(html)[1]}<`))
  assert.ok(!html.includes(apart.scope.turn_id))

  const project = row(apart)[1]
  const changes = async () => (await tab.view(`#/changes/${project}/${apart.scope.thread_id}`)).html
  assert.match(await changes(), /beta/)
  assert.equal((await tab.post("act", { op: "undo", project, id: job_id })).notice, "Undone.")
  assert.match(await changes(), /No file has changed/)
  assert.match((await tab.view()).html, /Your undos.*undo <code>write b\.txt</)
  const page = (await tab.view(`#/job/${project}/${command.job_id}`)).html
  assert.match(page, /The output is no longer kept/)
  assert.doesNotMatch(page, /undone/)
})

test("the AI's reason stands apart, and a process that the user stopped says so", async (t) => {
  const place = sharingPlace(t)
  await share(place, [...LOCAL, "--keep"])
  const chat = await openChat(await stranger(place))
  await chat.call("opencode_unsandboxed", { command: "true", reason: "Fine.\nIt is safe." })
  const started = await chat.ok("opencode_process_start", { command: "sleep 600" })
  const tab = await Tab.pair(place)
  const { html } = await tab.view()
  assert.match(html, /<pre>true<\/pre>.*"warning">It runs outside.*own words.*<blockquote>/)
  assert.match(html, /<blockquote><bdi>&quot;Fine\. It is safe\.&quot;<\/bdi>/)

  await tab.post("act", { op: "stop_process", id: started.result.metadata.process_id })
  await tab.until(/#\/chat\/[^"]+/.exec(html)[0], /stopped by you/)
})
