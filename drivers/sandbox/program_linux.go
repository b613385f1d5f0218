package sandbox

import (
	"fmt"
	"strings"
	"syscall"
	"unsafe"
)

// call is one system call, ready to be made by a fork that cannot allocate.
type call struct {
	trap uintptr
	args [6]uintptr
	// harmless has a bit for each errno after which to go on.
	harmless uint64
	// results receive what the call returns.
	results []*uintptr
	// purpose and subject word the error if it fails.
	purpose, subject string
	// advice follows the error, unless it is empty.
	advice string
}

// ignoring lets the program go on if c fails with one of errnos.
func (c *call) ignoring(errnos ...syscall.Errno) {
	for _, errno := range errnos {
		c.harmless |= 1 << errno
	}
}

// feeding makes c's result the first argument of next.
func (c *call) feeding(next *call) { c.results = append(c.results, &next.args[0]) }

// program is a list of calls with the memory that they point to.
type program struct {
	calls            []*call
	memory           []unsafe.Pointer
	purpose, subject string
}

// to says what the calls that follow are for.
func (p *program) to(purpose, subject string) { p.purpose, p.subject = purpose, subject }

func (p *program) call(trap uintptr, args ...uintptr) *call {
	c := &call{trap: trap, purpose: p.purpose, subject: p.subject}
	copy(c.args[:], args)
	p.calls = append(p.calls, c)
	return c
}

// address moves the value at ptr to the heap, where it stays put for as long as p lives.
func address[T any](p *program, ptr *T) uintptr {
	p.memory = append(p.memory, unsafe.Pointer(ptr))
	return uintptr(unsafe.Pointer(ptr))
}

// text returns the address of s as a C string.
func (p *program) text(s string) uintptr {
	return address(p, unsafe.StringData(s+"\x00"))
}

// failure describes the failure of the call at index.
func (p *program) failure(index int32, errno syscall.Errno) error {
	if index < 0 || int(index) >= len(p.calls) {
		return errno
	}
	c := p.calls[index]
	err := fmt.Errorf("%s: %w", strings.TrimSpace(c.purpose+" "+c.subject), errno)
	if c.advice != "" {
		err = fmt.Errorf("%w; %s", err, c.advice)
	}
	return err
}
