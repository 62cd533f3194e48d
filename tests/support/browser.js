// Headless Chromium, which can reach nothing but loopback.
import { execSync } from "node:child_process"
import { chromium } from "playwright-core"

export async function launchBrowser(test, args = []) {
  const browser = await chromium.launch({
    executablePath: execSync("command -v chromium", { encoding: "utf8" }).trim(),
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--no-proxy-server",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
      ...args,
    ],
  })
  test.after(() => browser.close())
  return browser
}
