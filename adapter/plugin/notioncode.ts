// The OpenCode plugin, and the AI SDK provider that it registers. It forwards turns to the
// notioncode daemon. `notioncode plugin install` overwrites its copy of this file.

const BINARY = "notioncode"
const PROVIDER = "notion-ai"
const AGENT = "notion"
/** Without it, a daemon that hangs would hang OpenCode's start or exit. */
const CONTROL_TIMEOUT_MILLISECONDS = 30_000
/**
 * The host sends a turn again if its error sounds passing, so the real message goes in a text part.
 */
const FAILED = "The turn did not complete. The reason is shown above."
const WRONG_PROVIDER =
  "The `notion` agent works with Notion AI only, so nothing was sent. Switch the model " +
  "or the agent."
const KEPT_FROM_PROVIDER =
  "Notion compacts this conversation itself, so it was not sent to the other provider."
/** These have no "always". */
const ONLY_ONCE = ["irreversible", "unsandboxed"]
const HOUSEKEEPERS = ["title", "summary", "compaction"]
/**
 * The daemon decides what needs a permission. These rules make the host put each such request to
 * the user.
 */
const PERMISSIONS = {
  "*": "deny",
  ...Object.fromEntries(["doom_loop", "notion_ask", "todowrite"].map((name) => [name, "allow"])),
  ...Object.fromEntries(
    ["bash", "edit", "webfetch", "read", "glob", "grep", "lsp", "network", ...ONLY_ONCE].map(
      (name) => [name, "ask"],
    ),
  ),
}

type Fields = Record<string, unknown>
type Part = Fields & { type: string; id?: string; toolCallId?: string }
type Request = { url: string; body?: unknown; headers?: Record<string, string> }
type Host = {
  directory: string
  client: {
    _client: Record<
      "get" | "post" | "patch" | "delete",
      (request: Request) => Promise<{ data?: unknown }>
    >
  }
}
type Config = Fields & {
  provider?: Record<string, Fields>
  agent?: Record<string, Fields>
  permission?: Fields
}
type Call = {
  headers?: Record<string, string>
  providerOptions?: Record<string, { effort?: string }>
  abortSignal?: AbortSignal
}
type Stream = (model: string, call: Call) => AsyncGenerator<Part>
type HostPart = Fields & {
  id: string
  sessionID: string
  messageID: string
  callID?: string
  state?: Fields
}
type Info = {
  id: string
  role: string
  agent: string
  model?: { providerID: string }
  parentID?: string
  error?: Fields
}
type Stored = { info: Info; parts: HostPart[] }
type Text = { final?: string; part?: HostPart }
type Question = {
  request: { id: string; permission: string; patterns: string[]; metadata: Fields }
}
type ToolContext = {
  sessionID: string
  callID: string
  abort: AbortSignal
  ask(request: Fields): Promise<void>
}
/**
 * What `notioncode plugin start` prints. It reads the plugin's options itself, from the user's own
 * config only.
 */
type Attachment = {
  control_url: string
  token: string
  claim: Fields
  common: Fields
  renew_milliseconds: number
}

/** The claim on this project. After a failure, the next call starts or joins the daemon again. */
class Daemon {
  readonly #owner_id = crypto.randomUUID()
  #renewal?: ReturnType<typeof setInterval>
  #attachment?: Promise<Attachment>

  constructor(readonly directory: string) {}

