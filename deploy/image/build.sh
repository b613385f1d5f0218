#!/bin/bash
# Builds cloopd's image from this machine's own files, with no registry and no container engine:
#
#   build.sh BINARY NAME:TAG >image.tar
#
# It holds the binary, git, a static BusyBox and the certificate authorities. Load it with
# docker load, podman load, ctr images import or kind load image-archive, or push it with skopeo.
set -euo pipefail
[ $# = 2 ] && [ ! -t 1 ] || { echo "usage: $0 BINARY NAME:TAG >image.tar" >&2; exit 2; }
binary=$1 name=$2
[[ $name =~ ^[A-Za-z0-9._/:-]+:[A-Za-z0-9._-]+$ ]] || { echo "$name is not NAME:TAG" >&2; exit 2; }
for needed in /usr/bin/git /bin/busybox /etc/ssl/certs/ca-certificates.crt; do
  [ -e $needed ] || { echo "$needed is missing; install git, busybox-static and ca-certificates" >&2; exit 1; }
done
arch=$("$binary" version | grep -o 'linux/[a-z0-9]*')
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root

mkdir -p "$root"/{bin,etc,tmp,usr/local/bin,usr/share/git-core/templates}
install -m 755 "$binary" "$root/usr/local/bin/cloopd"
helpers=$(/usr/bin/git --exec-path)
programs=(/usr/bin/git "$helpers/git-remote-http" /bin/busybox)
libraries=$({ ldd "${programs[@]}" 2>/dev/null || true; } | grep -o '\s/[^ ]*' | sort -u)
cp --parents --dereference "${programs[@]}" $libraries /etc/ssl/certs/ca-certificates.crt "$root"
ln -s git-remote-http "$root$helpers/git-remote-https"
ln -s /usr/bin/git "$root$helpers/git"
for applet in $(/bin/busybox --list); do [ -e "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"; done
echo 'cloop:x:65520:65520::/tmp:/bin/sh' >"$root/etc/passwd"
echo 'cloop:x:65520:' >"$root/etc/group"
chmod -R u+w,a+rX "$root"
chmod 1777 "$root/tmp"

pack() { tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -c "$@"; }
cd "$work"
pack -C root . >layer.tar
cat >config.json <<JSON
{"architecture": "${arch##*/}", "os": "linux",
 "config": {"User": "65520:65520", "Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "Entrypoint": ["cloopd"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <layer.tar | cut -c1-64)"]}}
JSON
echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$name\"], \"Layers\": [\"layer.tar\"]}]" >manifest.json
pack config.json layer.tar manifest.json
