# The image that deploy/image/build.sh makes. There is no public one.
image: ""
imagePullSecrets: []

# Three voters, in the release's namespace. They take no sandboxed runs themselves.
mesh:
  enabled: true
  # The most runs at once that a voter's kubernetes executors have.
  slots: 32
  storage: 20Gi
  storageClassName: null
  resources: {requests: {cpu: 100m, memory: 128Mi}}
  nodeSelector: {}
  tolerations: []
  # Further flags for cloopd up.
  args: []

# The namespace RELEASE-runs, with the kubernetes driver's Role. The voters have that Role, and so
# has the account "driver" there, whose token a mesh outside the cluster can use.
runs:
  enabled: true

# The namespace RELEASE-pools, with the controller, which serves the ExecutorPools there.
controller:
  enabled: true
  replicas: 2
  resources: {requests: {cpu: 10m, memory: 32Mi}}
