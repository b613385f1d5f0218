package server

import "github.com/cloopd/cloopd/node/api"

var _ = describe(api.LogIndex{})
