#!/usr/bin/env bash
# Installs a .deb of cuzk in a new Debian root, runs the demo from it, and removes it again.
# Usage, as root: package_test.sh PACKAGE.deb [MIRROR]
set -euo pipefail

package=$1
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

# The mount of /proc ends with the command.
inside() {
    unshare --mount-proc="$root/proc" chroot "$root" env -i PATH=/usr/sbin:/usr/bin "$@"
}

debootstrap --variant=minbase --include=adduser,ca-certificates,systemd,udev bookworm "$root" "${@:2}" >/dev/null
cp "$package" "$root/cuzk.deb"
inside dpkg --install /cuzk.deb

[[ $(stat --format='%U %a' "$root/etc/cuzk/lotus-worker.env") == "root 600" ]]
# It exits with 0 after a setting that it does not know, but says so.
complaints=$(inside systemd-analyze verify cuzk.service cuzk-lotus-worker.service 2>&1)
[[ -z $complaints ]] || { echo "$complaints"; exit 1; }
inside bash -c 'source /usr/share/bash-completion/completions/cuzk && complete -p cuzk'
inside cuzk --version
inside setpriv --reuid=cuzk --regid=cuzk --clear-groups env XDG_CACHE_HOME=/tmp cuzk demo

inside dpkg --purge cuzk
[[ ! -e $root/usr/bin/cuzk && ! -e $root/etc/cuzk ]]
echo "The package installs, proves and is removed."
