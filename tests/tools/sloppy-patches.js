// Patches with the slips that models make. A model wrote them, and labelled each with the files
// that it means (`null` for a deleted one) or, if it has no one meaning, the words of its refusal.
import { changed, FILES } from "./sloppy-files.js"

const [BEGIN, END, EOF] = ["*** Begin Patch", "*** End Patch", "*** End of File"]
const [PY, RS, TS] = ["client.py", "reads.rs", "rehearsal.ts"].map(
  (name) => `*** Update File: ${name}`,
)
const [ADD, DELETE] = ["*** Add File: new.py", "*** Delete File: package.sh"]
const raw = (...lines) => ["apply_patch", { patchText: lines.flat().join("\n") }]
const patch = (...lines) => raw(BEGIN, ...lines, END)

const MAX = ["-const MAX_VERSIONS: usize = 20_000;", "+const MAX_VERSIONS: usize = 50_000;"]
const COUNT = ["-        *count += 1;", "+        *count += 2;"]
const PAUSE = ["-const PAUSE_MS = 20", "+const PAUSE_MS = 5"]
const DERIVE = ["-#[derive(Debug, Default)]", "+#[derive(Default)]"]
const max = changed("reads.rs", "20_000", "50_000")
const count = changed("reads.rs", "+= 1", "+= 2")
const both = changed("reads.rs", "20_000", "50_000", "+= 1", "+= 2")
const pause = changed("rehearsal.ts", "= 20", "= 5")
const secondDerive = changed("reads.rs", "Debug, Default)]\nstruct", "Default)]\nstruct")
const withRe = changed("client.py", "import os\n", "import os\nimport re\n")
const added = { "new.py": "import os\n\nprint(os.name)\n" }