  async send(op: string, fields: Fields, signal?: AbortSignal): Promise<Response> {
    const wasAttached = this.#attachment !== undefined
    // Claiming is safe to repeat, and finds out that the daemon has gone before a turn is sent to
    // it.
    const attachment = await this.#claim().catch((error) =>
      wasAttached ? this.#claim() : Promise.reject(error),
    )
    return this.#post(attachment, { op, ...fields }, signal)
  }

  async release(): Promise<void> {
    clearInterval(this.#renewal)
    await this.#attachment
      ?.then((attachment) => this.#post(attachment, { op: "release" }))
      .catch(() => {})
  }

  async #claim(): Promise<Attachment> {
    try {
      this.#attachment ??= this.#start()
      const attachment = await this.#attachment
      await this.#post(attachment, { op: "claim", ...attachment.claim })
      return attachment
    } catch (error) {
      this.#attachment = undefined
      throw error
    }
  }

  async #start(): Promise<Attachment> {
    if (!Bun.which(BINARY))
      throw new Error(`${BINARY} is gone. Run \`notioncode plugin install\` again.`)
    const command = [BINARY, "plugin", "start", this.#owner_id, this.directory]
    const child = Bun.spawn(command, { stdin: "ignore", stderr: "pipe" })
    const [output, errors, status] = await Promise.all([
      child.stdout.text(),
      child.stderr.text(),
      child.exited,
    ])
    if (status !== 0) throw new Error(errors.trim())
    const attachment: Attachment = JSON.parse(output)
    const renew = () => this.#attachment && this.#claim().catch(() => {})
    clearInterval(this.#renewal)
    this.#renewal = setInterval(renew, attachment.renew_milliseconds).unref()
    return attachment
  }

  async #post(
    { control_url, token, common }: Attachment,
    fields: Fields,
    signal?: AbortSignal,
  ): Promise<Response> {
    const request = {
      method: "POST",
      headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
      body: JSON.stringify({ ...common, ...fields }),
      signal: signal ?? AbortSignal.timeout(CONTROL_TIMEOUT_MILLISECONDS),
      // Bun would end a turn that is silent for five minutes.
      timeout: false,
      // Bun sends even loopback requests to HTTP_PROXY, token and all, unless it is given another
      // proxy.
      proxy: new URL(control_url).origin,
    }
    const response = await fetch(control_url, request)
    if (!response.ok) throw new Error(((await response.json()) as { error: string }).error)
    return response
  }
}

/** One turn's dealings with the host that stream parts cannot express. */
class Turn {
  /** One entry for each `text-end`, which the host's hook takes in the same order. */
  readonly endedTexts: Text[] = []
  readonly runningCards = new Map<string | undefined, HostPart>()
  readonly #texts = new Map<string | undefined, Text>()
  readonly withdrawn = new Set<string | undefined>()

  constructor(readonly host: Host) {}

  /** Gives whether the host should get the part too. */
  async take(part: Part): Promise<boolean> {
    switch (part.type) {
      case "text-end": {
        const text = { final: part.final as string | undefined }
        this.#texts.set(part.id, text)
        this.endedTexts.push(text)
        return true
      }
      case "text-correction": {
        const text = Object.assign(this.#texts.get(part.id) ?? {}, { final: part.text }) as Text
        if (text.part) await this.#patch({ ...text.part, text: part.text })
        return false
      }
      case "tool-progress": {
        // A command's first output can overtake the host's making of its card.
        for (let tries = 0; tries < 100 && !this.runningCards.has(part.toolCallId); tries++)
          await Bun.sleep(20)
        const card = this.runningCards.get(part.toolCallId)
        if (card) await this.#patch({ ...card, state: { ...card.state, metadata: part.metadata } })
        return false
      }
      case "permission-withdrawn":
        await this.withdraw(part.toolCallId)
        return false
      case "tool-call":
        // Any other call without this flag would really run on the host, outside the sandbox.
        return (
          part.providerExecuted === true ||
          part.toolName === "notion_ask" ||
          part.toolName === "todowrite"
        )
      default:
        return true
    }
  }

  /** The host waits for an open prompt even after an abort. */
  async withdraw(callID: string | undefined): Promise<void> {
    this.withdrawn.add(callID)
    const { data } = await this.host.client._client.get({ url: "/permission" })
    for (const { id, tool } of (data ?? []) as { id: string; tool?: { callID: string } }[]) {
      if (tool?.callID === callID)
        await write(this.host, "post", `/permission/${id}/reply`, { reply: "reject" })
    }
  }

  /** A card that cannot be redrawn is no reason to stop the turn. */
  #patch(part: HostPart): Promise<unknown> {
    return write(this.host, "patch", partUrl(part), part).catch(() => {})
  }
}

