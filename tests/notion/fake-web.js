// A strict fake of Notion's web API: accounts, records, connections and uploads. Turns are in
// fake-web-turn.js.
import { randomUUID } from "node:crypto"
import { demand, Fake, Refusal, withMcp } from "./fake.js"
import { runInference } from "./fake-web-turn.js"

const id = (number) => `00000000-0000-4000-8000-${String(number).padStart(12, "0")}`
export const [USER, SPACE, VIEW, FREE_SPACE, OTHER_MODULE] = [1, 2, 3, 4, 5].map(id)
const COOKIE = "v03%3Afake-cookie-value"
const EXTENSIONS = {
  "image/png": "png",
  "image/jpeg": "jpg",
  "application/pdf": "pdf",
  "text/csv": "csv",
  "text/markdown": "md",
  "text/plain": "txt",
}

function model(name, modelMessage, efforts, more) {
  const modelConfiguration = efforts && {
    supportedReasoningEfforts: efforts,
    defaultReasoningEffort: efforts[0],
  }
  return {
    model: name,
    modelMessage,
    isDisabled: false,
    workflow: { finalModelName: name },
    modelConfiguration,
    ...more,
  }
}

export class FakeWeb extends Fake {
  token = COOKIE
  customMcp = true
  /** `current`, `older` or `either`: the ways in which a connection may be made. */
  connectFlow = "either"
  connectReply = { success: true }
  /** Tables whose records come back as not readable. */
  unreadable = []
  models = [
    model("almond-croissant-low", "Sonnet 4.6", ["low", "medium", "high"]),
    model("orange-mousse", "GPT-5.6 Sol", ["medium", "high"]),
    model("brand-new", "Brand New"),
    model("switched-off", "Off", undefined, { isDisabled: true }),
  ]
  /** The user already has someone else's connection, which no request may touch. */
  records = {
    notion_user: {
      [id(9)]: { id: id(9), name: "A Colleague" },
      [USER]: { id: USER, name: "Test User", email: "user@example.com" },
    },
    user_root: {
      [USER]: {
        id: USER,
        space_view_pointers: [
          { table: "space_view", id: id(6), spaceId: FREE_SPACE },
          { table: "space_view", id: id(7), spaceId: id(8) },
          { table: "space_view", id: VIEW, spaceId: SPACE },
        ],
      },
    },
    space: {
      [FREE_SPACE]: { id: FREE_SPACE, name: "Private", plan_type: "free" },
      [SPACE]: { id: SPACE, name: "Test Space", plan_type: "business" },
    },
    space_view: {
      [VIEW]: {
        id: VIEW,
        settings: {
          other: 1,
          agent_chat_modules: [{ pointer: { id: OTHER_MODULE }, defaultEnabled: false }],
        },
      },
    },
    workflow_module: {
      [OTHER_MODULE]: {
        id: OTHER_MODULE,
        alive: true,
        module_type: "mcpServer",
        data: { name: "Other" },
      },
    },
    external_connection: {},
    thread: {},
    thread_message: {},
    task_output: {},
  }
  uploads = {}
  #headers = {}

  get base() {
    return `${this.origin}/api/v3`
  }

  /** The environment that points notioncode at this fake. */
  get env() {
    return { NOTION_API_BASE: this.base, NOTION_TOKEN_V2: this.token }
  }

