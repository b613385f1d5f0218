package shim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/drivers/internal/disk"
)

// Start runs job under a new shim. The workload outlives ctx and the daemon.
// Whether or not Start succeeds, Destroy cleans up after it.
func Start(ctx context.Context, d drivers.Driver, job drivers.Job) (*Handle, error) {
	return new(Spares).Start(ctx, d, job, "")
}

// Start is the function Start for a job that may share a shim with the others of its group, unless that is empty.
func (s *Spares) Start(ctx context.Context, d drivers.Driver, job drivers.Job, group string) (*Handle, error) {
	if err := errors.Join(ctx.Err(), job.Validate()); err != nil {
		return nil, err
	}
	if reason := d.Capabilities().Unavailable; reason != "" {
		return nil, fmt.Errorf("the %s driver is unavailable: %s", d.Name(), reason)
	}
	o := order{Driver: d.Name(), LogCap: job.LogCap, Limits: job.Limits, Stdin: job.Stdin, TTY: job.TTY, Rows: job.Rows, Cols: job.Cols, FenceAt: job.Fence}
	o.Places = disk.Places{Dir: job.Dir, Workspace: job.Workspace, Cache: job.Cache}
	o.Stay = group != "" && plain(d, job)
	// The shim starts up while the driver prepares. It exits if it gets no order.
	var shim *child
	conn, err := open(job, func(files [fileCount]*os.File) (err error) {
		label := job.Dir
		if o.Stay {
			if shim, label = s.take(group), "group "+group; shim != nil {
				if shim.pass(files) == nil {
					return nil
				}
				shim.dismiss() // it was killed
			}
		}
		if shim, err = spawn(d, job, label); err == nil {
			if err = shim.pass(files); err != nil {
				shim.dismiss()
			}
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("start the shim: %w", err)
	}
	if err := instruct(conn, d, job, o); err != nil {
		conn.Close()
		shim.dismiss()
		return nil, err
	}
	h := newHandle(d, job.Dir, job.Log, conn)
	go func() {
		if h.follow(); o.Stay && h.err == nil && shim.ready() {
			s.keep(group, shim)
		} else {
			shim.dismiss()
		}
	}()
	return h, nil
}

func spawn(d drivers.Driver, job drivers.Job, label string) (shim *child, err error) {
	name := processName
	if apart, ok := d.(Apart); ok {
		name = apart.ShimName()
	}
	if !privileged(job) {
		return newChild(name, label)
	}
	err = host.PassPrivileges(func() (err error) {
		shim, err = newChild(name, label)
		return err
	})
	return shim, err
}

func instruct(conn *net.UnixConn, d drivers.Driver, job drivers.Job, o order) error {
	plan, err := d.Prepare(job)
	if err != nil {
		return err
	}
	if o.Plan, err = json.Marshal(plan); err != nil {
		return err
	}
	if o.Lease = job.Lease; o.Lease != nil {
		if o.Secrets, err = secretsOf(d, job); err != nil {
			return err
		}
	}
	if job.Proceed != nil {
		if err := job.Proceed(); err != nil {
			return err
		}
	}
	return send(conn, o)
}

// open makes an attempt's files and the first connection to its shim, and has pass give them to one.
func open(job drivers.Job, pass func([fileCount]*os.File) error) (*net.UnixConn, error) {
	lock, err := os.Open(job.Dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	exit, err := os.OpenFile(filepath.Join(job.Dir, exitFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	defer exit.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, fmt.Errorf("lock %s: %w", job.Dir, err)
	}
	log, err := os.OpenFile(job.Log, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	listener, err := listen(job.Dir)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	conn, err := dial(job.Dir)
	if err != nil {
		return nil, err
	}
	if err := pass([...]*os.File{fileListener: listener, fileLog: log, fileExit: exit, fileLock: lock}); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// Adopt returns a Handle for an attempt that an earlier daemon started,
// whether it still runs or has ended. It returns ErrLost if it can tell at once that the shim died.
func Adopt(d drivers.Driver, dir, log string) (*Handle, error) {
	conn, err := dial(dir)
	if shimGone(err) {
		h := newHandle(d, dir, log, nil)
		h.conclude(nil)
		if h.err != nil {
			return nil, h.err
		}
		return h, nil
	} else if err != nil {
		return nil, fmt.Errorf("reach the shim: %w", err)
	}
	h := newHandle(d, dir, log, conn)
	go h.follow()
	if err := h.request(request{Verb: verbWatch}); err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

// shimGone reports whether err, from a shim's socket, means that the shim has ended.
func shimGone(err error) bool {
	for _, sign := range []error{fs.ErrNotExist, syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.EPIPE, syscall.ENOTCONN} {
		if errors.Is(err, sign) {
			return true
		}
	}
	return false
}
