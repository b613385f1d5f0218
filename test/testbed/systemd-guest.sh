# shellcheck shell=sh
# The tests that systemd-vm.sh runs in its guest. They change the machine's users and services.
[ -d /builds ] && [ "$0" = /tests ] || exit 1
export PATH=/usr/local/bin:/usr/sbin:/usr/bin
data=/var/lib/cloopd failed=

step() { echo "== $(cut -d. -f1 /proc/uptime)s: $*"; }
fail() { echo "FAILED: $*"; failed=yes; }
ok() { "$@" || fail "$*"; }
# says TEXT COMMAND...
says() {
	want=$1 && shift
	got=$("$@" 2>&1)
	case $got in *"$want"*) ;; *) fail "$*: want $want, got $got" ;; esac
}
await() {
	for _ in $(seq 200); do "$@" >/dev/null 2>&1 && return; sleep 0.3; done
	fail "waiting for $*"
}
logged() { cloopd logs "$1" | grep -q "$2"; }
daemon() { systemctl show --property=MainPID --value cloopd; }
build() { "/proc/$(daemon)/exe" version; }
capabilities() { awk '/^Cap(Inh|Prm|Amb)/ { printf "%s ", substr($2, 11) }' "/proc/$1/status"; }
inventory() { { find /etc /usr/local /var /dev/shm /home ! -type d ! -name '*-' ! -name .pwd.lock ! -name '*shadow'; find /etc /usr/local /var -name '*cloop*'; cat /etc/passwd /etc/group; } 2>/dev/null | sort; }
ended() { ! ps -o args | grep -q '[c]loopd\|[s]leep [i9]' && [ ! -e /sys/fs/cgroup/cloopd.slice ]; }
clean() {
	inventory | diff /tmp/before - || fail "files are left"
	await ended
}
none='000000 000000 000000 '
mkdir -p /usr/local/bin /home/ana/gates && chown -R ana /home/ana && chmod 1777 /tmp /var/tmp
inventory >/tmp/before

step "install on $(systemctl --version | head -n 1), Linux $(uname -r)"
(umask 077 && /builds/1 install --new --name a --listen 127.0.0.1:7433 --engine none --slots 4 --group lab \
	--expose /home/ana/gates --allow-host-process --upgrade-key "$(cat /builds/key)") || fail install
ok [ ! -e $data/.cloopd-invite ]
says cloopd stat -c %U "/proc/$(daemon)"
says "$none" capabilities "$(daemon)"
says 'Read-only' nsenter -t "$(daemon)" -m touch /var/lib/other
ok [ "$(cat /proc/sys/net/core/rmem_max)" -gt 4000000 ]
says hello su ana -c '/usr/local/bin/cloopd run -- echo hello'
says 'may not use' su bob -c '/usr/local/bin/cloopd status'

step "a run with limits and a secret outlives a restart, and so do its limits"
printf 'swordfish' | ok cloopd secret add KEY --kind file
ok cloopd run --project p -- true
ok cloopd secret grant KEY --project p
run=$(cloopd run -d --project p --memory 32m --pids 12 -- sh -c 'echo waiting; until [ -e /home/ana/gates/go ]; do sleep 0.5; done
	wc -c <$KEY; (for i in $(seq 20); do sleep 2 & done); /bin/true; exit 7' 2>/dev/null)
hog=$(cloopd run -d --memory 32m -- sh -c 'echo waiting; until [ -e /home/ana/gates/go ]; do sleep 0.5; done; exec dd if=/dev/zero of=/dev/null bs=100M count=1' 2>/dev/null)
await logged "$run" waiting
await logged "$hog" waiting
before=$(daemon)
ok systemctl restart cloopd
await cloopd status
ok [ "$(daemon)" != "$before" ]
says 'have not ended' cloopd install --uninstall

step "the firewall's capabilities stay with the daemon"
ok cloopd install --firewall
held='000000 201000 000000 '
says "$held" capabilities "$(daemon)"
says "$none" cloopd run --driver process -- sh -c 'for pid in $$ $PPID $(cut -d" " -f4 /proc/$PPID/stat); do
	awk "/^Cap(Inh|Prm|Amb)/ { print substr(\$2, 11) }" /proc/$pid/status; done | sort -u | tr "\n" " " | sed "s/^000000 $/&&&/"'

step "the mesh's own upgrade"
ok cloopd node upgrade --from /builds/*.tar.gz
says 'build 20000101000003' build
says "$held" capabilities "$(daemon)"
touch /home/ana/gates/go
cloopd wait "$run" >/dev/null 2>&1
says 9 cloopd logs "$run"
says "can't fork" cloopd logs "$run"
says memory cloopd wait "$hog"
says '"state": "exited"' cloopd show --json "$run"
rm /home/ana/gates/go

step "install --upgrade"
ok /builds/2 install --upgrade
says 'build 20000101000002' cloopd version
says 'build 20000101000003' build
says 'is earlier' cloopd install --upgrade --from /builds/1
printf '#!/bin/sh\n[ $1 = version ] && exec /builds/2 "$@"\necho no good >&2\n' >/tmp/broken && chmod +x /tmp/broken
says 'back on the old binary' cloopd install --upgrade --force --from /tmp/broken
says 'build 20000101000003' build
ok cloopd install --upgrade --force --from /builds/1
says 'build 20000101000001' build

step "a user's service joins"
ok systemctl start ana
ana() { su ana -c "export HOME=/home/ana XDG_RUNTIME_DIR=/run/user/1001 PATH=/home/ana/.local/bin:/usr/bin; $1"; }
cloopd invite >/tmp/invite
ok ana '/builds/1 install --user --name b --listen 127.0.0.1:0 --engine none --join @/tmp/invite'
ok [ ! -e /home/ana/.local/state/cloopd/.cloopd-invite ]
says memory ana 'cloopd run --node b --memory 32m -- dd if=/dev/zero of=/dev/null bs=100M count=1'
ok ana 'cloopd install --user --uninstall --purge --force'

step "uninstall keeps the node, and purge nothing"
await logged "$(cloopd run -d --node a --project p --memory 32m -- sh -c 'echo waiting; sleep 999' 2>/dev/null)" waiting
says cloop ls /dev/shm
ok cloopd install --uninstall --force
ok [ -e $data/identity.json ]
ok /builds/1 install --uninstall --purge
clean

step "the init script"
ok /builds/1 install --init script --new --name c --listen 127.0.0.1:7433 --engine none --group lab
run=$(su ana -c '/usr/local/bin/cloopd run -d -- sh -c "echo waiting; sleep 999"' 2>/dev/null)
await logged "$run" waiting
ok /etc/init.d/cloopd restart
await cloopd status
says '"state": "running"' cloopd show --json "$run"
ok cloopd install --uninstall --purge --force
clean

step done
if [ -n "$failed" ]; then journalctl --no-pager --lines=80; else echo "guest passed"; fi
poweroff -f
