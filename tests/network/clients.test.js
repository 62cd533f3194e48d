// Real clients, run by an ordinary user, fetch from the test's own registries through the proxy.
import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import fs from "node:fs"
import http from "node:http"
import https from "node:https"
import path from "node:path"
import test from "node:test"
import { atLevel, ENDS, git, rustFolders } from "../sandbox/levels.js"
import { Place, repository } from "../support/place.js"
import { serve } from "../support/servers.js"
import { enterOwnNetwork, listen } from "./world.js"

enterOwnNetwork()

const TOOLS = {
  ...rustFolders(),
  pnpm: path.join(repository, "tests/node_modules/@pnpm/exe.linux-x64"),
  node: path.resolve(process.execPath, "../.."),
}

const FILL_SITE = `openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
    -addext basicConstraints=CA:FALSE \
    -addext subjectAltName=DNS:far.test,DNS:registry.test,DNS:other.test \
    -subj /CN=test -keyout key -out ca
  printf reached > page

  mkdir package
  echo '{"name":"tiny","version":"1.0.0"}' > package/package.json
  tar czf tiny.tgz package
  echo '{"name":"tiny","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"tiny",
    "version":"1.0.0","dist":{"tarball":"https://registry.test/tiny.tgz"}}}}' > tiny

  mkdir -p simple/tiny tiny-1.dist-info
  touch tiny-1.dist-info/RECORD
  printf 'Metadata-Version: 2.1\\nName: tiny\\nVersion: 1\\n' > tiny-1.dist-info/METADATA
  printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n' > tiny-1.dist-info/WHEEL
  /usr/bin/python3 -m zipfile -c tiny-1-py3-none-any.whl tiny-1.dist-info
  echo '<a href="/tiny-1-py3-none-any.whl">a</a>' > simple/tiny/index.html

  mkdir -p index/ti/ny tiny-1.0.0/src
  touch tiny-1.0.0/src/lib.rs
  printf '[package]\\nname = "tiny"\\nversion = "1.0.0"\\n' > tiny-1.0.0/Cargo.toml
  tar czf tiny.crate tiny-1.0.0
  echo '{"dl":"https://other.test/{crate}.crate"}' > index/config.json
  printf '{"name":"tiny","vers":"1.0.0","deps":[],"features":{},"cksum":"%s"}' \
    $(sha256sum tiny.crate | cut -c -64) > index/ti/ny/tiny`

/** Serves a page, a repository and a package of each kind, and gives the certificate. */
async function serveSite(t) {
  const site = new Place(t).root
  execFileSync("sh", ["-ec", FILL_SITE], { cwd: site, stdio: "pipe" })
  git(site, "init", "-b", "main", "repo")
  git(`${site}/repo`, "commit", "--allow-empty", "-m", "first")
  git(`${site}/repo`, "update-server-info")
  const files = (request, response) => {
    const name = request.url.replace(/\?.*/, "").replace(/\/$/, "/index.html")
    if (!fs.existsSync(site + name)) return response.writeHead(404).end()
    response.writeHead(200, { "content-type": "text/html" }).end(fs.readFileSync(site + name))
  }
  const keys = { key: fs.readFileSync(`${site}/key`), cert: fs.readFileSync(`${site}/ca`) }
  await listen(t, https.createServer(keys, files), 443)
  await listen(t, http.createServer(files), 80)
  return keys.cert
}

const FILES = {
  "../home/.npmrc": "registry=https://registry.test/\nupdate-notifier=false\nfetch-retries=0\n",
  "../home/.config/pip/pip.conf": "[global]\nindex-url=https://registry.test/simple\n",
  "../home/.config/uv/uv.toml": 'index-url = "https://registry.test/simple"\n',
  "../home/.cargo/config.toml": '[registries.own]\nindex = "sparse+https://other.test/index/"\n',
  "npm/package.json": "{}",
  "pnpm/package.json": "{}",
  "Cargo.toml": `[package]\nname = "app"\nedition = "2021"
    [dependencies]\ntiny = { version = "1", registry = "own" }\n`,
  "src/lib.rs": "",
  "Get.java": `class Get { public static void main(String[] a) throws Exception {
    new java.net.URL("http://far.test/page").openStream().transferTo(System.out); } }`,
}
const fetches = (url) => `node -e 'fetch("${url}").then((r) => r.text()).then(console.log)'`
const CLIENTS = [
  ["cd npm && npm install --cafile ../ca --no-audit tiny && ls node_modules", /^tiny$/m],
  ["cd pnpm && pnpm add --config.cafile=../ca tiny && ls node_modules", /added 1.*^tiny$/ms],
  ["pip download --cert ca --disable-pip-version-check tiny", /Successfully downloaded tiny/],
  ["cat ~/.config/uv/uv.toml", /registry.test/],
  ["CARGO_HTTP_CAINFO=ca cargo fetch", /Downloaded tiny v1.0.0/],
  ["GIT_SSL_CAINFO=ca git ls-remote https://far.test/repo/.git", /HEAD/],
  ["curl -sS --cacert ca https://far.test/page", /^reached/],
  [fetches("https://far.test/page"), /^reached/m],
  [fetches("http://far.test/page"), /^reached/m],
  ["java Get.java", /reached/],
]

for (const level of ENDS) {
  test(`real clients work, and registries need no question, with ${level.name}`, async (t) => {
    const files = { ...FILES, ca: await serveSite(t) }
    const { place, launch, views } = atLevel(t, level, { files }, TOOLS)
    const programs = place.folder("programs")
    fs.symlinkSync(path.join(views.pnpm, "pnpm"), path.join(programs, "pnpm"))
    Object.assign(place.env, {
      PATH: `${programs}:${views.proxies}:${views.node}/bin:/usr/bin:/bin`,
      RUSTUP_HOME: views.rustup,
      NODE_EXTRA_CA_CERTS: place.path("ca"),
      OPENCODE_MCP_PERMISSIONS: '{"bash":"allow"}',
      OPENCODE_MCP_ALLOW_READ: views.pnpm,
      OPENCODE_MCP_ALLOW_HOSTS: "far.test",
    })
    const server = await serve(t, { place, launch })
    assert.notEqual(await server.sh("id -u"), "0\n")

    for (const [command, expected] of CLIENTS) {
      const job = await server.call("bash", { command })
      assert.equal(job.permission, undefined, job.text)
      const { result, text } = await server.settled(job)
      assert.equal(result.metadata.exit, 0, text)
      assert.match(result.output, expected)
    }
    const page = await server.asks("webfetch", { url: "https://far.test/page" }, "webfetch")
    assert.match((await server.settled(await server.reply(page))).text, /reached/)
  })

  test(`headless Chromium runs a page, with ${level.name}`, async (t) => {
    const env = { PATH: "/usr/bin:/bin", OPENCODE_MCP_PERMISSIONS: '{"bash":"allow"}' }
    const files = { "page.html": "<body><script>document.body.append(6 * 7)</script>" }
    const { place, launch } = atLevel(t, level, { env, files })
    const server = await serve(t, { place, launch })
    // Left alone, Chromium calls its maker, and that would be held for a person.
    const offline = "--no-proxy-server --host-resolver-rules='MAP * ~NOTFOUND'"
    const command = `chromium --headless --no-sandbox ${offline} --dump-dom page.html`
    assert.match(await server.sh(command), /<\/script>42/)
  })
}