  /** The server that a turn can call, if one is linked and connected. */
  get connection() {
    const linked = this.records.space_view[VIEW].settings.agent_chat_modules
    const module = linked
      .map(({ pointer }) => this.records.workflow_module[pointer.id])
      .find((each) => each.alive && this.#headers[each.id])
    return (
      module && { url: module.data.serverUrl, headers: this.#headers[module.id], data: module.data }
    )
  }

  callName = (request) => request.url.replace(/^\/(api\/v3\/)?/, "")
  errorBody = ({ code, message }) => ({
    isNotionError: true,
    name: code,
    debugMessage: message,
    message: "Something went wrong.",
  })

  handle(call, body, { method, headers }, response) {
    demand(method === "POST", "every call is a POST")
    if (call === "storage") return this.#store(body, headers)
    if (headers.cookie !== `token_v2=${this.token}`)
      throw new Refusal(401, "UnauthorizedError", "Must be authenticated.")
    const isInference = call === "runInferenceTranscript"
    const isAnonymous = call === "loadUserContent"
    demand(
      headers.accept === (isInference ? "application/x-ndjson" : "application/json"),
      "accept fits the call",
    )
    demand(
      headers["notion-client-version"] && headers["notion-audit-log-platform"] === "web",
      "client headers are sent",
    )
    demand(
      headers["x-notion-active-user-header"] === (isAnonymous ? undefined : USER),
      "the user header fits",
    )
    demand(
      headers["x-notion-space-id"] === (isAnonymous ? undefined : SPACE),
      "the workspace header fits",
    )
    demand([undefined, SPACE].includes(body.spaceId), "spaceId matches its header")
    if (isInference) return runInference(this, body, response)
    demand(Object.hasOwn(this.#calls, call), "the call exists")
    return this.#calls[call](body)
  }

  recordMap(pointers) {
    const recordMap = {}
    for (const { table, id } of pointers) {
      const value = this.records[table]?.[id]
      recordMap[table] ??= {}
      if (this.unreadable.includes(table)) recordMap[table][id] = { value: { role: "none" } }
      else if (value) recordMap[table][id] = { value: { value, role: "editor" } }
    }
    return { recordMap }
  }

  #calls = {
    loadUserContent: () =>
      this.recordMap(
        ["notion_user", "user_root", "space"].flatMap((table) =>
          Object.keys(this.records[table]).map((id) => ({ table, id })),
        ),
      ),
    getAvailableModels: ({ spaceId }) => {
      demand(spaceId, "spaceId is sent")
      return { models: this.models }
    },
    syncRecordValuesMain: ({ requests, spacePointer }) => {
      demand(requests.length > 0 && requests.length <= 100, "1 to 100 records are read at once")
      demand(
        requests.every(({ pointer, version }) => pointer.spaceId === SPACE && version === -1),
        "pointers are whole",
      )
      demand(
        requests[0].pointer.table !== "space_view" || spacePointer?.id === SPACE,
        "a view is read with spacePointer",
      )
      return this.recordMap(requests.map(({ pointer }) => pointer))
    },
    saveTransactionsFanout: ({ requestId, transactions }) => {
      demand(
        requestId && transactions.every(({ id, spaceId }) => id && spaceId === SPACE),
        "transactions have ids",
      )
      for (const operation of transactions.flatMap(({ operations }) => operations))
        this.#apply(operation)
      return {}
    },
    validateMcpConnection: async (body) => {
      const server = { url: body.serverUrl, headers: this.#authorize(body) }
      return withMcp(server, (client) => client.listTools()).then(
        ({ tools }) => ({ success: true, tools }),
        (error) => ({ success: false, error: { message: error.message } }),
      )
    },
    postWorkflowsMcpServerConnect: (body) => {
      const { integrationId: id, moduleDefinition, initiationContext } = body
      const headers = this.#authorize(body)
      if (this.connectFlow === (moduleDefinition ? "older" : "current"))
        throw new Refusal(400, "ValidationError", "Invalid input.")
      const modules = this.records.workflow_module
      demand(
        id !== OTHER_MODULE && modules[id]?.alive !== false,
        "only our own live connection is changed",
      )
      demand(
        modules[id] || (moduleDefinition && initiationContext === "connect"),
        "the module exists or is defined",
      )
      modules[id] ??= { id, alive: true, module_type: "mcpServer", data: {} }
      const connectionPointer = modules[id].data.connectionPointer ?? {
        table: "external_connection",
        id: randomUUID(),
      }
      // Notion may drop the run flags, so the client has to read them back.
      Object.assign(modules[id].data, moduleDefinition, {
        connectionPointer,
        runWriteToolsAutomatically: false,
      })
      this.records.external_connection[connectionPointer.id] = {
        id: connectionPointer.id,
        data: { authenticated: true },
      }
      this.#headers[id] = headers
      return this.connectReply
    },
    getUploadFileUrlForAssistantChatTranscriptUpload: (body) => {
      const {
        name,
        contentType,
        contentLength,
        assistantChatTranscriptSessionPointer: thread,
      } = body
      demand(
        name.endsWith(`.${EXTENSIONS[contentType]}`) && thread.table === "thread",
        "the name fits the type",
      )
      const url = `attachment:${randomUUID()}:${name}`
      this.uploads[url] = { contentType, contentLength, thread: thread.id }
      this.records.thread[thread.id] ??= { id: thread.id, alive: true, messages: [], data: {} }
      const postHeaders = [{ name: "x-signed", value: "yes" }]
      return {
        url,
        signedUploadPostUrl: `${this.origin}/storage`,
        postHeaders,
        fields: { key: url, policy: "signed" },
      }
    },
    processAgentAttachment: ({ url, aiSessionPointer }) => {
      const upload = this.uploads[url]
      demand(
        upload?.content && upload.thread === aiSessionPointer.id,
        "a file is stored before it is processed",
      )
      const result = upload.content.includes("corrupt")
        ? { type: "error", data: { code: "CORRUPTED_FILE", message: "Cannot open the file." } }
        : { type: "success", data: { attachmentRisk: "skipped", stepMetadata: { width: 1 } } }
      const outputKey = randomUUID()
      this.records.task_output[outputKey] = { status: "complete", value: { result } }
      return { outputKey, spaceId: SPACE }
    },
  }

  #authorize({ authHeaders, spaceId, initiationContext }) {
    if (!this.customMcp)
      throw new Refusal(403, "ForbiddenError", "Custom MCP servers are disabled for this workspace")
    demand(
      spaceId && ["connect", "reconnect"].includes(initiationContext),
      "a connection call has its context",
    )
    return Object.fromEntries(authHeaders.map(({ name, value }) => [name, value]))
  }

  #apply({ pointer: { table, id }, path, command, args }) {
    demand(
      ["thread", "space_view", "workflow_module"].includes(table) && id !== OTHER_MODULE,
      "only our own records change",
    )
    if (command === "set") {
      demand(path.length === 0 && !this.records[table][id], "set only creates")
      this.records[table][id] = args
      return
    }
    demand(command === "update", "the command exists")
    const target = path.reduce((value, key) => value[key], this.records[table][id])
    if (table === "space_view") {
      const kept = args.agent_chat_modules.map((link) => JSON.stringify(link))
      const others = target.agent_chat_modules.filter(({ pointer }) => !this.#headers[pointer.id])
      demand(
        others.every((link) => kept.includes(JSON.stringify(link))),
        "other links are kept",
      )
    }
    Object.assign(target, args)
  }

  async #store(form, headers) {
    demand(
      !headers.cookie && !headers["x-notion-space-id"],
      "file storage gets no Notion credential",
    )
    demand(
      headers["x-signed"] && [...form.keys()].join() === "key,policy,file",
      "the signed fields come first",
    )
    const upload = this.uploads[form.get("key")]
    demand(upload.contentLength === form.get("file").size, "the file has the announced size")
    upload.content = await form.get("file").text()
    return {}
  }
}
