package shim

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/drivers/internal/secretdir"
	"github.com/cloopd/cloopd/policy/leak"
)

// Lease replaces the lease of a job that was started with one. When it returns nil, the
// workload has just these files and the new values are being redacted, or it has ended.
func (h *Handle) Lease(l drivers.Lease) error {
	if err := l.Validate(); err != nil {
		return err
	}
	r := request{Verb: verbLease, Lease: &l, Sent: host.Uptime()}
	conn, err := dial(h.dir)
	if err == nil {
		defer conn.Close()
		err = cmp.Or(send(conn, r), conn.SetReadDeadline(time.Now().Add(sendTimeout)))
	}
	var trouble string
	if err == nil {
		err = json.NewDecoder(conn).Decode(&trouble)
	}
	switch {
	case trouble != "":
		return errors.New(trouble)
	case err == nil:
		return nil
	}
	select { // only the box's end excuses the lack of an answer
	case <-h.over:
		if !errors.Is(h.err, errDetached) {
			return drivers.WipeSecrets(h.dir)
		}
	case <-time.After(farewell):
	}
	return fmt.Errorf("reach the shim: %w", err)
}

// secretsOf makes the folder for a job's secret files, where its workload can read them.
func secretsOf(d drivers.Driver, job drivers.Job) (dir secretdir.Dir, err error) {
	dir.UID = -1
	if owner := d.Owner(); owner != nil {
		dir.UID = owner.UID
	}
	if job.User != nil && job.User.UID != 0 && os.Geteuid() == 0 {
		dir.UID = job.User.UID
	}
	if dir.Path, err = drivers.SecretsDir(job.Dir, false); err == nil && dir.UID > 0 && !d.Capabilities().Isolated {
		err = os.Chmod(filepath.Dir(dir.Path), 0o711) // there is no mount to take the other user there
	}
	return dir, err
}

// lease is the shim's keeping of a workload's secrets. Nil is that of a job without a Lease.
type lease struct {
	dir     secretdir.Dir
	matcher atomic.Pointer[leak.Matcher]
	lapsed  atomic.Bool

	mu sync.Mutex
	// current has every value that was ever listed. sent is when it left the daemon.
	current drivers.Lease
	sent    time.Duration
	// alarm is when the earliest sleeper wakes, or zero.
	alarm time.Duration
	// box is nil until it is launched.
	box   drivers.Box
	ended bool
}

func newLease(o order) *lease {
	if o.Lease == nil {
		return nil
	}
	return &lease{dir: o.Secrets}
}

func (l *lease) redact(text string) string {
	if l == nil {
		return text
	}
	return l.matcher.Load().Redact(text)
}

func (l *lease) hasLapsed() bool { return l != nil && l.lapsed.Load() }

// replace puts next into force, unless a later one has overtaken it.
func (l *lease) replace(next *drivers.Lease, sent time.Duration) error {
	if l == nil || next == nil {
		return errors.New("the run was started without secrets, and cannot be given any")
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended || sent < l.sent {
		return nil
	}
	values := l.current.Redact
	for _, v := range next.Redact {
		if !slices.ContainsFunc(values, func(old leak.Value) bool { return bytes.Equal(old.Bytes, v.Bytes) }) {
			values = append(values, v)
		}
	}
	if len(values) > len(l.current.Redact) { // before the workload can read them
		l.matcher.Store(leak.Compile(values, false))
	}
	l.current, l.sent = drivers.Lease{Redact: values, Files: next.Files, KillAt: next.KillAt}, sent
	return l.enforce()
}

// enforce does what is due, and sees to being called again in time. The caller holds mu.
func (l *lease) enforce() error {
	now, next := host.Uptime(), time.Duration(0)
	due := func(t time.Duration) bool {
		if t > now && (next == 0 || t < next) {
			next = t
		}
		return t != 0 && t <= now
	}
	if due(l.current.KillAt) {
		l.lapse()
	}
	l.current.Files = slices.DeleteFunc(l.current.Files, func(f drivers.SecretFile) bool { return due(f.Until) })
	if next != 0 && (l.alarm == 0 || next < l.alarm) {
		l.alarm = next
		go l.wake(next)
	}
	l.forward()
	if err := l.dir.Set(l.current.Files); err != nil {
		return fmt.Errorf("write the secret files: %w", err)
	}
	return nil
}

// forward tells a box that cannot see the folder what it holds.
func (l *lease) forward() {
	if box, ok := l.box.(drivers.Distant); ok {
		box.SetSecrets(slices.Clone(l.current.Files))
	}
}

func (l *lease) wake(at time.Duration) {
	await(at)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.alarm == at && !l.ended {
		if l.alarm = 0; l.enforce() != nil { // a file may have outlived its time
			l.lapse()
		}
	}
}

func (l *lease) lapse() {
	if l.lapsed.Store(true); l.box != nil {
		l.box.Signal(syscall.SIGKILL)
	}
}

// guard names the box to kill if the lease lapses.
func (l *lease) guard(box drivers.Box) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.box = box; l.lapsed.Load() {
		l.lapse()
	}
	l.forward()
}

// end wipes the files of a workload that has ended.
func (l *lease) end() {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = true
	_ = l.dir.Set(nil) // Destroy tries again, and reports a failure
}
