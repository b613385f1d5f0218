package server

import (
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

var _ = describe(api.KubernetesRequest{}, policy.Kubernetes{}, policy.Toleration{})
