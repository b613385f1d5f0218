package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/cloopd/cloopd/policy"
)

// parsed is a flag whose text goes through a parser.
type parsed[T comparable] struct {
	to    *T
	parse func(string) (T, error)
	kind  string
}

func (p parsed[T]) Type() string { return p.kind }

func (p parsed[T]) Set(text string) (err error) {
	*p.to, err = p.parse(text)
	return err
}

func (p parsed[T]) String() string {
	if *p.to == *new(T) {
		return ""
	}
	return fmt.Sprint(*p.to)
}

func sizeFlag(to *policy.Size) parsed[policy.Size] {
	return parsed[policy.Size]{to, policy.ParseSize, "size"}
}

func durationFlag(to *policy.Duration) parsed[policy.Duration] {
	return parsed[policy.Duration]{to, policy.ParseDuration, "duration"}
}

// labelFlag collects K=V pairs.
type labelFlag struct{ to *map[string]string }

func (labelFlag) Type() string     { return "K=V" }
func (l labelFlag) String() string { return policy.LabelText(*l.to) }

func (l labelFlag) Set(pair string) error {
	key, value, ok := strings.Cut(pair, "=")
	if !ok {
		return errors.New("a label is KEY=VALUE")
	}
	if old, twice := (*l.to)[key]; twice && old != value {
		return fmt.Errorf("the label %s is given two values", key)
	}
	if *l.to == nil {
		*l.to = map[string]string{}
	}
	(*l.to)[key] = value
	return policy.CheckLabels(*l.to)
}

// openInput opens a file, or for "-" standard input.
func openInput(path string) (*os.File, error) {
	if path == "-" {
		return os.Stdin, nil
	}
	return os.Open(path)
}

// asText reads UTF-8, or whatever a byte-order mark announces.
func asText(r io.Reader) io.Reader { return transform.NewReader(r, unicode.BOMOverride(transform.Nop)) }

// readText returns a whole file of at most limit bytes.
func readText(path string, limit policy.Size) (string, error) {
	f, err := openInput(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(asText(f), int64(limit)+1))
	if len(text) > int(limit) {
		return "", policy.Refuse(policy.TooLarge, "%s is larger than the limit of %s", path, limit)
	}
	return string(text), err
}
