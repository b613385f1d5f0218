package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/cloopd/cloopd/policy"
)

// console writes cloopd's own words. They all go to stderr, and what others wrote stays text.
type console struct {
	// live is true if stderr is a terminal, and colour if stdout is one that wants colour.
	live, colour bool
	// words gets what would go to stderr, unless it is nil.
	words io.Writer

	mu sync.Mutex
	// busy is true while a progress line stands on the terminal, and raw while that needs carriage returns.
	busy, raw bool
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func newConsole() *console {
	capable := os.Getenv("TERM") != "dumb"
	return &console{live: capable && isTerminal(os.Stderr), colour: capable && isTerminal(os.Stdout) && os.Getenv("NO_COLOR") == ""}
}

const clearLine = "\r\x1b[K"

func (c *console) write(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.busy {
		text, c.busy = clearLine+text, false
	}
	if c.raw {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	fmt.Fprint(cmp.Or[io.Writer](c.words, os.Stderr), text)
}

// note writes one line.
func (c *console) note(format string, args ...any) {
	c.write("cloopd: " + policy.Printable(fmt.Sprintf(format, args...)) + "\n")
}

// report writes an error with its next step.
func (c *console) report(err error) {
	refusal := policy.AsRefusal(err)
	var text strings.Builder
	prefix := "cloopd: "
	for line := range strings.SplitSeq(strings.TrimSpace(err.Error()), "\n") {
		text.WriteString(prefix + policy.Printable(strings.TrimSpace(line)) + "\n")
		prefix = "  "
	}
	writeRejections(&text, refusal.Rejections)
	if refusal.Try != "" {
		text.WriteString("try: " + policy.Printable(refusal.Try) + "\n")
	}
	c.write(text.String())
}

func writeRejections(w io.Writer, rejections []policy.Rejection) {
	var t table
	for _, r := range rejections {
		t.add("  "+r.Executor, r.Constraint, r.Detail)
	}
	t.write(w, false)
}

// progress shows what describe says on a terminal, from a second on, until the returned function is called.
func (c *console) progress(describe func() string) (done func()) {
	if !c.live {
		return func() {}
	}
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for began, pause := time.Now(), time.Second; ; {
			select {
			case <-stop:
				c.write("")
				return
			case <-time.After(pause):
			}
			asked := time.Now()
			line := []rune(fmt.Sprintf("cloopd: %s (%s)", policy.Printable(describe()), brief(time.Since(began))))
			pause = max(time.Second, 20*time.Since(asked)) // to describe a large group, the leader reads all its runs
			if width, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && width > 0 {
				line = line[:min(len(line), width-1)]
			}
			c.mu.Lock()
			c.busy = true
			fmt.Fprint(os.Stderr, clearLine+string(line))
			c.mu.Unlock()
		}
	}()
	return sync.OnceFunc(func() {
		close(stop)
		<-stopped
	})
}

// doing is progress with fixed words.
func (c *console) doing(what string) (done func()) { return c.progress(func() string { return what }) }

// show prints v as JSON if that was asked for, and otherwise calls plain.
func (c *cli) show(v any, plain func()) error {
	if !c.json {
		plain()
		return nil
	}
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(v)
}

// table is rows of cells in aligned columns.
type table [][]string

func (t *table) add(cells ...string) {
	for i := range cells {
		cells[i] = policy.Printable(cells[i])
	}
	*t = append(*t, cells)
}

// field adds a row of name and value, unless the value is empty.
func (t *table) field(name, format string, args ...any) {
	if value := fmt.Sprintf(format, args...); value != "" {
		t.add(name, value)
	}
}

func (t table) write(w io.Writer, colour bool) {
	widths := map[int]int{}
	for _, row := range t {
		for i, cell := range row[:len(row)-1] {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var text strings.Builder
	for _, row := range t {
		line := ""
		for i, cell := range row {
			padding := strings.Repeat(" ", max(widths[i]-utf8.RuneCountInString(cell), 0)+3)
			if code := colourOf(cell); colour && code != "" {
				cell = "\x1b[" + code + "m" + cell + "\x1b[0m"
			}
			line += cell + padding
		}
		text.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	fmt.Fprint(w, text.String())
}

func (c *console) print(t table) { t.write(os.Stdout, c.colour) }

// colourOf returns the ANSI colour of a cell that holds the state of a node or a run.
func colourOf(cell string) string {
	const red, green, yellow = "31", "32", "33"
	switch cell {
	case string(policy.Ready), string(policy.Running), string(policy.LevelOK), string(policy.TaskDone):
		return green
	case string(policy.Degraded), string(policy.Cordoned), string(policy.Draining), string(policy.Queued), string(policy.LevelWarning), string(policy.TaskGated):
		return yellow
	case string(policy.Unreachable), string(policy.Failed), string(policy.Killed), string(policy.Lost), string(policy.Quarantined), string(policy.LevelFault), string(policy.TaskHeld):
		return red
	}
	return ""
}

// brief writes a duration in its largest unit.
func brief(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = max(d, 0); {
	case d < time.Second:
		return fmt.Sprintf("%dms", d.Milliseconds())
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%dd", d/day)
}

func stamp(t time.Time) string { return t.Local().Format(time.DateTime) }

// counted writes "1 file" or "2 files".
func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// shellWords writes a command line as it would be typed.
func shellWords(argv []string) string {
	words := make([]string, len(argv))
	for i, arg := range argv {
		if words[i] = arg; arg == "" || strings.ContainsAny(arg, " \t\n'\"\\$`|&;<>()*?[]{}#~!") {
			words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
