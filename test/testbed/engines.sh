#!/bin/bash
# Runs real container engines for tests, as root, until standard input closes:
#
#   engines.sh DIR [--this-network]
#
# They get a mount namespace, a network namespace with no way out (unless the caller has made one) and
# their state in DIR. Once they answer it prints its PID, by which nsenter finds them. Then
#   DOCKER_HOST=unix://DIR/docker.sock  is Docker, with gVisor as runsc, and plain runc as kata;
#   DIR/bin/podman                      is Podman;
#   localhost/busybox:1                 is an image in both, made of DIR/busybox.tar.
set -eu
dir=$1
if [ "${2:-}" != --inside ]; then
  for program in dockerd docker podman runc runsc busybox; do
    command -v $program >/dev/null || { echo "lacks $program"; exit 1; }
  done
  network=--net
  [ "${2:-}" != --this-network ] || network=
  exec unshare $network --mount --propagation slave "$0" "$dir" --inside
fi
exec 3>&1 >>"$dir/log" 2>&1
trap '' PIPE
ip link set lo up
for private in /run /var/lib; do mount -t tmpfs none $private; done # not /dev/shm, where a node keeps secrets
export DOCKER_HOST=unix://$dir/docker.sock DOCKER_CONFIG=$dir
group=cloopd-test-$$

mkdir -p "$dir"/bin "$dir"/root/{bin,etc,tmp}
echo {} >"$dir/config.json"
cat >"$dir/daemon.json" <<JSON
{"deprecated-key-path": "$dir/key.json", "shutdown-timeout": 1, "runtimes": {
  "runsc": {"path": "$(command -v runsc)", "runtimeArgs": ["--network=none"]},
  "kata": {"path": "$(command -v runc)"}}}
JSON
cat >"$dir/containers.conf" <<CONF
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
runtime = "runc"
[network]
network_config_dir = "$dir/podman/net"
CONF
printf '[[registry]]\nlocation = "127.0.0.1:5000"\ninsecure = true\n' >"$dir/registries.conf"
cat >"$dir/bin/podman" <<SH
#!/bin/sh
export CONTAINERS_CONF=$dir/containers.conf CONTAINERS_REGISTRIES_CONF=$dir/registries.conf
exec $(command -v nsenter) -t $$ -n -m $(command -v podman) --root $dir/podman/root --runroot /run/podman --tmpdir /run/libpod "\$@"
SH
chmod +x "$dir/bin/podman"

dockerd --config-file "$dir/daemon.json" -H "$DOCKER_HOST" --data-root "$dir/docker" --cgroup-parent "/$group" </dev/null 3>&- &
dockerd=$!
finish() {
  set +e
  "$dir/bin/podman" rm --all --force --time 0
  docker ps --all --quiet | xargs -r docker rm --force
  kill $dockerd
  wait
  for top in /sys/fs/cgroup /sys/fs/cgroup/*; do
    [ ! -d "$top/$group" ] || find "$top/$group" -depth -type d -delete
    rmdir "$top"/libpod_parent/conmon "$top"/libpod_parent 2>/dev/null
  done
}
trap finish EXIT

cp "$(command -v busybox)" "$dir/root/bin/"
for applet in $(busybox --list); do [ "$applet" = busybox ] || ln -s busybox "$dir/root/bin/$applet"; done
chmod 1777 "$dir/root/tmp"
tar -C "$dir/root" -cf "$dir/busybox.tar" .
"$dir/bin/podman" import -c 'ENV PATH=/image/bin:/bin' "$dir/busybox.tar" localhost/busybox:1
until docker import -c 'ENV PATH=/image/bin:/bin' "$dir/busybox.tar" localhost/busybox:1; do
  kill -0 $dockerd
  sleep 0.1
done
echo $$ >&3
cat >/dev/null
