#!/bin/bash
# Runs a real Kubernetes API server for tests, on 127.0.0.1, until standard input closes:
#
#   kubernetes.sh DIR PORT
#
# It has etcd behind it, and no controller, scheduler or node. Once it answers it prints "ready", and
# DIR/kubeconfig is its admin's, with everything embedded. It needs no root.
set -eu
dir=$1 port=$2
for program in etcd kube-apiserver kubectl openssl; do
  command -v $program >/dev/null || { echo "lacks $program"; exit 1; }
done
cd "$dir"
exec 3>&1 >>log 2>&1
trap 'kill -9 $(jobs -p); wait' EXIT
export HOME=$dir KUBECONFIG=$dir/kubeconfig

openssl ecparam -name prime256v1 -genkey -noout -out key
openssl req -x509 -key key -out crt -days 2 -subj /CN=testbed -addext subjectAltName=IP:127.0.0.1
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens
cat >kubeconfig <<YAML
apiVersion: v1
kind: Config
current-context: testbed
contexts: [{name: testbed, context: {cluster: testbed, user: admin}}]
clusters: [{name: testbed, cluster: {server: "https://127.0.0.1:$port", certificate-authority-data: "$(base64 -w0 crt)"}}]
users: [{name: admin, user: {token: "$token"}}]
YAML

# etcd's sockets are files in DIR, whose names must look like HOST:PORT.
etcd --data-dir etcd --unsafe-no-fsync --election-timeout 100 --heartbeat-interval 20 \
  --listen-client-urls unix://client:0 --advertise-client-urls unix://client:0 \
  --listen-peer-urls unix://peer:0 --initial-advertise-peer-urls unix://peer:0 --initial-cluster default=unix://peer:0 3>&- &
until [ -S client:0 ] || ! kill -0 $!; do sleep 0.05; done
kube-apiserver --etcd-servers "unix://$dir/client:0" --bind-address 127.0.0.1 --secure-port "$port" \
  --advertise-address 10.200.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.202.0.0/24 \
  --tls-cert-file crt --tls-private-key-file key --token-auth-file tokens --authorization-mode RBAC \
  --service-account-key-file key --service-account-signing-key-file key --service-account-issuer https://testbed \
  --disable-admission-plugins ServiceAccount 3>&- &
until kubectl get --raw /readyz; do
  if ! kill -0 $! || [ $SECONDS -gt 120 ]; then exit 1; fi
  sleep 0.5
done
echo ready >&3
cat >/dev/null
