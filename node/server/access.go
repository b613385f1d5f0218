package server

import (
	"crypto/rand"
	"strings"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

func (s *Server) accessRoutes() map[string]route {
	return map[string]route{
		"GET /v1/whoami":           viewer(whoami),
		"GET /v1/tokens":           admin("list tokens", s.tokens),
		"POST /v1/tokens":          admin("make a token", s.createToken),
		"DELETE /v1/tokens/{name}": admin("revoke a token", s.revokeToken),
		"GET /v1/people":           admin("list linked callers", s.people),
		"POST /v1/people/{name}":   admin("link callers", s.link),
	}
}

func whoami(c *call) error {
	who := api.Identity{Name: c.caller.String(), Access: c.caller.Access()}
	if c.caller.Login != nil {
		who.Projects = c.caller.Login.Projects
	}
	return c.reply(who, nil)
}

func (s *Server) tokens(c *call) error {
	return c.reply(mesh.Ask(c.Context(), s.Mesh, mesh.Tokens, c.caller))
}

// createToken tells the leader only the hash.
func (s *Server) createToken(c *call) error {
	text := policy.TokenPrefix + strings.ToLower(rand.Text()+rand.Text())
	req := mesh.EditTokenRequest{Caller: c.caller, ID: policy.TokenID(text)}
	if err := c.decode(&req.TokenRequest); err != nil {
		return err
	}
	token, err := mesh.Ask(c.Context(), s.Mesh, mesh.EditToken, req)
	if err != nil {
		return err
	}
	return c.reply(api.NewToken{Token: *token, Text: text}, nil)
}

func (s *Server) revokeToken(c *call) error {
	return c.reply(mesh.Ask(c.Context(), s.Mesh, mesh.EditToken, mesh.EditTokenRequest{Caller: c.caller, TokenRequest: api.TokenRequest{Name: c.PathValue("name")}}))
}

func (s *Server) people(c *call) error {
	return c.reply(append(policy.Links{}, s.Mesh.Roster().Links...), nil)
}

func (s *Server) link(c *call) error {
	req := mesh.LinkRequest{Caller: c.caller, Person: c.PathValue("name")}
	if err := c.decode(&req.MembersRequest); err != nil {
		return err
	}
	signed, err := mesh.Ask(c.Context(), s.Mesh, mesh.Link, req)
	if err == nil {
		_, err = s.Mesh.Adopt(signed)
	}
	if err != nil {
		return err
	}
	return s.people(c)
}