function partUrl({ sessionID, messageID, id }: HostPart): string {
  return `/session/${sessionID}/message/${messageID}/part/${id}`
}

function write(host: Host, method: "post" | "patch", url: string, body: unknown): Promise<unknown> {
  return host.client._client[method]({ url, body, headers: { "content-type": "application/json" } })
}

async function* lines(response: Response): AsyncGenerator<string> {
  let unfinished = ""
  for await (const chunk of response.body?.pipeThrough(new TextDecoderStream()) ?? []) {
    const pieces = chunk.split("\n")
    pieces[0] = unfinished + pieces[0]
    unfinished = pieces.pop() ?? ""
    yield* pieces.filter(Boolean)
  }
}

function* say(text: string): Generator<Part> {
  yield { type: "text-start", id: "plugin" }
  yield { type: "text-delta", id: "plugin", delta: text }
  yield { type: "text-end", id: "plugin" }
}

/**
 * The session as the host has stored it, and this message's place. So it follows an undo, and
 * outlasts a restart.
 */
async function stored(
  host: Host,
  session: string,
  message: string,
): Promise<{ all: Stored[]; index: number }> {
  const all = (await host.client._client.get({ url: `/session/${session}/message` })).data as
    | Stored[]
    | undefined
  const index = all?.findIndex(({ info }) => info.id === message) ?? -1
  if (!all || index < 0)
    throw new Error("OpenCode did not hand this message over, so it was not sent. Send it again.")
  return { all, index }
}

/** The host also files `!command`, `/compact` and the steps of a subtask as the user's messages. */
function isTyped({ info, parts }: Stored): boolean {
  return (
    info.role === "user" &&
    parts.some(({ type, synthetic }) => type === "file" || (type === "text" && !synthetic))
  )
}

/**
 * The message, after those that were queued before it. The daemon's journal drops any that it has
 * sent.
 */
async function unanswered(host: Host, session: string, message: string): Promise<Fields> {
  const { all, index } = await stored(host, session, message)
  const [before, current] = [all.slice(0, index), all[index] as Stored]
  const replies = new Map(all.map(({ info }) => [info.parentID, info]))
  const typed = before.filter(isTyped)
  const queued = typed.slice(typed.findLastIndex(({ info }) => replies.has(info.id)) + 1)
  // After a subtask such as `/review`, the host's own message speaks of "the output above", which
  // Notion has not seen.
  const above = isTyped(current)
    ? []
    : (before.findLast(({ info }) => info.role === "assistant")?.parts ?? [])
  const outputs = above
    .filter(({ tool }) => tool === "task")
    .map(({ state }) => state?.output ?? state?.error ?? "")
  const ours = queued.filter(({ info }) => info.model?.providerID === PROVIDER)
  return {
    messages: [
      ...ours.map(({ info, parts }) => ({ id: info.id, parts })),
      {
        id: message,
        parts: [...outputs.map((text) => ({ type: "text", text })), ...current.parts],
      },
    ],
    has_history: typed.some(({ info }) => replies.has(info.id) && !replies.get(info.id)?.error),
  }
}

async function title(host: Host, session: string, message: string): Promise<string> {
  const { all, index } = await stored(host, session, message)
  const said =
    all[index]?.parts.map((part) =>
      part.synthetic ? "" : (part.text ?? part.description ?? ""),
    ) ?? []
  return (
    [...said.join(" ").trim().slice(0, 200).replace(/\s+/g, " ")].slice(0, 60).join("") ||
    "Notion AI"
  )
}

