package server

import "github.com/cloopd/cloopd/policy"

var _ = describe(policy.HarnessFacts{})
