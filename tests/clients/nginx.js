// The nginx recipe of docs/remote.md, with TLS on loopback.
import fs from "node:fs"
import path from "node:path"
import { repository } from "../support/place.js"
import { output } from "./support.js"

/** Serves `url` at `origin`. Returns the certificate's path, perhaps before nginx listens. */
export async function startNginx(place, origin, url) {
  const folder = place.folder("nginx")
  const certificate = path.join(folder, "fullchain.pem")
  const request =
    "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout privkey.pem -out fullchain.pem"
  const extensions =
    "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
  await output(place, `${request} ${extensions}`.split(" "), { program: "openssl", cwd: folder })

  const recipe = /```nginx\n([^`]+)/.exec(
    fs.readFileSync(path.join(repository, "docs/remote.md"), "utf8"),
  )[1]
  const site = recipe
    .replace("443", new URL(origin).host)
    .replace("127.0.0.1:8787", new URL(url).host)
    .replaceAll("/etc/letsencrypt/live/code.example.com", folder)
  const buffers = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
    (name) => `${name}_temp_path ${name};`,
  )
  const config = `daemon off; master_process off; pid pid; events {}
    http { access_log off; ${buffers.join(" ")} ${site} }`
  place.start(["-p", folder, "-e", "stderr", "-c", place.write(`${folder}/nginx.conf`, config)], {
    program: "nginx",
  })
  return certificate
}
