#!/usr/bin/env bash
# Checks the container's memory and GPUs, fetches the keys in CUZK_FETCH, and becomes the daemon.
# Its arguments go to `cuzk serve`.
set -euo pipefail

say() {
    printf 'entrypoint: %s\n' "$*" >&2
}

# memcheck and fetch must see the settings and the key folder that the daemon will.
settings=() keys=() previous=
for argument; do
    case $previous in
        -c | --config | --backend) settings+=("$previous" "$argument") ;;
        --params) keys=(--params "$argument") ;;
    esac
    case $argument in
        --config=* | --backend=*) settings+=("$argument") ;;
        --params=*) keys=("$argument") ;;
    esac
    previous=$argument
done

summarise='
    def gib: . / 1073741824 | floor;
    "a budget of \(.memory.budget_bytes | gib) GiB, and \(.gpus | length) GPUs",
    if (.gpus | length) > 0 and .can_pin != true then "warning: no GPU could pin host memory" else empty end'
if report=$(timeout --kill-after=5 "${CUZK_MEMCHECK_TIMEOUT:-120}" cuzk memcheck --json "${settings[@]}") &&
    summary=$(jq --exit-status --raw-output "$summarise" <<<"$report" 2>/dev/null) && [[ -n $summary ]]; then
    while read -r line; do say "$line"; done <<<"$summary"
else
    say "warning: memcheck gave no usable report; going on with the daemon's own memory budget"
fi

read -r -a wanted <<<"${CUZK_FETCH:+${CUZK_FETCH//,/ }}"
if ((${#wanted[@]} > 0)); then
    if ((${#keys[@]} == 0)); then
        keys=(--params "${FIL_PROOFS_PARAMETER_CACHE:-/data/zk/params}")
        set -- "$@" "${keys[@]}"
    fi
    # As process 1, this shell would ignore `docker stop` for the hours that a download takes.
    cuzk params fetch "${keys[@]}" -- "${wanted[@]}" &
    trap 'kill $!; exit 143' TERM INT
    wait $!
    trap - TERM INT
fi

exec cuzk serve "$@"
