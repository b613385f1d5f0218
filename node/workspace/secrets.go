package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
)

// LeakError refuses outputs or a checkpoint that would carry a leased value.
type LeakError struct {
	// Path is the file, with any value in its own name redacted. Secret is the secret's name.
	Path, Secret string
}

func (e *LeakError) Error() string { return fmt.Sprintf("%.300q %s", e.Path, e.detail()) }

func (e *LeakError) detail() string {
	return fmt.Sprintf("holds the value of the secret %s; have the run write it under /tmp", e.Secret)
}

// guard passes writes on until one completes a value. That one fails with a *LeakError.
type guard struct {
	w       io.Writer
	secrets *leak.Matcher
	scanner *leak.Scanner
	path    string
}

func (t *Tree) guard(w io.Writer) *guard {
	return &guard{w: w, secrets: t.Secrets, scanner: t.Secrets.Scanner()}
}

// begin says which file the next writes belong to, and checks its name.
func (g *guard) begin(path string) error {
	g.path = path
	g.scanner.Reset()
	return g.refuse(g.secrets.Find([]byte(path)))
}

func (g *guard) Write(p []byte) (int, error) {
	_, _ = g.scanner.Write(p)
	if err := g.refuse(g.scanner.Found()); err != nil {
		return 0, err
	}
	return g.w.Write(p)
}

func (g *guard) take(r io.Reader) error {
	_, err := io.Copy(g, r)
	return err
}

func (g *guard) refuse(secret string, found bool) error {
	if !found {
		return nil
	}
	return &LeakError{Path: g.secrets.Redact(g.path), Secret: secret}
}

// redacted is an error whose text named a file that is named after a value.
type redacted struct {
	text  string
	cause error
}

func (e redacted) Error() string        { return e.text }
func (e redacted) Is(target error) bool { return errors.Is(e.cause, target) }

// redact keeps the values out of an error.
func (t *Tree) redact(err error) error {
	if err == nil || t.Secrets == nil {
		return err
	}
	if leaked, ok := errors.AsType[*LeakError](err); ok {
		return leaked
	}
	if refused, ok := errors.AsType[*policy.WriteBackError](err); ok {
		return &policy.WriteBackError{Reason: refused.Reason, Path: t.Secrets.Redact(refused.Path), Detail: t.Secrets.Redact(refused.Detail)}
	}
	if text := t.Secrets.Redact(err.Error()); text != err.Error() {
		return redacted{text, err}
	}
	return err
}

// vetSecrets refuses a history in which any commit brings a value, even one that a later commit removes.
// The first own of its commits are the workload's.
func (c *collection) vetSecrets(ctx context.Context, own int) error {
	if c.Secrets == nil {
		return nil
	}
	g, seen := c.guard(io.Discard), map[git.ID]bool{}
	var ids strings.Builder
	for i, commit := range c.history.Commits {
		err := c.q.Diff(c.history.TreeBefore(commit), commit.Tree, func(_, e git.Entry) error {
			if e.Mode == 0 {
				return nil
			}
			if err := errors.Join(ctx.Err(), g.begin(e.Path)); err != nil || seen[e.ID] || !e.IsFile() && e.Mode != policy.ModeLink {
				return err
			}
			seen[e.ID] = true
			return c.q.StreamBlob(e.ID, g.take)
		})
		if leaked, ok := errors.AsType[*LeakError](err); ok {
			detail := leaked.detail() + ", or list it in .gitignore"
			if i < own {
				detail = fmt.Sprintf("holds the value of the secret %s in the run's commit %.12s; have the run keep it out of every commit", leaked.Secret, commit.ID.String())
			}
			return &policy.WriteBackError{Reason: policy.WriteBackSecret, Path: leaked.Path, Detail: detail}
		} else if err != nil {
			return err
		}
		if i < own {
			fmt.Fprintln(&ids, commit.ID)
		}
	}
	if own == 0 {
		return nil
	}
	// As they are stored, with the headers that a parsed commit lacks.
	commits := c.Secrets.Scanner()
	err := c.q.Git.Run(ctx, strings.NewReader(ids.String()), commits, "cat-file", "--batch=")
	if secret, found := commits.Found(); found {
		return &policy.WriteBackError{Reason: policy.WriteBackSecret, Detail: "the message or author of one of the run's commits holds the value of the secret " + secret}
	}
	return err
}

// scrubCache deletes each tool's folder of the project's cache in which the attempt may have left a value. The
// project's next run may have no right to that, and a tool can be broken for good by the loss of a single file.
func (t *Tree) scrubCache() error {
	if t.Secrets == nil || t.Unboxed && t.store.opts.Cache == "" {
		return nil
	}
	root, err := os.OpenRoot(t.Cache)
	if git.IsGone(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer root.Close()
	tools, err := os.ReadDir(t.Cache)
	errs, g := []error{err}, t.guard(io.Discard)
	check := func(e git.Entry) (bool, error) {
		if !e.IsFile() && e.Mode != policy.ModeLink || !t.changed(e) {
			return true, g.begin(e.Path)
		}
		_, err := git.Digest(root, e, func(_ int64, r io.Reader) (git.ID, error) { return "", errors.Join(g.begin(e.Path), g.take(r)) })
		return false, err
	}
	for _, tool := range tools {
		e := git.Entry{Path: tool.Name(), Mode: policy.ModeFile}
		e.Stat.Changed = uint64(t.Prepared) << 32
		switch {
		case tool.Type() == os.ModeSymlink:
			e.Mode = policy.ModeLink
		case !tool.Type().IsRegular():
			e.Mode = policy.ModeTree
		}
		_, err := check(e)
		if err == nil && tool.IsDir() {
			err = walk(context.Background(), t.Cache, e.Path, check)
		}
		if err != nil && !git.IsGone(err) { // what cannot be read cannot be cleared either
			errs = append(errs, drivers.RemoveAll(filepath.Join(t.Cache, e.Path)))
		}
	}
	return t.redact(errors.Join(errs...))
}
