// `runInferenceTranscript` of the fake web API.
//
// A script may set `dialect: "patch"` and `model` (runs in place of the one asked for). Its further
// steps are `{thinking}`, `{rewrite}` (replaces the last text), `{usage}` (counters for the current
// model call), `{emit}` (any step, such as an error) and `{stepLimit: true}`.
import { randomUUID } from "node:crypto"
import { isDeepStrictEqual } from "node:util"
import { callTool, demand } from "./fake.js"

export function runInference(fake, body, response) {
  const { threadId, traceId, transcript, createThread } = body
  const [config, context] = transcript
  const user = transcript.at(-1)
  const stored = fake.records.thread_message
  demand(
    traceId &&
      threadId &&
      body.spaceId &&
      body.threadType === "workflow" &&
      body.saveAllThreadOperations,
    "ids are sent",
  )
  demand(
    body.isPartialTranscript === !createThread && body.generateTitle === createThread,
    "the thread flags agree",
  )
  demand(
    body.threadParentPointer?.id === (createThread ? body.spaceId : undefined),
    "only a new thread has a parent",
  )
  const order = transcript.map(({ type }) => type).join(" ")
  demand(
    /^config context( updated-config)*( attachment)* user$/.test(order),
    `steps are in order: ${order}`,
  )
  demand(
    context.value.spaceId === body.spaceId && context.value.userId === user.userId,
    "the context matches",
  )
  demand(!stored[user.id], "a message is never sent twice")
  const isStarted = fake.records.thread[threadId]?.messages.length > 0
  demand(createThread !== isStarted, "a thread is created once, and continued after that")

  fake.records.thread[threadId] ??= { id: threadId, alive: true, messages: [], data: {} }
  const thread = fake.records.thread[threadId]
  const changes = transcript.filter(({ type }) => type === "updated-config")
  if (isStarted) {
    const repeated = [config, context, ...changes.slice(0, -1)]
    const earlier = thread.messages
      .map((id) => stored[id].step)
      .filter(({ type }) => /config|context/.test(type))
    demand(
      isDeepStrictEqual(repeated, earlier),
      "config, context and earlier changes are repeated as they were sent",
    )
  }
  const { model, reasoningEffort: effort } = (changes.at(-1) ?? config).value
  const efforts = fake.models.find((entry) => entry.model === model)?.modelConfiguration
    ?.supportedReasoningEfforts
  demand(efforts ? efforts.includes(effort) : effort === undefined, "the effort suits the model")
  demand(body.debugOverrides.model === model, "both model fields agree")
  const attachments = transcript
    .filter(({ type }) => type === "attachment")
    .map(({ fileUrl, fileName, metadata }) => {
      demand(
        fake.uploads[fileUrl]?.content && metadata.attachmentSource === "user_upload",
        "an attachment was uploaded",
      )
      return { name: fileName, content: fake.uploads[fileUrl].content }
    })
  demand(attachments.length <= 19, "a message has at most 19 files")
  if (thread.current_inference_id) return void response.end()

  const turn = {
    text: user.value[0][0],
    conversation: threadId,
    model,
    effort,
    attachments,
    results: [],
    stopped: false,
  }
  const script = fake.takeScript(turn.text)
  fake.turns.push(turn)
  if (!response.headersSent)
    response.writeHead(200, { "content-type": "application/x-ndjson" }).flushHeaders()
  const run = new Run({ fake, thread, traceId, turn, script, response, config: config.value })
  for (const step of transcript) run.store(step)
  thread.current_inference_id = traceId
  fake.detach(run.play())
}

class Run {
  #slots = []
  #inference

  constructor(fields) {
    Object.assign(this, fields)
  }

  store(step) {
    const stored = this.fake.records.thread_message
    if (!stored[step.id]) this.thread.messages.push(step.id)
    stored[step.id] = { id: step.id, parent_id: this.thread.id, step }
    this.thread.updated_time = Date.now()
  }

