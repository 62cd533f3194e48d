// A paired browser in plain HTTP.
import assert from "node:assert/strict"
import http from "node:http"
import { text } from "node:stream/consumers"
import { output } from "../clients/support.js"

/** `{local, public}` */
export async function links(place) {
  return JSON.parse(await output(place, ["console", "--json"])).consoles[0]
}

/** Unlike `fetch`, it sends any `Host`. Gives the answer's fields, `status` and `headers`. */
export function send(url, { method = "POST", headers, body } = {}) {
  return new Promise((resolve, reject) => {
    const request = http.request(url, { method, headers }, async (response) => {
      const answer = await text(response)
      const isJson = response.headers["content-type"] === "application/json"
      const fields = isJson ? JSON.parse(answer) : { text: answer }
      resolve({ status: response.statusCode, headers: response.headers, ...fields })
    })
    request.on("error", reject).end(JSON.stringify(body))
  })
}

export class Tab {
  constructor(origin, key) {
    Object.assign(this, { origin, key })
  }

  /** It offers the link's code where a paired one offers its key. */
  static withLink(link) {
    return new Tab(new URL(link).origin, link.split("#pair=")[1])
  }

  static async pair(place) {
    const tab = Tab.withLink((await links(place)).local)
    const { key, error } = await tab.post("pair")
    assert.ok(key, error)
    return new Tab(tab.origin, key)
  }

  post(path, body, headers) {
    const own = { origin: this.origin, authorization: `Bearer ${this.key}` }
    return send(`${this.origin}/console/${path}`, { headers: { ...own, ...headers }, body })
  }

  /** With `shown`, an earlier view, it waits for a difference. The view has the new `html`. */
  async view(location = "#/", shown = undefined, headers = undefined) {
    const stamps = shown?.parts.map(({ stamp }) => stamp) ?? []
    const waiting = shown?.waiting.map(({ id }) => id) ?? []
    const view = await this.post("view", { location, stamps, waiting, hold: !!shown }, headers)
    return { ...view, html: view.parts?.map(({ html }) => html ?? "").join("") }
  }

  /** Follows a page until something new on it matches, and gives the match. */
  async until(location, pattern) {
    for (let view = await this.view(location); ; view = await this.view(location, view)) {
      assert.equal(view.status, 200, view.error)
      const found = pattern.exec(view.html)
      if (found) return found
    }
  }
}
