package shim

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/spool"
	"github.com/cloopd/cloopd/policy"
)

// output moves the workload's streams into the log.
type output struct {
	streams
	size *progress

	mu  sync.Mutex
	log *spool.Writer
}

func newOutput(log *os.File, limit int64, l *lease) *output {
	o := &output{size: newProgress(), log: spool.NewWriter(log, limit)}
	o.emit, o.lease = o.append, l
	return o
}

func (o *output) append(kind spool.Kind, data []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.log.Append(kind, data)
	o.size.advance(o.log.Size())
}

func (o *output) note(line string) { o.append(spool.Note, []byte(policy.Note(o.lease.redact(line)))) }

// finish completes the log of a box that has ended, and accounts for it in exit.
func (o *output) finish(exit *drivers.Exit) {
	o.flush()
	exit.Message, exit.Failure = o.lease.redact(exit.Message), o.lease.redact(exit.Failure)
	dropped, err := o.log.Finish()
	exit.LogSize, exit.Dropped = o.log.Size(), dropped
	if err != nil {
		exit.Message = cmp.Or(exit.Message, fmt.Sprintf("the end of the log is missing: %v", errors.Unwrap(err)))
	}
}
