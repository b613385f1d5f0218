#!/bin/bash
# Runs a command beside a real one-node Kubernetes cluster, as root:
#
#   cluster.sh BINARY COMMAND...
#
# The two share a network namespace with no way out, and the cluster has mounts and PIDs of its own. It has no DNS and
# enforces no NetworkPolicy. The image localhost/cloopd:1 is made of BINARY, and localhost/busybox:1 of BusyBox alone.
# The chart is installed as "test", without its mesh. The command finds in $CLOOPD_TEST_CLUSTER the kubeconfigs
# "admin" and, with the rights that the chart gives the driver, "runs".
set -eu
self=$(realpath "$0")
top=${self%/test/testbed/*}
ip=10.200.0.1 service=10.202.0.1
unset HTTPS_PROXY https_proxy # nothing here can reach one

await() {
  until "$@" >/dev/null 2>>"$dir/log"; do
    if [ $SECONDS -gt 180 ] || ! kill -0 $!; then
      tail -n 15 "$dir"/log "$dir"/*.log
      echo "the cluster did not start: $*"
      exit 1
    fi >&2
    sleep 0.3
  done
}

kubeconfig() {
  cat <<YAML
apiVersion: v1
kind: Config
current-context: testbed
contexts: [{name: testbed, context: {cluster: testbed, user: testbed}}]
clusters: [{name: testbed, cluster: {server: "https://127.0.0.1:443", certificate-authority-data: "$(base64 -w0 "$dir/crt")"}}]
users: [{name: testbed, user: {token: "$1"}}]
YAML
}

# image NAME COMMAND prints an image of BusyBox.
image() {
  echo "{\"architecture\": \"$(dpkg --print-architecture)\", \"os\": \"linux\", \"config\": {\"Env\": [\"PATH=/image/bin:/bin\"], \"Cmd\": $2},
    \"rootfs\": {\"type\": \"layers\", \"diff_ids\": [\"sha256:$(sha256sum <layer.tar | cut -c1-64)\"]}}" >config.json
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"localhost/$1:1\"], \"Layers\": [\"layer.tar\"]}]" >manifest.json
  tar -c config.json manifest.json layer.tar
}

serve() {
  cd "$dir"
  for private in /run /var/lib /var/log; do mount -t tmpfs none $private; done
  # The kubelet would set these for the whole machine.
  for pair in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    copy=$(mktemp -p /run)
    echo "${pair#*=}" >"$copy"
    mount --bind "$copy" "/proc/sys/${pair%=*}"
  done
  mount --make-rshared /
  mkdir -p cni root/{bin,etc,tmp}
  echo '{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp",
    "ipam": {"type": "host-local", "subnet": "10.201.0.0/22", "routes": [{"dst": "0.0.0.0/0"}]}}]}' >cni/pods.conflist
  cat >containerd.toml <<TOML
version = 2
root = "$dir/containerd"
grpc.address = "$dir/containerd.sock"
[plugins."io.containerd.internal.v1.opt"]
path = "$dir/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$dir/cni"}
TOML
  cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$dir/containerd.sock
cgroupDriver: cgroupfs
cgroupRoot: /$group
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
protectKernelDefaults: true
resolvConf: ""
volumePluginDir: $dir/plugins
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
authentication: {x509: {clientCAFile: $dir/crt}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
YAML
  etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 >etcd.log 2>&1 &
  kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $ip --secure-port 443 --service-cluster-ip-range $service/24 \
    --tls-cert-file crt --tls-private-key-file key --token-auth-file tokens --authorization-mode RBAC \
    --service-account-key-file key --service-account-signing-key-file key --service-account-issuer https://testbed \
    --kubelet-client-certificate crt --kubelet-client-key key --kubelet-preferred-address-types InternalIP >api.log 2>&1 &
  containerd -c containerd.toml >containerd.log 2>&1 &
  cp /bin/busybox root/bin/
  for applet in $(busybox --list); do [ "$applet" = busybox ] || ln -s busybox "root/bin/$applet"; done
  tar -C root -cf layer.tar .
  load() { ctr -a containerd.sock -n k8s.io images import -; }
  await ctr -a containerd.sock version
  image pause '["sleep", "2147483647"]' | load
  image busybox '["sh"]' | load
  "$top/deploy/image/build.sh" "$CLOOPD_TEST_BINARY" localhost/cloopd:1 | load
  mkdir empty && tar -C empty -cf layer.tar . && image empty '["none"]' | load
  await kubectl get --raw /readyz
  kube-controller-manager --kubeconfig admin --leader-elect=false --secure-port 0 --root-ca-file crt --service-account-private-key-file key >manager.log 2>&1 &
  kube-scheduler --kubeconfig admin --leader-elect=false --secure-port 0 >scheduler.log 2>&1 &
  kubelet --config kubelet.yaml --kubeconfig admin --root-dir "$dir/kubelet" --hostname-override n1 --node-ip $ip >kubelet.log 2>&1 &
  wait
}

finish() {
  set +e
  # The end of its first process takes all others of the PID namespace.
  kill -9 $(cat /proc/$!/task/$!/children) && wait $!
  for tree in /sys/fs/cgroup /sys/fs/cgroup/*; do
    [ ! -d "$tree/$group" ] || find "$tree/$group" -depth -type d -delete
  done
  rm -rf "$dir"
} 2>/dev/null

case ${1:-} in
--serve)
  dir=$CLOOPD_TEST_CLUSTER group=${CLOOPD_TEST_CLUSTER##*/}
  serve
  ;;
