// Package pack reads a git pack as it passes, and looks for secrets in its objects.
//
// Objects are scanned as the forge will store them. A delta is applied first, because git's own
// deltas split a value whenever the text that it replaced began the same way.
package pack

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"hash"
	"io"
	"time"

	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
)

// Limits bound what one scan may cost.
type Limits struct {
	// Object bounds one object, and Total the pack, both as sent and with every object whole.
	Object, Total policy.Size
	Objects       int
	// Time leaves out the waits for the sender and the forge.
	Time time.Duration
}

// DefaultLimits returns the limits of a push.
func DefaultLimits() Limits {
	return Limits{Object: policy.GiB, Total: 4 * policy.GiB, Objects: 1_000_000, Time: 5 * time.Minute}
}

// Options say how to read a pack.
type Options struct {
	SHA256 bool
	// Matcher is nil to only find the pack's end. Then no limit applies.
	Matcher *leak.Matcher
	Limits  Limits
	// Scratch is a folder for the objects of a large pack. They lie there encrypted, in a file without a name.
	Scratch string
	// Base, if not nil, returns a pack that holds an object which a thin pack builds on.
	Base func(id string) (io.ReadCloser, error)
}

func (o *Options) hash() hash.Hash {
	if o.SHA256 {
		return sha256.New()
	}
	return sha1.New()
}

// Finding is an object that holds a secret.
type Finding struct {
	// Secret is a name, never a value.
	Secret   string
	Kind, ID string
	// Commit is the oldest one in the pack that has the object, at Path. Both are empty if there is none.
	Commit, Path string
}

// maxFindings is how many are reported. The scan stops looking after that.
const maxFindings = 16

// Result is the verdict on a pack that could be read.
type Result struct {
	// Checksum is the end of the pack, which was held back. It is nil if there are findings.
	Checksum []byte
	Findings []Finding
	Objects  int
}

// Scan copies the pack that is all of src to dst, but for its checksum. No git accepts a pack without that.
// Copying stops at the first finding. A pack that is malformed or over a limit gives a policy.Refusal.
func Scan(ctx context.Context, src io.Reader, dst io.Writer, o Options) (Result, error) {
	if o.Matcher == nil {
		r := newReader(ctx, src, dst, &o, func(b *batch) (*batch, error) { return b, nil })
		checksum, err := r.read()
		return Result{Checksum: checksum, Objects: r.count}, err
	}
	s := newStore(ctx, &o)
	defer s.spool.close()
	r, checksum, err := s.take(src, untilFound{dst, s})
	if err = cmp.Or(err, ctx.Err()); err == nil {
		err = s.settle()
	}
	if err != nil {
		return Result{}, err
	}
	if len(s.hits) > 0 {
		findings, err := s.findings()
		return Result{Findings: findings, Objects: r.count}, err
	}
	return Result{Checksum: checksum, Objects: r.count}, nil
}

type untilFound struct {
	dst io.Writer
	s   *store
}

func (w untilFound) Write(p []byte) (int, error) {
	if w.s.found.Load() {
		return len(p), nil
	}
	return w.dst.Write(p)
}

func malformed(format string, args ...any) error {
	return policy.Refuse(policy.Invalid, "the pack cannot be read: "+format, args...)
}

func overLimit(what string, limit any) error {
	return policy.Refuse(policy.TooLarge, "%s is over the push scan's limit of %v", what, limit).
		Hint("push less at a time, or an admin turns the scan off with cloopd mesh set push-scan off")
}

// stopwatch counts the time that one goroutine spends working.
type stopwatch struct {
	ctx   context.Context
	limit time.Duration // 0 for none
	// began is moved forward by each wait.
	began time.Time
}

func (w *stopwatch) check() error {
	if w.limit > 0 && time.Since(w.began) > w.limit {
		return overLimit("the time that this push takes to scan", w.limit)
	}
	return context.Cause(w.ctx)
}

// excuse leaves out the time since the start of a wait.
func (w *stopwatch) excuse(since time.Time) { w.began = w.began.Add(time.Since(since)) }
