// The way to the notioncode daemon.
import type { Config, Fields } from "./host.ts"

const BINARY = "notioncode"
/** Without it, a daemon that hangs would hang OpenCode's start or exit. */
const CONTROL_TIMEOUT_MILLISECONDS = 30_000

/**
 * What `notioncode plugin start` prints. It reads the plugin's options itself, from the user's own
 * config only.
 */
type Attachment = {
  control_url: string
  token: string
  claim: Fields
  common: Fields
}

/** What that prints first, if it must install the runtime. */
type Installing = { installing: true; models?: Fields }

/** The claim on this project. After a failure, the next call starts or joins the daemon again. */
export class Daemon {
  /** Whether a turn would have to wait for the runtime's download. */
  isInstalling = false
  readonly #owner_id = crypto.randomUUID()
  readonly #earlyModels = Promise.withResolvers<Fields | undefined>()
  readonly #released = new AbortController()
  #variables: Record<string, string> = {}
  #attachment?: Promise<Attachment>

  constructor(readonly directory: string) {}

  /** The host's formatters and language servers are to run in the sandbox too. */
  useServers({ formatter, lsp }: Config): void {
    if (formatter) this.#variables.OPENCODE_MCP_FORMATTER = JSON.stringify(formatter)
    if (lsp) this.#variables.OPENCODE_MCP_LSP = JSON.stringify(lsp)
  }

  /** The host shows nothing until it has these, so they wait for no download. */
  models(): Promise<Fields | undefined> {
    const listed = this.send("chat_models", {})
      .then((response) => response.json() as Promise<{ models: Fields }>)
      .then(({ models }) => models)
    const late = Promise.withResolvers<undefined>()
    setTimeout(late.resolve, CONTROL_TIMEOUT_MILLISECONDS).unref()
    return Promise.race([listed, this.#earlyModels.promise, late.promise])
  }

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
    if (!this.isInstalling) {
      await this.#attachment
        ?.then((attachment) => this.#post(attachment, { op: "release" }))
        .catch(() => {})
    }
    this.#released.abort()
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
    const command = [BINARY, "plugin", "start", "--early-models", this.#owner_id, this.directory]
    const env = { ...this.#variables, ...process.env }
    const child = Bun.spawn(command, { stdin: "ignore", stderr: "pipe", env })
    const errors = child.stderr.text()
    let attachment: Attachment | undefined
    for await (const line of lines(new Response(child.stdout))) {
      const printed: Attachment | Installing = JSON.parse(line)
      this.isInstalling = "installing" in printed
      if ("installing" in printed) this.#earlyModels.resolve(printed.models)
      else attachment = printed
    }
    this.isInstalling = false
    if ((await child.exited) !== 0 || !attachment) throw new Error((await errors).trim())
    // A timer would stop with the host, at Ctrl-Z. An open connection lasts until it is gone.
    const held = await this.#post(attachment, { op: "hold" }, this.#released.signal).catch(
      (error) => {
        throw new Error(`${error.message}. If the daemon is an older one, run \`notioncode stop\`.`)
      },
    )
    held.text().catch(() => {})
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

export async function* lines(response: Response): AsyncGenerator<string> {
  let unfinished = ""
  for await (const chunk of response.body?.pipeThrough(new TextDecoderStream()) ?? []) {
    const pieces = chunk.split("\n")
    pieces[0] = unfinished + pieces[0]
    unfinished = pieces.pop() ?? ""
    yield* pieces.filter(Boolean)
  }
}
