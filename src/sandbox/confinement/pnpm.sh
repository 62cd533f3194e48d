# Runs pnpm with the project's own store. pnpm refuses a node_modules that names another store, so
# that name is ours only while pnpm changes the folder. `pnpm`, `ours` and `users` are set above.
export npm_config_store_dir="$ours" pnpm_config_store_dir="$ours"

folder=.
installs=
previous=
for word; do
  case $previous in -C | --dir | --prefix) folder=$word ;; esac
  case $word in
    --dir=* | --prefix=*) folder=${word#*=} ;;
    add | i | install | it | install-test | ci | remove | rm | un | uninstall | up | update | \
      upgrade | link | ln | unlink | prune | dedupe | rebuild | rb | fetch | patch | \
      patch-commit | patch-remove | approve-builds) installs=yes ;;
  esac
  previous=$word
done
if [ -z "$installs" ] || [ -n "${NOTIONCODE_IN_PNPM-}" ]; then exec "$pnpm" "$@"; fi
export NOTIONCODE_IN_PNPM=1

# Sets `state` to the file in which pnpm describes the nearest node_modules.
find_state() {
  above=$(CDPATH='' cd -- "$folder" 2>/dev/null && pwd -P)
  while [ -n "$above" ]; do
    state=$above/node_modules/.modules.yaml
    [ -f "$state" ] && [ -w "$state" ] && return
    above=${above%/*}
  done
  return 1
}

# Puts $1 before the store's version, and prints what was there. The file is YAML or JSON.
name_store() {
  STORE=$1 OUTPUT=$state.$$ awk '
    match($0, /^ *"?storeDir"?: *["\047]?/) {
      key = substr($0, 1, RLENGTH)
      value = substr($0, RLENGTH + 1)
      if (match(value, /\/v[0-9]+["\047]?,?$/)) {
        print substr(value, 1, RSTART - 1)
        $0 = key ENVIRON["STORE"] substr(value, RSTART)
      }
    }
    { print > ENVIRON["OUTPUT"] }' "$state" && mv -f "$state.$$" "$state"
}

give_back() {
  [ "${earlier-}" = "$ours" ] && earlier=
  [ -n "${borrowed-}" ] && [ -f "$borrowed" ] && state=$borrowed &&
    name_store "${earlier:-$users}" >/dev/null
  find_state && [ "$state" != "${borrowed-}" ] && name_store "$users" >/dev/null
}

trap give_back EXIT
trap 'exit 143' TERM HUP INT
find_state && borrowed=$state && earlier=$(name_store "$ours")
"$pnpm" "$@"
