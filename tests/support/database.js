// Changes the database of a state directory, to stand in for passed time or an earlier release.
import assert from "node:assert/strict"

const RUN_SCRIPT = `import sqlite3, sys
sqlite3.connect(sys.argv[1], timeout=30).executescript(sys.stdin.read())`

export async function runSql(place, input) {
  const args = ["-c", RUN_SCRIPT, `${place.state}/state.db`]
  const { code, stderr } = await place.run(args, { program: "python3", input })
  assert.equal(code, 0, stderr)
}
