// Opens the database of a state directory, to stand in for passed time or an earlier release.
import assert from "node:assert/strict"

const CONNECT = "import sqlite3, sys; database = sqlite3.connect(sys.argv[1], timeout=30)"
const DUMP = `for name in ("journal_mode", "user_version"):
    print(f"PRAGMA {name} = {database.execute('PRAGMA ' + name).fetchone()[0]};")
print(*database.iterdump(), sep="\\n")`

async function python(place, script, input) {
  const args = ["-c", `${CONNECT}\n${script}`, `${place.state}/state.db`]
  const { code, stdout, stderr } = await place.run(args, { program: "python3", input })
  assert.equal(code, 0, stderr)
  return stdout
}

export function runSql(place, statements) {
  return python(place, "database.executescript(sys.stdin.read())", statements)
}

/** The statements that would make the database again. */
export function dumpSql(place) {
  return python(place, DUMP)
}
