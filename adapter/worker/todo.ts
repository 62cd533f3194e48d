/**
 * The part of the worker that holds `todowrite`, with upstream's own session and database in the
 * private home.
 */
import { PROJECT_ID, Upstream } from "./native.ts"
import type { Part } from "./parts.ts"
import type { Settings } from "./protocol.ts"
import { Database, Session, SessionProjector, Todo, todowriteTool } from "./upstream.js"

export async function start(settings: Settings): Promise<Part> {
  const upstream = await Upstream.start(
    settings,
    [Database.node, SessionProjector.node, Session.node, Todo.node],
    {},
  )
  // A session needs a project's row. Upstream would discover the project, which writes into its
  // `.git`.
  await upstream.run(
    upstream.service(Database.Service).db.run(
      `INSERT OR IGNORE INTO project (id, worktree, sandboxes, time_created, time_updated)
       VALUES ('${PROJECT_ID}', '/', '[]', 0, 0)`,
    ),
  )
  const session = await upstream.run(
    upstream.service(Session.Service).create({ title: "notioncode" }),
  )
  const tool = await upstream.tool(todowriteTool)
  return { tool, handler: (input, job) => tool.run(input, job, { session: session.id }) }
}
