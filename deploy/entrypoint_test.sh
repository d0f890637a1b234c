#!/usr/bin/env bash
# Runs the entrypoint on stand-ins for cuzk that log their calls, and last on the real program,
# whose path is the argument.
set -euo pipefail
entrypoint=$(realpath "$(dirname "$0")/entrypoint.sh")
real=$(realpath "${1:?give the path of the cuzk program}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

mkdir bin
cat >bin/cuzk <<'SCRIPT'
#!/usr/bin/env bash
[[ $1 == serve ]] && echo $$ >daemon.pid
echo "cuzk$(printf ' [%s]' "$@")" >>calls
case $1 in
    memcheck) eval "$MEMCHECK" ;;
    params) eval "${FETCH-}" ;;
esac
SCRIPT
chmod +x bin/cuzk
export PATH=$scratch/bin:$PATH
export MEMCHECK='echo "{\"memory\":{\"budget_bytes\":8589934592},\"can_pin\":false,\"gpus\":[{},{}]}"'
unset CUZK_FETCH FIL_PROOFS_PARAMETER_CACHE

start() {
    rm -f calls
    "$entrypoint" "$@" 2>log &
    pid=$!
}

ends_with() {
    local status=0
    wait "$pid" || status=$?
    expect "$status" "$1"
}

expect() {
    [[ $1 == "$2" ]] && return
    printf 'line %s: expected\n%s\nbut got\n%s\n' "${BASH_LINENO[-2]}" "$2" "$1" >&2
    cat log >&2
    exit 1
}

logged() {
    expect "$(grep -c -F -- "$1" log)" 1
}

echo "It reports memcheck, and becomes the daemon with its own arguments"
start --config "my file.toml" --log-level debug
ends_with 0
expect "$(<calls)" "cuzk [memcheck] [--json] [--config] [my file.toml]
cuzk [serve] [--config] [my file.toml] [--log-level] [debug]"
expect "$(<daemon.pid)" "$pid"
logged "a budget of 8 GiB, and 2 GPUs"
logged "no GPU could pin"

echo "It warns and goes on when memcheck fails, hangs or prints nonsense"
for fault in 'exit 1' 'kill -SEGV $$' 'exec sleep 60' true 'echo "<html>"' 'echo {}' 'echo null' \
    'echo "{\"memory\":{\"budget_bytes\":\"lots\"}}"' "$MEMCHECK; exit 1"; do
    MEMCHECK=$fault CUZK_MEMCHECK_TIMEOUT=1 start
    ends_with 0
    logged "memcheck gave no usable report"
    expect "$(tail -n 1 calls)" "cuzk [serve]"
done

echo "It fetches into the folder that the daemon reads"
CUZK_FETCH=" 32GiB, winning-64g" start
ends_with 0
expect "$(tail -n 2 calls)" "cuzk [params] [fetch] [--params] [/data/zk/params] [--] [32GiB] [winning-64g]
cuzk [serve] [--params] [/data/zk/params]"
CUZK_FETCH="*" start --params=mine
ends_with 0
expect "$(tail -n 2 calls)" "cuzk [params] [fetch] [--params=mine] [--] [*]
cuzk [serve] [--params=mine]"

echo "It does not serve after a fetch that failed or was stopped"
CUZK_FETCH=32GiB FETCH='exit 3' start
ends_with 3
expect "$(grep -c serve calls)" 0
# shellcheck disable=SC2016 # The stand-in expands it.
CUZK_FETCH=32GiB FETCH='sleep 0.5; kill $PPID; exec sleep 60' start
ends_with 143
expect "$(grep -c serve calls)" 0

echo "It reads the real memcheck, and the real daemon gets its signal"
rm bin/*
ln -s "$real" bin/cuzk
printf '[memory]\ntotal_budget = "2GiB"\n' >cuzk.toml
cuzk params generate wpost-2k --dir keys --backend cpu >log 2>&1
start --config cuzk.toml --backend cpu --params keys --allow-dev-params --listen "unix://$scratch/socket"
until grep -q "ready on" log || ! kill -0 "$pid" 2>/dev/null; do sleep 0.1; done
logged "a budget of 2 GiB, and 0 GPUs"
kill "$pid"
ends_with 0
