package server

import (
	"cmp"
	"crypto/rand"
	"slices"
	"strconv"
	"strings"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/broker"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

func (s *Server) secretRoutes() map[string]route {
	return map[string]route{
		"GET /v1/secrets":             admin("list secrets", s.secrets),
		"PUT /v1/secrets/{name}":      admin("add a secret", s.putSecret),
		"DELETE /v1/secrets/{name}":   admin("remove a secret", s.removeSecret),
		"POST /v1/keys/rotate":        admin("rotate the keys", s.rotateKeys),
		"GET /v1/leases":              viewer(s.leases),
		"POST /v1/leases/{id}/revoke": runner("revoke a lease", s.revokeLease),
	}
}

func (s *Server) secrets(c *call) error {
	return c.reply(mesh.Ask(c.Context(), s.Mesh, mesh.Secrets, c.caller))
}

func (s *Server) putSecret(c *call) error {
	var body api.SecretRequest
	if err := c.decode(&body); err != nil {
		return err
	}
	if body.Value != "" && len(body.Bytes) > 0 {
		return policy.Refuse(policy.Invalid, "the request has both value and value_base64")
	}
	req := mesh.EditSecretRequest{Caller: c.caller, Key: rand.Text(), Replace: body.Replace,
		Secret: policy.Secret{Name: c.PathValue("name"), Credential: body.Credential}, Value: append(body.Bytes, body.Value...)}
	if body.Replace {
		all, err := mesh.Ask(c.Context(), s.Mesh, mesh.Secrets, c.caller)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(all, func(old api.Secret) bool { return old.Name == req.Secret.Name }); i >= 0 {
			req.Secret.Credential = body.Over(all[i].Credential)
		}
	}
	if err := req.Secret.Complete(); err != nil {
		return err
	}
	if req.Secret.Kind != policy.SecretFile {
		req.Value = policy.TrimValue(req.Value)
	}
	if err := broker.CheckValue(req.Secret.Credential, req.Value); err != nil {
		return err
	}
	return c.reply(mesh.Ask(c.Context(), s.Mesh, mesh.EditSecret, req))
}

func (s *Server) removeSecret(c *call) error {
	return c.reply(mesh.Ask(c.Context(), s.Mesh, mesh.EditSecret, mesh.EditSecretRequest{Caller: c.caller, Secret: policy.Secret{Name: c.PathValue("name")}, Remove: true}))
}

func (s *Server) rotateKeys(c *call) error {
	return c.reply(mesh.Ask(c.Context(), s.Mesh, mesh.RotateKeys, c.caller))
}

func (s *Server) leases(c *call) error {
	return c.reply(mesh.Ask(c.Context(), s.Mesh, mesh.Leases, mesh.LeasesRequest{Caller: c.caller, Run: c.text("run")}))
}

func (s *Server) revokeLease(c *call) (err error) {
	run, number, _ := strings.Cut(c.PathValue("id"), ".")
	req := mesh.RevokeLeaseRequest{Caller: c.caller, Run: run}
	if req.Attempt, err = strconv.Atoi(cmp.Or(number, "0")); err != nil {
		return policy.Refuse(policy.Invalid, "a lease is named RUN.ATTEMPT or RUN, not %.80q", c.PathValue("id")).Hint("cloopd lease ls")
	}
	if err := c.decode(&req.RevokeRequest); err != nil {
		return err
	}
	return c.reply(mesh.Ask(c.Context(), s.Mesh, mesh.RevokeLease, req))
}