--inside)
  shift
  dir=$(mktemp -d /tmp/cloopd-test-XXXXXX)
  group=${dir##*/}
  export CLOOPD_TEST_CLUSTER=$dir KUBECONFIG=$dir/admin KUBECACHEDIR=$dir/cache
  ip link set lo up
  ip link add node type bridge
  for address in $ip $service; do ip address add $address/32 dev node; done # the second stands in for kube-proxy
  ip link set node up
  for tree in /sys/fs/cgroup /sys/fs/cgroup/*; do
    [ ! -e "$tree/cgroup.procs" ] || [ "$(stat -c %m "$tree")" != "$tree" ] || mkdir -p "$tree/$group"
  done
  for file in /sys/fs/cgroup/cpuset/cpuset.{cpus,mems}; do
    [ ! -e "$file" ] || cat "$file" >"${file%/*}/$group/${file##*/}"
  done
  openssl req -x509 -newkey rsa:2048 -nodes -keyout "$dir/key" -out "$dir/crt" -days 2 -subj /CN=testbed \
    -addext subjectAltName=IP:127.0.0.1,IP:$ip,IP:$service 2>"$dir/log"
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >"$dir/tokens"
  kubeconfig "$token" >"$dir/admin"
  unshare --mount --pid --fork --kill-child --mount-proc "$self" --serve >"$dir/serve.log" 2>&1 </dev/null &
  trap finish EXIT
  await kubectl get serviceaccount default
  helm install test "$top/deploy/helm/cloopd" --set image=localhost/cloopd:1,mesh.enabled=false,controller.replicas=0 >>"$dir/log"
  kubectl -n test-runs create token driver --duration 24h | tr -d '\n' >"$dir/runs.token"
  kubeconfig "$(cat "$dir/runs.token")" >"$dir/runs"
  await kubectl -n test-runs get serviceaccount default
  await sh -c 'nodes=$(kubectl get node n1 -o "jsonpath={.spec.taints}") && [ -z "$nodes" ]'
  "$@"
  ;;
*)
  [ $# -ge 2 ] || { echo "usage: $0 BINARY COMMAND..." >&2; exit 2; }
  for program in etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kubectl helm containerd ctr runc busybox openssl /usr/lib/cni/ptp; do
    command -v $program >/dev/null || { echo "this machine lacks $program" >&2; exit 1; }
  done
  CLOOPD_TEST_BINARY=$(realpath "$1") exec unshare --net "$self" --inside "${@:2}"
  ;;
esac
