#!/bin/sh
# Runs its arguments on a recent Node with the dependencies installed, so that a fresh clone needs no set-up.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
fetched_node="$root/.cache/node"

# 22.22 is what testcontainers needs. It also runs .ts files directly, which early 23 releases do not.
node_is_recent() {
  node -e 'const [major, minor] = process.versions.node.split(".").map(Number);
    process.exit(major >= 24 || (major === 22 && minor >= 22) ? 0 : 1)' 2>/dev/null
}

fetch_node() {
  if ! command -v micromamba >/dev/null; then
    echo "Working on pg-drain needs Node 22.22 or 24+. Install Node 24, or micromamba to have it fetched." >&2
    exit 1
  fi
  echo "Fetching Node 24 into .cache/ with micromamba (first run only)." >&2
  # The link appears last, so an interrupted or overlapping fetch never leaves half a Node in use.
  micromamba create --yes --quiet --prefix "$fetched_node-$$" --override-channels --channel conda-forge nodejs=24 >&2
  ln -sfn "node-$$" "$fetched_node"
}

if ! node_is_recent; then
  [ -x "$fetched_node/bin/node" ] || fetch_node
  PATH="$fetched_node/bin:$PATH"
fi
export PATH="$root/node_modules/.bin:$PATH"

# npm writes this file last, so an interrupted install is done again. No dependency needs its install script.
if [ ! -f "$root/node_modules/.package-lock.json" ]; then
  (cd "$root" && npm ci --include=dev --ignore-scripts --no-audit --no-fund >&2)
fi

exec "$@"
