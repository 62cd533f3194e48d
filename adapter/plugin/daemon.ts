// The way to the notioncode daemon.
import type { Fields } from "./host.ts"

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
  renew_milliseconds: number
}

/** The claim on this project. After a failure, the next call starts or joins the daemon again. */
export class Daemon {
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

export async function* lines(response: Response): AsyncGenerator<string> {
  let unfinished = ""
  for await (const chunk of response.body?.pipeThrough(new TextDecoderStream()) ?? []) {
    const pieces = chunk.split("\n")
    pieces[0] = unfinished + pieces[0]
    unfinished = pieces.pop() ?? ""
    yield* pieces.filter(Boolean)
  }
}
