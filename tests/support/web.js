// Loopback web servers for `webfetch` to fetch from.
import { once } from "node:events"
import http from "node:http"

export const PNG = Buffer.from(
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==",
  "base64",
)

/**
 * `routes` maps a path to `[contentType, body, headers?]` or to a handler. Returns `{url,
 * requests}`.
 */
export async function website(test, routes) {
  const requests = []
  const server = http.createServer((request, response) => {
    requests.push(request)
    const route = routes[request.url]
    if (typeof route === "function") route(request, response)
    else if (route) response.writeHead(200, { "content-type": route[0], ...route[2] }).end(route[1])
    else response.writeHead(404).end()
  })
  await once(server.listen(0, "127.0.0.1"), "listening")
  test.after(() => {
    server.closeAllConnections()
    server.close()
  })
  return { url: `http://127.0.0.1:${server.address().port}`, requests }
}