  async play() {
    if (this.script.dialect === "patch")
      await this.#line({ type: "patch-start", version: 1, data: { s: [] } })
    let status
    for (const step of this.script.steps) {
      status = await this.#step(step)
      this.turn.stopped = this.thread.current_inference_id !== this.traceId
      if (status || this.turn.stopped) break
    }
    if (!this.turn.stopped && status !== "held") {
      await this.#finishInference()
      this.thread.data.last_turn_outcome = {
        status: status ?? "completed",
        inference_id: this.traceId,
      }
      this.thread.current_inference_id = null
      const messages = this.thread.messages.map((id) => ({ table: "thread_message", id }))
      await this.#line({
        type: "record-map",
        ...this.fake.recordMap([{ table: "thread", id: this.thread.id }, ...messages]),
      })
    }
    this.response.end()
  }

  /** Gives a status if the step ends the turn. */
  async #step(step) {
    if (step.wait) await this.fake.gate(step.wait).opened
    if (step.cut) await this.fake.cut(this.response)
    if (step.thinking) await this.#entry({ type: "thinking", content: step.thinking })
    if (step.text) {
      const entry = await this.#entry({ type: "text", content: '<lang primary="en-US"/>' })
      for (const fragment of [step.text].flat()) await this.#write(entry, "x", fragment)
    }
    if (step.rewrite) await this.#write(this.#inference.value.at(-1), "p", step.rewrite)
    if (step.usage) await this.#assign(this.#inference, step.usage)
    if (step.tool) return this.#tool(step)
    if (step.emit) {
      await this.#add(step.emit)
      return "error"
    }
    if (step.stepLimit) {
      for (let count = 0; count < 100; count++) await this.#useTool()
      return "held"
    }
  }

  async #tool(step) {
    const server = this.fake.connection
    demand(
      server && this.config.enableScriptAgent && this.config.enableScriptAgentMcpServers,
      "a turn can reach its tools",
    )
    await this.#useTool()
    const state = server.data.runWriteToolsAutomatically ? "pending" : "confirmation:requested"
    const result = await this.#add({ type: "agent-tool-result", toolName: "callFunction", state })
    if (state !== "pending") return "requires_action"
    await this.#assign(result, {
      result: { output: JSON.stringify(await callTool(server, this.turn, step)) },
      state: "applied",
    })
  }

  async #useTool() {
    await this.#entry({ type: "tool_use", id: randomUUID(), name: "callFunction", content: "{}" })
    await this.#finishInference()
  }

  async #finishInference() {
    if (this.#inference)
      await this.#assign(this.#inference, {
        finishedAt: Date.now(),
        model: this.script.model ?? this.turn.model,
      })
    this.#inference = undefined
  }

  async #add(fields) {
    const step = { id: randomUUID(), traceId: this.traceId, ...fields }
    this.#slots.push(step)
    await this.#changed(step, [{ o: "a", p: "/s/-", v: step }])
    return step
  }

  async #entry(entry) {
    this.#inference ??= await this.#add({ type: "agent-inference", value: [] })
    this.#inference.value.push(entry)
    await this.#changed(this.#inference, [
      { o: "a", p: `${this.#path(this.#inference)}/value/-`, v: entry },
    ])
    return entry
  }

  #write(entry, o, v) {
    entry.content = o === "x" ? entry.content + v : v
    const p = `${this.#path(this.#inference)}/value/${this.#inference.value.indexOf(entry)}/content`
    return this.#changed(this.#inference, [{ o, p, v }])
  }

  #assign(step, fields) {
    Object.assign(step, fields)
    return this.#changed(
      step,
      Object.entries(fields).map(([name, v]) => ({ o: "a", p: `${this.#path(step)}/${name}`, v })),
    )
  }

  #path(step) {
    return `/s/${this.#slots.indexOf(step)}`
  }

  #changed(step, operations) {
    this.store(step)
    return this.#line(this.script.dialect === "patch" ? { type: "patch", v: operations } : step)
  }

  #line(line) {
    return this.fake.trickle(this.response, `${JSON.stringify(line)}\n`)
  }
}
