#!/bin/bash
# Runs systemd-guest.sh as root in a QEMU guest with this machine's systemd as init, cgroup v2 and no network.
#
# Needs what cgroup2-vm.sh does, which leaves the kernel in the cache folder, and Debian's systemd and passwd.
set -euo pipefail
cd "$(dirname "$0")/../.."

KERNEL=${KERNEL:-${XDG_CACHE_HOME:-$HOME/.cache}/cloopd-testbed/vmlinuz}
[ -f "$KERNEL" ] || { echo "missing $KERNEL: run test/testbed/cgroup2-vm.sh first" >&2; exit 1; }
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
guest=$scratch/image/guest
mkdir -p "$guest"/{usr/{bin,sbin,lib,lib64},dev,etc/systemd/system,home/ana,proc,root,run,sys,tmp,var/{lib,log,tmp},builds} "$scratch/image/root"
for merged in bin sbin lib lib64; do ln -s usr/$merged "$guest/$merged"; done

programs=(/usr/lib/systemd/systemd{,-journald} /usr/bin/{systemctl,journalctl,systemd-sysusers,git,sleep} /usr/sbin/user{add,mod,del})
[ ! -e /usr/lib/systemd/systemd-executor ] || programs+=(/usr/lib/systemd/systemd-executor)
for file in "${programs[@]}" $(ldd "${programs[@]}" | grep -o '\s/[^ ]*' | sort -u) \
	/usr/lib/systemd/system/systemd-journald.{service,socket} /usr/lib/systemd/user/{default,basic}.target; do
	install -D "$file" "$guest$file"
done
chmod -x "$guest"/usr/lib/systemd/{system,user}/*
cp "$(command -v busybox)" "$guest/bin/"
for applet in $(busybox --list); do [ -e "$guest/bin/$applet" ] || ln -s busybox "$guest/bin/$applet"; done

# Three builds that differ in their number alone, the last of them signed.
CGO_ENABLED=0 go build -ldflags '-s -w -X main.number=20000101000001' -o "$guest/builds/1" ./cmd/cloopd
for n in 2 3; do LC_ALL=C sed "s/20000101000001/2000010100000$n/" "$guest/builds/1" >"$guest/builds/$n"; done
chmod +x "$guest"/builds/*
"$guest/builds/1" release keygen "$scratch/key" >"$guest/builds/key"
"$guest/builds/3" release sign --key "$scratch/key" --out "$guest/builds" "$guest/builds/3" >/dev/null
rm "$guest/builds/3"

cp test/testbed/systemd-guest.sh "$guest/tests"
printf 'root:x:0:0::/root:/bin/sh\nana:x:1001:1001::/home/ana:/bin/sh\nbob:x:1002:1002::/:/bin/sh\n' >"$guest/etc/passwd"
printf 'root:x:0:\nana:x:1001:\nbob:x:1002:\nlab:x:1003:ana\n' >"$guest/etc/group"
echo 'USERGROUPS_ENAB yes' >"$guest/etc/login.defs"
echo ID=debian >"$guest/etc/os-release"
echo 0123456789abcdef0123456789abcdef >"$guest/etc/machine-id"
touch "$guest/etc/hosts"
cd "$guest/etc/systemd/system"
for target in sysinit basic multi-user; do echo '[Unit]' >$target.target; done
printf '[Unit]\nWants=systemd-journald.service\nAfter=systemd-journald.service\n[Service]\nExecStart=/bin/sh /tests\nStandardOutput=tty\nTTYPath=/dev/ttyS0\n' >tests.service
# What logind would start for a user.
printf '[Service]\nType=notify\nUser=ana\nDelegate=yes\nRuntimeDirectory=user/1001\nEnvironment=XDG_RUNTIME_DIR=/run/user/1001\nExecStart=/usr/lib/systemd/systemd --user\n' >ana.service

# pivot_root does not work on an initramfs, so the guest moves to a tmpfs first.
cat >"$scratch/image/init" <<'EOF'
#!/guest/usr/bin/busybox sh
box=/guest/usr/bin/busybox
$box mount -t tmpfs -o mode=755,size=4g root /root
$box cp -a /guest/. /root
exec $box switch_root /root /usr/lib/systemd/systemd --unit=tests.service --show-status=no
EOF
chmod +x "$scratch/image/init"
chmod -R a+rX "$scratch/image"
(cd "$scratch/image" && find . | cpio -o -H newc -R 0:0 --quiet) >"$scratch/initrd"

timeout -s KILL 600 qemu-system-x86_64 -accel "${ACCEL:-tcg}" -m 1536 -nic none -display none -serial stdio -no-reboot \
	-kernel "$KERNEL" -initrd "$scratch/initrd" -append 'console=ttyS0 loglevel=1 panic=-1 mitigations=off' </dev/null | tee "$scratch/console"
grep -aq '^guest passed' "$scratch/console"
