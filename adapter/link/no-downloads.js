// Stands in for npm's client. Upstream takes a failed install to mean that the language server or
// formatter is absent.
export class Arborist {
  reify() {
    return Promise.reject(new Error("notioncode does not let OpenCode download packages"))
  }
}

export default { Arborist }
