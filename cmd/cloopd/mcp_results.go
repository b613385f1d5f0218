package main

import (
	"github.com/cloopd/cloopd/node/checkout"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/policy"
)

func (t *toolbox) addResultTools() {
	addTool(t, "diff", reads, "Read a page of the changes that a finished run made, apart from the edits that it started with.", func(c *cli, in struct {
		runArg
		Stat   bool  `json:"stat,omitempty" jsonschema:"sum each file up"`
		Offset int64 `json:"offset,omitempty" jsonschema:"the next_offset of an earlier page"`
		pageArg
	}) (answer, error) {
		size, err := in.size()
		if in.Offset < 0 {
			err = policy.Refuse(policy.Invalid, "offset cannot be negative")
		}
		if err != nil {
			return nil, err
		}
		page := &client.Page{Room: size, Skip: in.Offset}
		out, err := c.withChangesOf(in.Run, false, func(repo *checkout.Repo, result checkout.Result) error {
			if err := repo.Diff(c.ctx, result, page, checkout.DiffOptions{Stat: in.Stat}); !page.Full {
				return err
			}
			return nil
		})
		if out["diff"], out["more"] = string(page.Text), page.Full; page.Full {
			out["next_offset"] = in.Offset + int64(len(page.Text))
		}
		return out, err
	})
	addTool(t, "apply", destroys, "Merge a finished run's changes into this working tree. The index is untouched, and a conflict keeps both sides.", func(c *cli, in runArg) (answer, error) {
		t.editing.Lock()
		defer t.editing.Unlock()
		return c.withChangesOf(in.Run, false, func(repo *checkout.Repo, result checkout.Result) error { return repo.Apply(c.ctx, result) })
	})
	addTool(t, "fetch", adds, "Create the branch cloop/ID in this repository with a finished run's changes, and leave the working tree alone.", func(c *cli, in runArg) (answer, error) {
		t.editing.Lock()
		defer t.editing.Unlock()
		var branch string
		out, err := c.withChangesOf(in.Run, true, func(repo *checkout.Repo, result checkout.Result) (err error) {
			branch, err = repo.Land(c.ctx, result)
			return err
		})
		out["branch"] = branch
		return out, err
	})
}

// withChangesOf is useChanges that answers with their size.
func (c *cli) withChangesOf(ref string, branch bool, do func(*checkout.Repo, checkout.Result) error) (answer, error) {
	out := answer{"files_changed": 0}
	_, err := c.useChanges(ref, 0, branch, func(repo *checkout.Repo, result checkout.Result) error {
		out["id"], out["files_changed"] = result.ID, result.Changes.Files
		return do(repo, result)
	})
	return out, err
}
