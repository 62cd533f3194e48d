// What a person does: look at a change to a whole tree, take it back, and let a connection go on.
import assert from "node:assert/strict"
import { Tab } from "../../console/support.js"
import { eventually } from "../../support/place.js"
import { flush, git } from "../inputs.js"
import { expectIn } from "../jobs.js"
import { number } from "../markdown.js"
import { Daemon } from "../ours.js"
import { quiet } from "../processes.js"
import { timed } from "../samples.js"
import { outside, website } from "./calls.js"

/** The project must be as its last commit has it, and stays so. */
export async function* reviewRows(scope, { place, names }, size) {
  const daemon = await Daemon.start(scope, place)
  const tools = await (await daemon.claim(place.root)).begin()
  const tab = await Tab.pair(place)
  await tools.shell("true")
  const [, project, thread] = await tab.until("#/", /#\/chat\/([\w-]+)\/([\w-]+)/)

  async function change(command) {
    const { job_id, result } = await tools.shell(command)
    assert.equal(result.metadata.exit, 0, result.output)
    // It waits until the changes are stored.
    await place.run(["log"])
    flush(place)
    return job_id
  }
  async function cli(...words) {
    const { code, stdout, stderr } = await place.run(words)
    assert.equal(code, 0, stderr)
    return { text: stdout }
  }
  const page = async (name) => ({ text: (await tab.view(`#/${name}/${project}/${thread}`)).html })
  const shows = (words, work) => () => timed(work, (reply) => expectIn(reply, words))
  const isClean = () => assert.equal(git(place, "status", "--short"), "")
  const undoing = (command, undo) => async () => {
    const id = await change(command)
    return timed(() => undo(id), isClean)
  }
  const undoRow = (work, command) => ({
    work,
    against: "`git checkout`, then `sync`",
    ways: Object.entries({
      Reference: undoing(command, () => outside(place, "git checkout . && sync -f .")),
      CLI: undoing(command, (id) => cli("undo", id)),
      Console: undoing(command, (id) => tab.post("act", { op: "undo", project, id })),
    }),
  })

  const files = `${number(names.length)} files`
  const rewrite = "find tree -type f -exec sed -i '1i// Rewritten.' {} +"
  const id = await change(rewrite)
  await quiet(daemon.child.pid)
  const count = `${names.length} files changed`
  yield {
    work: `A line added to ${files}: the diff`,
    against: "`git diff`",
    ways: Object.entries({
      Reference: shows(names.at(-1), () => outside(place, "git diff")),
      CLI: shows(names.at(-1), () => cli("diff")),
      Console: shows(count, () => page("changes")),
    }),
  }
  yield {
    work: `A line added to ${files}: the list of jobs`,
    against: "`git status`",
    ways: Object.entries({
      Reference: shows(names[0], () => outside(place, "git status --short")),
      CLI: shows(id, () => cli("log")),
      Console: shows(id, () => page("chat")),
    }),
  }
  await cli("undo", id)
  yield undoRow(`A line added to ${files}: undo`, rewrite)
  yield undoRow(`Removing ${files}: undo`, "rm -r tree")
  if (size > 0) return

  const curl = `curl -sS ${await website(scope)}`
  const isAnswered = ({ text }) => assert.match(text, /^\.$/m)
  const waiting = async () => (await daemon.control("approvals", { watching: true })).requests[0]
  const allowing = (allow) => async () => {
    // While someone watches, the call waits for the answer.
    await waiting()
    const call = tools.shell(curl)
    const { id } = await eventually("a request", waiting)
    return timed(() => allow(id).then(() => call), isAnswered)
  }
  yield {
    work: "A yes to a held connection, until its result",
    against: "`curl` outside",
    ways: Object.entries({
      Reference: () => timed(() => outside(place, curl), isAnswered),
      CLI: allowing((id) => cli("approve", id)),
      Console: allowing((id) => tab.post("act", { op: "answer", id, verdict: "once" })),
      "`/control`": allowing((id) =>
        daemon.control("approve", { permission_id: id, reply: "once" }),
      ),
    }),
  }
}
