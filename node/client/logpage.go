package client

import (
	"context"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/cloopd/cloopd/policy"
)

// LogCursor is a place in an attempt's log: Skip bytes of output past the frame at Offset.
type LogCursor struct {
	Attempt      int
	Offset, Skip int64
}

func (c LogCursor) String() string { return fmt.Sprintf("%d.%d.%d", c.Attempt, c.Offset, c.Skip) }

// ParseLogCursor reverses String.
func ParseLogCursor(text string) (c LogCursor, err error) {
	_, err = fmt.Sscanf(text, "%d.%d.%d", &c.Attempt, &c.Offset, &c.Skip)
	if err != nil || c.String() != text || c.Attempt < 1 || c.Offset < 0 || c.Skip < 0 {
		return c, policy.Refuse(policy.Invalid, "%.40q is not a cursor that a page of a log gave", text)
	}
	return c, nil
}

var errPageFull = errors.New("the page is full")

// Page is a writer that takes text until it has no room. It ends between characters.
type Page struct {
	Text []byte
	Room int
	// Skip counts down what earlier pages had. Once the page is Full, it is what all pages have of the last write.
	Skip int64
	Full bool
}

func (p *Page) Write(output []byte) (int, error) {
	from := int(min(p.Skip, int64(len(output))))
	to := min(from+p.Room, len(output))
	for back := 1; back < utf8.UTFMax && from < to && to < len(output) && !utf8.RuneStart(output[to]); back++ {
		to--
	}
	p.Text, p.Room, p.Skip = append(p.Text, output[from:to]...), p.Room-(to-from), p.Skip-int64(from)
	if to < len(output) {
		p.Skip, p.Full = int64(to), true
		return to, errPageFull
	}
	return to, nil
}

// LogPage returns up to limit bytes of both streams, in the order they were written, and where to go on.
// More is true if there is output past them already.
func (c *Client) LogPage(ctx context.Context, id string, at LogCursor, limit int, gap func(dropped int64)) (text []byte, next LogCursor, more bool, err error) {
	page := &Page{Room: max(limit, utf8.UTFMax), Skip: at.Skip}
	n, err := c.copyLog(ctx, id, at.Attempt, at.Offset, false, Output{Stdout: page, Stderr: page, Gap: gap})
	if more = errors.Is(err, errPageFull); more {
		err = nil
	}
	return page.Text, LogCursor{at.Attempt, at.Offset + n, page.Skip}, more, err
}
