// Every byte of the tool list costs a model context on every turn.
import assert from "node:assert/strict"
import test from "node:test"
import { Daemon, serve } from "../support/servers.js"

/** Claude Code cuts a description at about 4,100 characters. */
const LONGEST_DESCRIPTION = 4000
const EVERY_TOOL = { OPENCODE_MCP_LSP: "true" }

for (const [server, most, connect] of [
  ["serve", 20857, async (t) => (await serve(t, { env: EVERY_TOOL })).client],
  ["the daemon", 25440, async (t) => (await Daemon.start(t, { env: EVERY_TOOL })).client()],
]) {
  test(`the list of ${server} fits ${most} bytes, with every tool`, async (t) => {
    const client = await connect(t)
    const list = await client.listTools()
    const bytes = Buffer.byteLength(JSON.stringify(list))
    t.diagnostic(`${bytes} bytes`)
    assert.ok(bytes <= most, `${bytes} bytes`)
    const named = Object.fromEntries(list.tools.map((tool) => [tool.name, tool]))
    assert.ok(named.lsp && named.opencode_permission_reply)
    for (const { name, description, outputSchema } of list.tools) {
      assert.ok(description.length <= LONGEST_DESCRIPTION, name)
      // It would oblige us to send structuredContent.
      assert.equal(outputSchema, undefined, name)
    }
    for (const name of ["read", "bash", "opencode_job_result", "opencode_process_io"]) {
      assert.deepEqual(named[name]._meta, { "anthropic/maxResultSizeChars": 65536 }, name)
    }
    const readOnly = (name) => named[name].annotations.readOnlyHint
    assert.ok(["read", "glob", "grep", "lsp", "todowrite", "opencode_job_result"].every(readOnly))
    assert.ok(!["write", "edit", "apply_patch", "bash", "opencode_process_io"].some(readOnly))
    assert.deepEqual(
      ["write", "edit"].map((name) => named[name].annotations.idempotentHint ?? false),
      [true, false],
    )
    assert.doesNotMatch(
      JSON.stringify(list),
      /first use `ls`|must be absolute|Before committing, inspect|don't batch|docker, etc/,
    )
  })
}
