package client

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/cloopd/cloopd/drivers/spool"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

// daemonPatience is how long Persist waits for a daemon to come back.
const daemonPatience = 2 * time.Minute

// Persist repeats a request through a restart of the daemon and for as long as the mesh is
// unavailable. It tells trouble, unless that is nil, when it has to wait for more than a moment.
func Persist[T any](ctx context.Context, trouble func(error), request func() (T, error)) (T, error) {
	var since time.Time
	for told := false; ; {
		began := time.Now()
		v, err := request()
		away := errors.Is(err, ErrDisconnected)
		if since.IsZero() || time.Since(began) > 10*time.Second {
			since, told = time.Now(), false
		}
		if !away && !policy.Refused(err, policy.Unavailable) || away && time.Since(since) > daemonPatience {
			return v, err
		}
		if !told && trouble != nil && time.Since(since) > time.Second {
			told = true
			trouble(err)
		}
		select {
		case <-time.After(min(10*time.Millisecond+time.Since(since)/4, 500*time.Millisecond)):
		case <-ctx.Done():
			return v, context.Cause(ctx)
		}
	}
}

// Output is where a run's log goes. Any of its functions may be nil.
type Output struct {
	Stdout, Stderr io.Writer
	// Gap is told where the log cap left output out.
	Gap func(dropped int64)
	// Note is told what the executing node says of its progress, such as the pull of an image.
	Note func(line string)
	// Attempt is told before the log of each attempt, and Queued when there is none yet.
	Attempt func(run *api.Run, number int)
	Queued  func(run *api.Run)
	// Trouble is as for Persist.
	Trouble func(error)
}

// Log writes what there is of an attempt's log. Attempt 0 is the latest.
func (c *Client) Log(ctx context.Context, id string, attempt int, out Output) error {
	_, err := c.copyLog(ctx, id, attempt, 0, false, out)
	return err
}

func (c *Client) copyLog(ctx context.Context, id string, attempt int, offset int64, follow bool, out Output) (int64, error) {
	frames, err := c.open(ctx, http.MethodGet, runPath(id)+"/logs"+query("attempt", attempt, "offset", offset, "follow", follow), nil)
	if err != nil {
		return 0, err
	}
	defer frames.Close()
	n, err := spool.Copy(spool.Sink{Stdout: out.Stdout, Stderr: out.Stderr, Gap: out.Gap, Note: out.Note}, frames)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil // the last frame is still being written, or its node was lost
	}
	return n, err
}

// Follow writes the logs of a run's attempts, from the given one on, and returns the run once it has ended.
func (c *Client) Follow(ctx context.Context, run *api.Run, attempt int, out Output) (_ *api.Run, err error) {
	id := run.ID
	next := func() (*api.Run, error) { return c.Wait(ctx, id, run.Version) }
	for ; ; attempt++ {
		for len(run.Attempts) < attempt {
			if !run.State.Active() {
				return run, nil
			}
			if run.State == policy.Queued && out.Queued != nil {
				out.Queued(run)
			}
			latest, err := Persist(ctx, out.Trouble, next)
			if err != nil {
				return run, err
			}
			run = latest
		}
		if out.Attempt != nil {
			out.Attempt(run, attempt)
		}
		if outcome := run.Attempts[attempt-1].Outcome; outcome != nil && len(outcome.Files) == 0 {
			continue
		}
		var offset int64
		_, err = Persist(ctx, out.Trouble, func() (int64, error) {
			n, err := c.copyLog(ctx, id, attempt, offset, true, out)
			offset += n
			return n, err
		})
		if err != nil {
			return run, err
		}
	}
}

// Download writes one of an attempt's files, going on after a cut, and checks its digest.
func (c *Client) Download(ctx context.Context, id string, attempt int, file policy.File, w io.Writer) error {
	const mostStalls = 20
	hash := sha256.New()
	for offset, stalls := int64(0), 0; offset < file.Size; {
		var n int64
		body, err := c.open(ctx, http.MethodGet, runPath(id)+"/files/"+file.Name+query("attempt", attempt, "offset", offset), nil)
		if err == nil {
			n, err = io.Copy(io.MultiWriter(w, hash), io.LimitReader(body, file.Size-offset))
			body.Close()
		}
		if offset += n; n > 0 {
			stalls = 0
		} else if stalls++; err == nil {
			break
		}
		if err != nil && (!errors.Is(err, ErrDisconnected) || stalls > mostStalls) {
			return err
		}
		time.Sleep(time.Duration(stalls) * 25 * time.Millisecond)
	}
	if hex.EncodeToString(hash.Sum(nil)) != file.SHA256 {
		return fmt.Errorf("the %s of run %s does not match its recorded digest", file.Name, id)
	}
	return nil
}
