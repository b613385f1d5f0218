package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) secretNames() (names []string) {
	all, _ := c.client.Secrets(c.ctx)
	for _, s := range all {
		names = append(names, s.Name)
	}
	return names
}

func (c *cli) secretCommand() *cobra.Command {
	list := command("ls", "List the secrets, never their values", 0, 0, c.online(func([]string) error {
		all, err := c.client.Secrets(c.ctx)
		if err != nil {
			return err
		}
		return c.show(all, func() {
			t := table{{"SECRET", "KIND", "HOST", "CHANGED", "PROJECTS", "NOTES"}}
			for _, s := range all {
				var note string
				if s.Exposed != "" {
					note = "replace it: " + s.Exposed + " could read it"
				}
				t.add(s.Name, string(s.Kind), s.Host, stamp(s.Changed), strings.Join(s.Projects, ", "), note)
			}
			c.print(t)
		})
	}))
	remove := command("rm NAME", "Remove a secret, and revoke its grants", 1, 1, c.online(func(args []string) error {
		s, err := c.client.RemoveSecret(c.ctx, args[0])
		if err != nil {
			return err
		}
		if c.note("%s is removed", s.Name); s.Kind == policy.SecretEnv && len(s.Projects) > 0 {
			c.note("runs that have it as a variable are killed")
		}
		leases, err := c.awaitTakenBack(func(l api.Lease) bool { return revokes(l, s.Name) })
		return cmp.Or(c.show(s, func() { c.noteLeases(leases) }), err)
	}))
	return parent("secret", "Keep credentials in the mesh, and grant them to projects",
		c.addSecretCommand(), list, c.completing(c.secretNames, remove), c.completing(c.secretNames, c.grantSecretCommand()))
}

func (c *cli) addSecretCommand() *cobra.Command {
	var req api.SecretRequest
	var file string
	var cmd *cobra.Command
	cmd = command("add NAME --kind KIND [flags]", "Store a secret, whose value comes from standard input or --file", 1, many, c.online(func(args []string) (err error) {
		if len(args) > 1 || strings.Contains(args[0], "=") { // which is not to be repeated
			return misuse(cmd, "a value never goes on the command line, where others can see it: pipe it in, or give --file")
		}
		if req.Kind == "" && req.Replace {
			all, err := c.client.Secrets(c.ctx)
			if i := slices.IndexFunc(all, func(s api.Secret) bool { return s.Name == args[0] }); i >= 0 {
				req.Kind = all[i].Kind
			} else if err != nil {
				return err
			}
		}
		if req.Kind == "" {
			return misuse(cmd, "--kind is needed, and is one of %v", policy.SecretKinds())
		}
		// Only one line is read from a terminal, and the rest of a paste would go to the shell and its history.
		if file == "-" && isTerminal(os.Stdin) && slices.Contains([]policy.SecretKind{policy.SecretFile, policy.SecretKubeconfig, policy.SecretGitHubApp}, req.Kind) {
			return misuse(cmd, "a secret of the kind %s can have several lines, so it is not typed: pipe it in, or give --file", req.Kind)
		}
		if req.Bytes, err = c.readValue(file, "value of "+args[0], req.Kind != policy.SecretFile); err != nil {
			return err
		}
		s, err := c.client.PutSecret(c.ctx, args[0], req)
		if err != nil {
			return err
		}
		if value := policy.TrimValue(req.Bytes); req.Kind == policy.SecretEnv && len(bytes.TrimSpace(value)) < len(value) {
			c.note("the value begins or ends with white space, which is kept; if that is a slip, store it again with --replace")
		}
		return c.show(s, func() {
			if s.Version > 1 {
				c.note("%s has a new value; files and proxies use it now, and variables from the next run", s.Name)
			} else {
				c.note("%s is stored; cloopd secret grant %[1]s --project NAME lets a project use it", s.Name)
			}
		})
	}))
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar((*string)(&req.Kind), "kind", "", "`env`, file or registry, which runs are given; github_pat, github_app, git, kubeconfig or model, which stay behind a proxy")
	f.StringVar(&file, "file", "-", "read the value from this `file`")
	f.StringVar(&req.Host, "host", "", "the `host` of the forge, registry or model API")
	f.StringVar(&req.User, "user", "", "the `account` of a git credential")
	f.StringVar(&req.AppID, "app-id", "", "the `ID` of a GitHub App, whose private key is the value")
	f.StringVar(&req.Vendor, "vendor", "", "the API that a model's host speaks: `anthropic`, openai or gemini")
	f.BoolVar(&req.Replace, "replace", false, "give a secret that exists a new value")
	return cmd
}

// readValue reads a file, or for "-" standard input, asking without an echo on a terminal. Text loses its byte-order mark.
func (c *cli) readValue(path, what string, text bool) ([]byte, error) {
	if path == "-" && isTerminal(os.Stdin) {
		c.write("cloopd: " + what + ": ")
		defer c.write("\n")
		return term.ReadPassword(int(os.Stdin.Fd()))
	}
	file, err := openInput(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var r io.Reader = file
	if text {
		r = asText(file)
	}
	value, err := io.ReadAll(io.LimitReader(r, policy.MaxSecretBytes+1))
	if len(value) > policy.MaxSecretBytes {
		return nil, policy.Refuse(policy.TooLarge, "the %s is larger than the limit of %s", what, policy.Size(policy.MaxSecretBytes))
	}
	return value, err
}

func (c *cli) grantSecretCommand() *cobra.Command {
	s := new(policy.SecretGrant)
	cmd := c.granting("grant", "Let a project's runs use a secret", &policy.Grant{Secret: s}, nil)
	f := cmd.Flags()
	f.StringSliceVar(&s.Forge.Repos, "repos", nil, "forge: the repositories that match this `glob`, such as acme/*")
	f.BoolVar(&s.Forge.Write, "write", false, "forge: allow pushes")
	f.StringSliceVar(&s.Forge.Branches, "branches", nil, "forge: push to the branches that match this `glob` (default: cloop/**)")
	f.StringSliceVar(&s.Model.Models, "models", nil, "model: only those that match this `glob`")
	f.StringSliceVar(&s.Cluster.Verbs, "verbs", nil, "kubeconfig: allow this `verb` (default: get, list and watch)")
	f.StringSliceVar(&s.Cluster.Namespaces, "namespaces", nil, "kubeconfig: only in this `namespace`")
	f.StringSliceVar(&s.Cluster.Resources, "resources", nil, "kubeconfig: only this `resource`")
	return cmd
}

func secretWords(s *policy.SecretGrant) string {
	var scope string
	switch {
	case s.Kind.Forge():
		scope = s.Forge.Words()
	case s.Kind == policy.SecretModel:
		scope = s.Model.Words()
	case s.Kind == policy.SecretKubeconfig:
		scope = s.Cluster.Words()
	}
	return strings.Join(strings.Fields(fmt.Sprint(s.Kind, " ", s.Host, " ", scope)), " ")
}

// noteExposed says what to do after a node has lost the mesh's trust.
func (c *cli) noteExposed() {
	all, _ := c.client.Secrets(c.ctx) // a node that has demoted itself may no longer ask
	all = slices.DeleteFunc(all, func(s api.Secret) bool { return s.Exposed == "" })
	c.note("the mesh has new keys, so take a new backup")
	for _, s := range all {
		c.note("%s could read the secret %s; change it at its source, then cloopd secret add %[2]s --replace", s.Exposed, s.Name)
	}
}