export const PATCHES = {
  "Begin twice": [patch(BEGIN, RS, "@@", MAX), max],
  "End twice": [patch(RS, "@@", MAX, END), max],
  "Begin and End for each file": [
    patch(RS, "@@", MAX, END, BEGIN, TS, "@@", PAUSE),
    { ...max, ...pause },
  ],
  "End for each file": [patch(RS, "@@", MAX, END, "", TS, "@@", PAUSE), { ...max, ...pause }],
  "prose between two patches": [
    patch(RS, "@@", MAX, END, "And then:", BEGIN, TS, "@@", PAUSE),
    { ...max, ...pause },
  ],
  "a code fence round it": [raw("```diff", BEGIN, RS, "@@", MAX, END, "```"), max],
  "git's names": [patch(RS, "--- a/reads.rs", "+++ b/reads.rs", "@@", MAX), max],
  "git's whole header": [
    patch(
      RS,
      "diff --git a/reads.rs b/reads.rs",
      "index 1a2b3c4..5d6e7f8 100644",
      "--- a/reads.rs",
      "+++ b/reads.rs",
      "@@ -12,1 +12,1 @@",
      MAX,
    ),
    max,
  ],
  "git's names in place of ours": [
    patch("--- a/reads.rs", "+++ b/reads.rs", "@@ -12 +12 @@", MAX),
    max,
  ],
  "git's numbers, wrong": [patch(RS, "@@ -7,1 +7,1 @@", MAX), max],
  "git's numbers pick the second": [patch(RS, "@@ -18,1 +18,1 @@", DERIVE), secondDerive],
  "git's numbers and heading": [patch(RS, "@@ -27,3 +27,3 @@ impl ReadVersions {", COUNT), count],
  "git's no-newline line in mid-file": [patch(RS, "@@", MAX, "\\ No newline at end of file"), max],
  "git's header on a new file": [
    patch(
      ADD,
      "--- /dev/null",
      "+++ b/new.py",
      "@@ -0,0 +1,3 @@",
      "+import os",
      "+",
      "+print(os.name)",
    ),
    added,
  ],
  "git's no-newline line on a new file": [
    patch(ADD, "+x = 1", "\\ No newline at end of file"),
    { "new.py": "x = 1" },
  ],
  "dashes between files": [patch(RS, "@@", MAX, "---", TS, "@@", PAUSE), { ...max, ...pause }],
  "stars between files": [
    patch(RS, "@@", MAX, "", "***", "", TS, "@@", PAUSE),
    { ...max, ...pause },
  ],
  "dots between hunks": [patch(RS, "@@", MAX, "...", "@@", COUNT), both],
  "a last @@": [patch(RS, "@@", MAX, "@@"), max],
  "empty lines everywhere": [patch("", RS, "", "@@", "", MAX, "", "@@", COUNT, "", ""), both],
  "an empty line between - and +": [patch(RS, "@@", COUNT[0], "", COUNT[1]), count],
  "no first @@": [patch(RS, MAX), max],
  "no first @@, with context": [patch(PY, " import os", "+import re", " import sys"), withRe],
  "a name that is part of a line": [patch(RS, "@@ fn remember", COUNT), count],
  "a name that is one word": [patch(RS, "@@ remember", COUNT), count],
  "a name closed by @@": [patch(RS, "@@ impl ReadVersions @@", COUNT), count],
  "a name that picks the second": [patch(RS, "@@ pub struct ReadVersions", DERIVE), secondDerive],
  "two names": [patch(RS, "@@ impl ReadVersions", "@@     pub fn remember", COUNT), count],
  "a name that repeats the context": [
    patch(PY, "@@ import os", " import os", "+import re"),
    withRe,
  ],
  "a name that repeats the old line": [patch(RS, `@@ ${MAX[0].slice(1)}`, MAX), max],
  "one name for two hunks": [
    patch(
      RS,
      "@@ impl ReadVersions {",
      COUNT,
      "@@ impl ReadVersions {",
      "-            _ => false,",
      "+            _ => true,",
    ),
    changed("reads.rs", "+= 1", "+= 2", "=> false", "=> true"),
  ],
  "End of File in mid-file": [patch(RS, "@@", MAX, EOF), max],
  "End of File after each hunk": [patch(RS, "@@", MAX, EOF, "@@", COUNT, EOF), both],
  "context without its space": [patch(PY, "@@", "import os", "+import re", "import sys"), withRe],
  "indented context without its space": [
    patch(RS, "@@", "        *count += 1;", "+        dbg!(&path);"),
    changed("reads.rs", "+= 1;\n", "+= 1;\n        dbg!(&path);\n"),
  ],
  "hunks out of order": [patch(RS, "@@", COUNT, "@@", MAX), both],
  "named hunks out of order": [
    patch(RS, "@@ fn remember", COUNT, "@@ use crate::tasks::lock;", MAX),
    both,
  ],
  "hunks that share context": [
    patch(
      PY,
      "@@",
      "-import json",
      "+import yaml",
      " import os",
      "@@",
      " import os",
      "+import re",
      " import sys",
    ),
    changed("client.py", "json\nimport os\n", "yaml\nimport os\nimport re\n"),
  ],
  "context that the hunk before removes": [
    patch(PY, "@@", "-import os", "+import io", "@@", " import os", "-import sys", "+import re"),
    changed("client.py", "os\nimport sys", "io\nimport re"),
  ],
  "context that the hunk before adds": [
    patch(PY, "@@", "-import os", "+import io", "@@", " import io", "+import re"),
    changed("client.py", "import os", "import io\nimport re"),
  ],
  "context only, then an insertion": [patch(PY, "@@", " import os", "@@", "+import re"), withRe],
  "context only, then a change": [
    patch(RS, "@@", " pub struct ReadVersions(Mutex<Reads>);", "@@", DERIVE),
    secondDerive,
  ],
  "one file in two sections": [patch(RS, "@@", MAX, RS, "@@", COUNT), both],
  "one file round another": [
    patch(RS, "@@", COUNT, TS, "@@", PAUSE, "*** Update File: ./reads.rs", "@@", MAX),
    { ...both, ...pause },
  ],
  "a section that builds on the first": [
    patch(TS, "@@", PAUSE, TS, "@@", "-const PAUSE_MS = 5", "+const PAUSE_MS = 7"),
    changed("rehearsal.ts", "= 20", "= 7"),
  ],
  "a section that quotes what the first replaced": [
    patch(
      PY,
      "@@",
      "-import json",
      "+import yaml",
      PY,
      "@@",
      " import json",
      " import os",
      "+import re",
    ),
    changed("client.py", "json\nimport os\n", "yaml\nimport os\nimport re\n"),
  ],
  "delete, then add": [
    patch(DELETE, "*** Add File: package.sh", "+exit 1"),
    { "package.sh": "exit 1\n" },
  ],
  "add, then update": [
    patch(ADD, "+x = 1", "*** Update File: new.py", "@@", "-x = 1", "+x = 2"),
    { "new.py": "x = 2\n" },
  ],
  "update, then move": [
    patch(RS, "@@", MAX, RS, "*** Move to: moved.rs"),
    { "reads.rs": null, "moved.rs": max["reads.rs"] },
  ],
  "move, then add the old name": [
    patch(PY, "*** Move to: new.py", "*** Add File: client.py", "+import new"),
    { "client.py": "import new\n", "new.py": FILES["client.py"] },
  ],
  "a move to the same name": [patch(RS, "*** Move to: reads.rs", "@@", MAX), max],
  "a section of context only": [patch(PY, "@@", " import os", RS, "@@", MAX), max],
  "@@ in a new file": [patch(ADD, "@@", "+import os", "+", "+print(os.name)"), added],
  "a bare empty line in a new file": [patch(ADD, "+import os", "", "+print(os.name)", ""), added],
  "a bare empty line between new lines": [
    patch(PY, "@@", " import os", "+import re", "", "+import io", " import sys"),
    changed("client.py", "import os\n", "import os\nimport re\n\nimport io\n"),
  ],
  "old lines under a delete": [
    patch(
      DELETE,
      FILES["package.sh"]
        .trimEnd()
        .split("\n")
        .map((line) => `-${line}`),
    ),
    { "package.sh": null },
  ],
  "context in one section, and new lines in the next": [
    patch(PY, "@@", " import os", PY, "@@", "+import re"),
    withRe,
  ],
  "a blank line left out": [
    patch(
      PY,
      "@@",
      " import sys",
      "-from mcp import Client, StdioServerParameters",
      "+from mcp import Client",
    ),
    changed("client.py", "Client, StdioServerParameters", "Client"),
  ],
  "ASCII for an apostrophe": [
    patch(
      "*** Update File: typeset.md",
      "@@",
      "-- A process lives on when its thread's worker is stopped or dies, so an idle thread with a dev server no longer holds a",
      "+- A process runs on when its thread's worker is stopped or dies, so an idle thread with a dev server no longer holds a",
    ),
    changed("typeset.md", "lives on", "runs on"),
  ],
  "escapes in the old line": [
    patch(TS, "@@", '-    bash: { command: \\"true\\" },', '+    bash: { command: "pwd" },'),
    changed("rehearsal.ts", '"true"', '"pwd"'),
  ],
  "spaces for tabs, and a deeper line": [
    patch(
      "*** Update File: tabs.rs",
      "@@",
      "         *count += 1;",
      "+        if *count == 1 {",
      "+            dbg!(&path);",
      "+        }",
    ),
    changed("tabs.rs", "+= 1;\n", "+= 1;\n\t\tif *count == 1 {\n\t\t\tdbg!(&path);\n\t\t}\n"),
  ],
  "spaces for tabs, and only a deeper line": [
    patch("*** Update File: tabs.py", "@@", "     else:", "+        print(target)"),
    changed("tabs.py", "else:\n", "else:\n\t\tprint(target)\n"),
  ],
  "no indentation at all": [patch(RS, "@@", "-*count += 1;", "+*count += 2;"), count],
  "a row of a table": [
    patch("*** Update File: limits.tsv", "@@", "-one change 48 MiB", "+one change 64 MiB"),
    changed("limits.tsv", "48", "64"),
  ],
  "LF for CRLF, with no @@": [
    patch("*** Update File: crlf.ts", PAUSE, "+const TRIES = 3"),
    changed("crlf.ts", "= 20", "= 5\r\nconst TRIES = 3"),
  ],

  "other words": [
    patch(RS, "@@", "-const MAX_VERSIONS: usize = 10_000;", MAX[1]),
    /nearest text is:\n12: /,
  ],
  "a new line without its +": [
    patch(PY, "@@", " import os", "+import re", "import io"),
    /must start with \+/,
  ],
  "git's numbers at neither of two places": [patch(RS, "@@ -3,1 +3,1 @@", DERIVE), /ambiguous/],
  "out of order, and at two places": [patch(RS, "@@", COUNT, "@@", DERIVE), /ambiguous/],
  "a name that is nowhere": [patch(RS, "@@ fn forget", COUNT), /Failed to find "fn forget"/],
  "a name and no context": [
    patch(RS, "@@ fn remember", "+        dbg!(&path);"),
    /place is unknown/,
  ],
  "one line changed twice": [
    patch(RS, "@@", MAX, "@@", MAX[0], "+const MAX: u8 = 1;"),
    /already replaced/,
  ],
  "adding a file that exists": [patch("*** Add File: reads.rs", "+fn main() {}"), /write tool/],
  "new lines under a delete": [patch(DELETE, "-set -euo pipefail", "+set -e"), /Update File/],
  "some of the old lines under a delete": [
    patch(DELETE, "@@", "-#!/usr/bin/env bash"),
    /not all of/,
  ],
  "a line that fits loosely under the name, and exactly under the next": [
    patch(
      ADD,
      ["def a():", "    if c:", "        return 1", "def b():", "    return 1"].map(
        (line) => `+${line}`,
      ),
      "*** Update File: new.py",
      "@@ def a",
      "-    return 1",
      "+    return 2",
    ),
    /ambiguous/,
  ],
  "a bare empty line between new lines, where the file has one": [
    patch(PY, "@@", " import sys", "+import re", "", "+import io"),
    /Start it with \+ or with a space/,
  ],
  "no End": [raw(BEGIN, RS, "@@", MAX), /End Patch/],
}
