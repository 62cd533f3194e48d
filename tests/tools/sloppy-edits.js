// Edits with the slips that models make, written and labelled like the sloppy patches.
import { changed } from "./sloppy-files.js"

const edit = (filePath, oldString, newString, replaceAll) => [
  "edit",
  { filePath, oldString, newString, replaceAll },
]

export const EDITS = {
  "escaped newlines": [
    edit("client.py", "import os\\nimport sys", "import os\nimport re\nimport sys"),
    changed("client.py", "import os\n", "import os\nimport re\n"),
  ],
  "escaped quotes": [
    edit("rehearsal.ts", 'command: \\"true\\"', 'command: "pwd"'),
    changed("rehearsal.ts", '"true"', '"pwd"'),
  ],
  "escaped quotes round a real escape": [
    edit("rehearsal.ts", '\\"A line.\\n\\", { flag', '"One line.\\n", { flag'),
    changed("rehearsal.ts", "A line.", "One line."),
  ],
  "escaped tabs": [
    edit("tabs.py", "\\telse:", "\telif target:"),
    changed("tabs.py", "else:", "elif target:"),
  ],
  "an escaped dollar": [
    edit("package.sh", "stage=\\$(mktemp -d)", "stage=$(mktemp -dt)"),
    changed("package.sh", "mktemp -d", "mktemp -dt"),
  ],
  "an ASCII apostrophe in part of a line": [
    edit("typeset.md", "A thread's commands can see", "A thread's commands can list"),
    changed("typeset.md", "can see", "can list"),
  ],
  "ASCII quotes, dash and dots": [
    edit("typeset.md", 'get a "new" sandbox - at once...', 'get a "fresh" sandbox - at once...'),
    changed("typeset.md", "“new”", "“fresh”"),
  ],
  "an ASCII apostrophe across two lines": [
    edit(
      "typeset.md",
      "no longer holds a\n  worker's memory.",
      "never holds a\n  worker's memory.",
    ),
    changed("typeset.md", "no longer", "never"),
  ],
  "an ASCII apostrophe that moves to the line above": [
    edit("typeset.md", "holds a\n  worker's memory.", "holds a worker's\n  memory."),
    changed("typeset.md", "a\n  worker’s memory", "a worker’s\n  memory"),
  ],
  "ASCII apostrophes, all of them": [
    edit("typeset.md", "thread's", "chat's", true),
    changed("typeset.md", "its thread’s", "its chat’s", "A thread’s", "A chat’s"),
  ],
  "a blank line left out": [
    edit(
      "reads.rs",
      "use std::sync::Mutex;\nuse sha2::{Digest, Sha256};",
      "use std::sync::RwLock;\nuse sha2::{Digest, Sha256};",
    ),
    changed("reads.rs", "sync::Mutex", "sync::RwLock"),
  ],
  "a blank line left out between two changes": [
    edit(
      "reads.rs",
      "use std::sync::Mutex;\nuse sha2::{Digest, Sha256};",
      "use std::sync::RwLock;\nuse sha2::Sha256;",
    ),
    changed("reads.rs", "sync::Mutex", "sync::RwLock", "{Digest, Sha256}", "Sha256"),
  ],
  "one of two blank lines left out": [
    edit(
      "client.py",
      "create_mcp_http_client\n\nasync def main(target, *arguments):",
      "create_mcp_http_client\n\nasync def main(target):",
    ),
    changed("client.py", "target, *arguments", "target"),
  ],
  "a blank line left out of what is deleted": [
    edit("reads.rs", "use std::sync::Mutex;\nuse sha2::{Digest, Sha256};\n", ""),
    changed("reads.rs", "use std::sync::Mutex;\n\nuse sha2::{Digest, Sha256};\n", ""),
  ],
  "a blank line too many": [
    edit("client.py", "import json\n\nimport os", "import yaml\n\nimport os"),
    changed("client.py", "import json", "import yaml"),
  ],
  "spaces for tabs, and a deeper line": [
    edit("tabs.py", "    else:", "    else:\n        if not target:\n            return"),
    changed("tabs.py", "else:\n", "else:\n\t\tif not target:\n\t\t\treturn\n"),
  ],
  "spaces for tabs, wrapped in a block": [
    edit(
      "tabs.rs",
      "        *count += 1;",
      "        if true {\n            *count += 1;\n        }",
    ),
    changed("tabs.rs", "*count += 1;", "if true {\n\t\t\t*count += 1;\n\t\t}"),
  ],
  "spaces for tabs, and a shallower line": [
    edit("tabs.rs", "    count: usize,\n", "    count: usize,\n}\nstruct More {\n"),
    changed("tabs.rs", "count: usize,\n", "count: usize,\n}\nstruct More {\n"),
  ],
  "tabs for spaces, and a deeper line": [
    edit("client.py", "\telse:", "\telse:\n\t\tprint(target)"),
    changed("client.py", "else:\n", "else:\n        print(target)\n"),
  ],
  "two spaces for four": [
    edit(
      "reads.rs",
      "      _ => false,\n    }\n  }",
      "      _ => {\n        false\n      }\n    }\n  }",
    ),
    changed("reads.rs", "_ => false,", "_ => {\n                false\n            }"),
  ],
  "a block without its indentation": [
    edit("reads.rs", "    _ => false,\n}", "    (None, _) => true,\n    _ => false,\n}"),
    changed("reads.rs", "_ => false,", "(None, _) => true,\n            _ => false,"),
  ],
  "white space after each line": [
    edit("client.py", "import json \nimport os ", "import json \nimport io "),
    changed("client.py", "import os", "import io"),
  ],
  "other gaps in part of a line": [
    edit("reads.rs", "usize  =  20_000", "usize  =  50_000"),
    changed("reads.rs", "20_000", "50_000"),
  ],
  "a cell of a table": [
    edit("limits.tsv", "file 32 MiB", "file 64 MiB"),
    changed("limits.tsv", "32", "64"),
  ],
  "a new row of a table": [
    edit("limits.tsv", "file    32    MiB", "file    32    MiB\nsaved output    64    MiB"),
    changed("limits.tsv", "32\tMiB\n", "32\tMiB\nsaved output\t64\tMiB\n"),
  ],
  "LF for CRLF, without indentation": [
    edit(
      "crlf.ts",
      "await Bun.sleep(PAUSE_MS)\nif (!isUnused()) return",
      "if (!isUnused()) return\nawait Bun.sleep(PAUSE_MS)",
    ),
    changed(
      "crlf.ts",
      "await Bun.sleep(PAUSE_MS)\r\n    if (!isUnused()) return",
      "if (!isUnused()) return\r\n    await Bun.sleep(PAUSE_MS)",
    ),
  ],

  "escapes in both texts": [
    edit("client.py", "import os\\nimport sys", "import os\\nimport re"),
    /backslash escapes/,
  ],
  "line numbers": [edit("client.py", "5: import os\n6: import sys", "import re"), /line numbers/],
  "a line of code left out": [
    edit("client.py", "import json\nimport sys", "import sys"),
    /Could not find/,
  ],
  "a space that may be a tab": [
    edit("limits.tsv", "file 32 MiB", "large file 32 MiB"),
    /real tabs/,
  ],
  "a word that goes beside a tab": [
    edit("limits.tsv", "one change 48 MiB", "one 48 MiB"),
    /real tabs/,
  ],
  "a new line where a blank one was left out": [
    edit(
      "client.py",
      "import sys\nfrom mcp import Client, StdioServerParameters",
      "import sys\nimport re\nfrom mcp import Client, StdioServerParameters",
    ),
    /blank lines/,
  ],
}
