#!/bin/bash
# Runs the drivers' conformance suite in a QEMU guest that has only cgroup v2
# and no network: as root, as a user with a delegated cgroup, and as one without.
#
# Needs qemu-system-x86_64, cpio and a static busybox. KERNEL names an amd64 kernel
# image; without it, Debian's cloud kernel is downloaded once into the cache folder.
set -euo pipefail
cd "$(dirname "$0")/../.."

for tool in qemu-system-x86_64 cpio busybox; do
	command -v "$tool" >/dev/null || { echo "missing $tool: apt-get install qemu-system-x86 cpio busybox-static" >&2; exit 1; }
done
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if [ -z "${KERNEL:-}" ]; then
	KERNEL=${XDG_CACHE_HOME:-$HOME/.cache}/cloopd-testbed/vmlinuz
	if [ ! -f "$KERNEL" ]; then
		package=$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: //p' | sed -n 1p)
		(cd "$scratch" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package")
		dpkg-deb --fsys-tarfile "$scratch"/*.deb | tar -xO --wildcards './boot/vmlinuz-*' >"$scratch/vmlinuz"
		install -D "$scratch/vmlinuz" "$KERNEL"
	fi
fi

guest=$scratch/image/guest
mkdir -p "$guest"/{bin,dev,etc,proc,sys,tmp} "$scratch/image/root"
CGO_ENABLED=0 GOOS=linux GOARCH=amd64 go test -c -ldflags=-w -o "$guest/suite" ./drivers/conformance
cp "$(command -v busybox)" "$guest/bin/"
printf 'root:x:0:0::/:/bin/sh\nuser:x:1001:1001::/tmp:/bin/sh\n' >"$guest/etc/passwd"
printf 'root:x:0:\nuser:x:1001:\n' >"$guest/etc/group"
touch "$guest/etc/hosts"

# pivot_root does not work on an initramfs, so the guest moves to a tmpfs first.
cat >"$scratch/image/init" <<'EOF'
#!/guest/bin/busybox sh
box=/guest/bin/busybox
$box mount -t tmpfs -o mode=755 root /root
$box cp -a /guest/. /root
exec $box switch_root /root /bin/busybox sh /tests
EOF
cat >"$guest/tests" <<'EOF'
/bin/busybox --install -s /bin
export PATH=/bin CI=true
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mkdir /dev/pts && mount -t devpts -o ptmxmode=666 pts /dev/pts
mkdir /dev/shm && mount -t tmpfs -o mode=1777 shm /dev/shm
ln -s /proc/self/fd/1 /dev/stdout
mount -t cgroup2 cgroup /sys/fs/cgroup
chmod 1777 /tmp

# suite CGROUP USER FLAGS
suite() {
	echo "== $2 in cgroup /$1 on $(uname -r)"
	sh -c "echo 0 >/sys/fs/cgroup/$1/cgroup.procs && exec su $2 -c '/suite $3'" || failed=yes
}
engines='Container\|GVisor\|./docker\|./podman\|./gvisor' # the guest has none
modules='BesideANetwork\|ProcessDoor' # nor nftables or inet_diag; whole tests must come before subtests in a pattern
suite . root "-test.run Limit -test.skip $engines"
mkdir /sys/fs/cgroup/service /sys/fs/cgroup/delegated
suite service root "-test.skip HostsTools\|OrdinaryUser\|$modules\|$engines\|Door/process"
(cd /sys/fs/cgroup/delegated && chown user . cgroup.procs cgroup.subtree_control)
suite delegated user "-delegated -test.run Limit\|Sockets"
suite . user "-test.run Limit"
[ -n "$failed" ] || echo "guest passed"
poweroff -f
EOF
chmod +x "$scratch/image/init"
chmod -R a+rX "$scratch/image"
(cd "$scratch/image" && find . | cpio -o -H newc -R 0:0 --quiet) >"$scratch/initrd"

timeout -s KILL 600 qemu-system-x86_64 -accel "${ACCEL:-tcg}" -m 768 -nic none -display none -serial stdio -no-reboot \
	-kernel "$KERNEL" -initrd "$scratch/initrd" -append 'console=ttyS0 loglevel=1 panic=-1' </dev/null | tee "$scratch/console"
grep -aq '^guest passed' "$scratch/console"