/** Titles and summaries are made here, so that they cost no Notion turn. */
function* housekeeping(title?: string): Generator<Part> {
  yield* say(title ?? "Notion keeps this conversation's history and compacts it itself.")
  yield {
    type: "finish",
    finishReason: { unified: "stop" },
    usage: { inputTokens: {}, outputTokens: {} },
  }
}

/**
 * Neither this nor `config` may throw: the host would carry on and offer the prompt to another
 * provider.
 */
async function server(host: Host) {
  const daemon = new Daemon(host.directory)
  const turns = new Map<string, Turn>()

  const stream: Stream = async function* (model, call) {
    const {
      "x-notion-session": session_id = "",
      "x-notion-message": message_id = "",
      "x-notion-agent": agent = "",
    } = call.headers ?? {}
    if (agent === "title") return yield* housekeeping(await title(host, session_id, message_id))
    if (HOUSEKEEPERS.includes(agent)) return yield* housekeeping()
    const turn = new Turn(host)
    turns.set(session_id, turn)
    let openText: string | undefined
    let reason =
      "The notioncode daemon stopped during this turn. Send a message to pick the " +
      "conversation up again."
    try {
      const fields = {
        session_id,
        message_id,
        agent,
        model,
        effort: call.providerOptions?.[PROVIDER]?.effort,
      }
      const signal = call.abortSignal ?? new AbortController().signal
      const response = await unanswered(host, session_id, message_id)
        .then((input) => daemon.send("chat_turn", { ...fields, ...input }, signal))
        .catch((error) => {
          reason = `${error.message}\n\nFor a diagnosis, run \`notioncode doctor\`.`
          throw error
        })
      for await (const line of lines(response)) {
        const part: Part = JSON.parse(line)
        if (part.type === "error") return yield { type: "error", error: new Error(FAILED) }
        if (part.type === "text-start" || part.type === "text-end")
          openText = part.type === "text-start" ? part.id : undefined
        if (await turn.take(part)) yield part
        if (part.type === "finish") return
      }
    } catch {
      // An error that escaped would make the host send the turn again.
    }
    if (call.abortSignal?.aborted) return
    if (openText) yield { type: "text-end", id: openText }
    yield* say(reason)
    yield { type: "error", error: new Error(FAILED) }
  }

  return {
    async config(config: Config) {
      const { enabled_providers = [PROVIDER], disabled_providers = [] } = config as Record<
        string,
        string[] | undefined
      >
      // The host would put another provider's model under our agent.
      if (!enabled_providers.includes(PROVIDER) || disabled_providers.includes(PROVIDER)) return
      config.model ??= `${PROVIDER}/chat`
      const [provider, chosen = "chat"] = String(config.model).split("/")
      // If set-up fails, the user's model must still exist, so that its first turn can show why.
      const fallback = {
        chat: { name: "Notion AI" },
        ...(provider === PROVIDER && { [chosen]: { name: "Notion AI" } }),
      }
      const listing = daemon
        .send("chat_models", {})
        .then((response) => response.json() as Promise<Fields>)
      const { models } = await listing.catch(() => ({ models: fallback }))
      config.provider = {
        ...config.provider,
        [PROVIDER]: { name: "Notion AI", npm: import.meta.url, options: { stream }, models },
      }
      const description = "Notion AI, working on this project through notioncode"
      const model = provider === PROVIDER ? undefined : `${PROVIDER}/chat`
      const agent = {
        mode: "primary",
        description,
        model,
        ...config.agent?.[AGENT],
        permission: PERMISSIONS,
      }
      config.agent = { ...config.agent, [AGENT]: agent }
      // Hides the tool from other agents' models. Our agent's own rules come later, and win.
      config.permission = { ...config.permission, notion_ask: "deny" }
      // This agent denies the host's tools, so it would cripple a default model from another
      // provider.
      if (provider === PROVIDER) config.default_agent ??= AGENT
    },
    async "chat.headers"(
      input: { sessionID: string; agent: string; message: Info; model: { providerID: string } },
      { headers }: { headers: Record<string, string> },
    ) {
      const { sessionID, agent, message } = input
      if (input.model.providerID === PROVIDER) {
        Object.assign(headers, {
          "x-notion-session": sessionID,
          "x-notion-message": message.id,
          "x-notion-agent": agent,
        })
      } else if (message.agent === AGENT || message.model?.providerID === PROVIDER) {
        // What was meant for Notion is about to go elsewhere, by `small_model` for one. Only a
        // throw stops the call.
        if (agent === "title") {
          await write(host, "patch", `/session/${sessionID}`, {
            title: await title(host, sessionID, message.id),
          })
        } else if (agent === "compaction") {
          // The host would try a failed compaction again in place of every later message.
          const { all } = await stored(host, sessionID, message.id)
          const request = all
            .flatMap(({ parts }) => parts)
            .findLast(({ type }) => type === "compaction")
          if (request) await host.client._client.delete({ url: partUrl(request) })
        }
        throw new Error(HOUSEKEEPERS.includes(agent) ? KEPT_FROM_PROVIDER : WRONG_PROVIDER)
      }
    },
    async "experimental.text.complete"(
      { sessionID, messageID, partID }: { sessionID: string; messageID: string; partID: string },
      output: { text: string },
    ) {
      const text = turns.get(sessionID)?.endedTexts.shift()
      if (!text) return
      output.text = text.final ?? output.text
      text.part = {
        id: partID,
        sessionID,
        messageID,
        type: "text",
        time: { start: Date.now(), end: Date.now() },
      }
    },
    async event({
      event,
    }: {
      event: { type: string; properties: { part?: HostPart; sessionID?: string } }
    }) {
      const { part, sessionID = "" } = event.properties
      if (event.type === "session.idle") turns.delete(sessionID)
      if (event.type !== "message.part.updated" || !part?.callID) return
      const cards = turns.get(part.sessionID)?.runningCards
      if (part.state?.status === "running") cards?.set(part.callID, part)
      else cards?.delete(part.callID)
    },
    tool: {
      notion_ask: {
        description:
          "Used by notioncode to ask the user for a permission. Models must not call it.",
        args: {},
        async execute({ request }: Question, context: ToolContext): Promise<string> {
          const turn = turns.get(context.sessionID)
          if (!turn || turn.withdrawn.has(context.callID)) return "No longer needed."
          context.abort.addEventListener("abort", () =>
            turn.withdraw(context.callID).catch(() => {}),
          )
          const { id: permission_id, permission, patterns, metadata } = request
          // The host would read a star in a command as a wildcard, and allow far more than the user
          // saw.
          const exact = patterns.filter((pattern) => !/[*?]/.test(pattern))
          const always = ONLY_ONCE.includes(permission) ? [] : exact
          const answer = await context.ask({ permission, patterns, always, metadata }).then(
            () => ({ reply: "once" }),
            (refusal) => ({ reply: "reject", reason: refusal?.feedback }),
          )
          if (turn.withdrawn.has(context.callID)) return "No longer needed."
          await daemon.send("approve", { permission_id, ...answer })
          return answer.reply === "once" ? "Allowed." : "Rejected."
        },
      },
    },
    dispose: () => daemon.release(),
  }
}

/**
 * The host finds the provider by this name's prefix. `stream` is a closure because the host
 * publishes plain options.
 */
export function createNotion({ stream }: { stream: Stream }) {
  return {
    languageModel: (modelId: string) => ({
      specificationVersion: "v3",
      provider: PROVIDER,
      modelId,
      supportedUrls: {},
      async doStream(call: Call) {
        const parts = stream(modelId, call)
        const pull = async (controller: ReadableStreamDefaultController<Part>) => {
          const next = await parts.next()
          if (next.done) controller.close()
          else controller.enqueue(next.value)
        }
        return {
          stream: new ReadableStream<Part>({ pull, cancel: () => void parts.return(undefined) }),
        }
      },
    }),
  }
}

export default { id: "notioncode", server }
