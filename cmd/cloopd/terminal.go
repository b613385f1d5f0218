package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/policy"
)

func terminalSize() policy.Terminal {
	for _, f := range []*os.File{os.Stdout, os.Stdin} {
		if cols, rows, err := term.GetSize(int(f.Fd())); err == nil && cols > 0 {
			return policy.Terminal{Rows: uint16(rows), Cols: uint16(cols)}
		}
	}
	return policy.Terminal{Rows: 24, Cols: 80}
}

// lendInput connects this process's input and terminal to a run that asked for them, until restore is called.
func (c *cli) lendInput(ctx context.Context, run *api.Run) (restore func()) {
	ctx, cancel := context.WithCancel(ctx)
	if run.Terminal != nil {
		go sendSizes(ctx, func(size policy.Terminal) error { return c.client.Resize(ctx, run.ID, size) })
	}
	if !run.Stdin {
		return cancel
	}
	go c.sendInput(ctx, run.ID)
	if run.Terminal == nil {
		return cancel
	}
	cook := c.makeRaw()
	return func() {
		cancel()
		cook()
	}
}

// makeRaw has the input, if it is a terminal, pass every key on until restore is called.
func (c *console) makeRaw() (restore func()) {
	before, err := term.MakeRaw(int(os.Stdin.Fd()))
	if err != nil {
		return func() {}
	}
	c.setRaw(true)
	return func() {
		_ = term.Restore(int(os.Stdin.Fd()), before) // it may have hung up
		c.setRaw(false)
	}
}

func (c *console) setRaw(raw bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.raw = raw
}

func sendSizes(ctx context.Context, resize func(policy.Terminal) error) {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	for {
		select {
		case <-resized:
			_ = resize(terminalSize()) // the next change tries again
		case <-ctx.Done():
			return
		}
	}
}

// sendInput sends standard input to the run. A person can type again what a cut has swallowed,
// but a run whose piped input has a hole in it must not pass for a good one.
func (c *cli) sendInput(ctx context.Context, id string) {
	typed := isTerminal(os.Stdin)
	var input io.Reader = os.Stdin
	if typed {
		input = keyboard{}
	}
	err := c.client.Stdin(ctx, id, input)
	if typed && err != nil {
		_, err = client.Persist(ctx, nil, func() (struct{}, error) { return struct{}{}, c.client.Stdin(ctx, id, input) })
	}
	if err == nil || ctx.Err() != nil || policy.Refused(err, policy.Conflict) {
		return
	}
	if run, _ := c.client.Show(ctx, id); ctx.Err() == nil && (run == nil || run.State.Active()) {
		c.note("killing run %s, since its input was cut: %v", id, err)
		c.insistOnStop(ctx, id, policy.Kill)
	}
}

// keyboard is standard input on a terminal, where a hang-up is not the end of the input.
type keyboard struct{}

func (keyboard) Read(p []byte) (int, error) {
	n, err := os.Stdin.Read(p)
	if errors.Is(err, io.EOF) && !isTerminal(os.Stdin) {
		err = errors.New("the terminal hung up")
	}
	return n, err
}
