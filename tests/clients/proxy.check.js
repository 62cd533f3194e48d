// The nginx recipe of docs/remote.md, with TLS on loopback.
import assert from "node:assert/strict"
import fs from "node:fs"
import https from "node:https"
import { test } from "node:test"
import { ALLOW_ALL, eventually } from "../support/place.js"
import { serve } from "../support/servers.js"
import { startNginx } from "./nginx.js"
import { freePort, OAUTH, output } from "./support.js"

test("behind nginx", async (t) => {
  const origin = `https://127.0.0.1:${await freePort()}`
  const env = { ...ALLOW_ALL, ...OAUTH, OPENCODE_NOTION_MCP_URL: origin }
  const { place, url } = await serve(t, { transport: "http", env })
  const certificate = await startNginx(place, origin, url)

  /** `onText` gets the body so far, as it arrives. */
  const send = (route, { body, token = place.token(), onText } = {}) =>
    new Promise((resolve, reject) => {
      const headers = {
        authorization: `Bearer ${token}`,
        "content-type": "application/json",
        accept: "application/json, text/event-stream",
      }
      const options = { method: body ? "POST" : "GET", headers, ca: fs.readFileSync(certificate) }
      const sent = https.request(origin + route, options, async (response) => {
        let text = ""
        for await (const chunk of response) {
          text += chunk
          onText?.(text)
        }
        resolve({ status: response.statusCode, text })
      })
      sent.on("error", reject).end(JSON.stringify(body))
    })
  const call = (name, input, _meta) => ({
    jsonrpc: "2.0",
    id: 1,
    method: "tools/call",
    params: { name, arguments: input, _meta },
  })
  await eventually("nginx", () => send("/healthz").catch(() => false))

  await t.test(
    "a call that outlasts its wait comes back as a job, and streams progress meanwhile",
    async () => {
      const command = "echo started; until [ -e go ]; do sleep 0.1; done; echo finished"
      const { job_id, status } = JSON.parse(
        (await send("/mcp", { body: call("bash", { command }) })).text,
      ).result.structuredContent
      assert.equal(status, "running")
      // The command can end only if its progress gets through before its result.
      const onText = (text) => text.includes("notifications/progress") && place.write("go", "")
      const { text } = await send("/mcp", {
        body: call("opencode_job_result", { job_id }, { progressToken: 1 }),
        onText,
      })
      assert.match(text, /started\\nfinished/)
    },
  )

  await t.test("a large write passes", async () => {
    await send("/mcp", {
      body: call("write", { filePath: "large.txt", content: "x".repeat(2 << 20) }),
    })
    assert.equal(place.read("large.txt").length, 2 << 20)
  })

  await t.test("/control is out of reach, and /mcp needs its token", async () => {
    const token = place.token("control-token")
    assert.equal((await send("/control", { body: { op: "status" }, token })).status, 404)
    assert.equal((await send("/mcp", { body: call("glob", { pattern: "*" }), token })).status, 401)
  })

  await t.test("OAuth names the public URL", async () => {
    const metadata = JSON.parse((await send("/.well-known/oauth-protected-resource/mcp")).text)
    assert.deepEqual(
      [metadata.resource, metadata.authorization_servers],
      [`${origin}/mcp`, [origin]],
    )
  })

  await t.test("doctor proves the way, and checks the certificate", async () => {
    assert.match(
      await output(place, ["doctor"], { env: { SSL_CERT_FILE: certificate } }),
      /reaches this server/,
    )
    assert.match((await place.run(["doctor"])).stdout, /FAILED +public-url .*certificate/)
  })
})
