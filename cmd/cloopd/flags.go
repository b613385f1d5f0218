package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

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

// optional is a flag that leaves its pointer nil unless it is given.
type optional[T any] struct {
	to    **T
	parse func(string) (T, error)
	kind  string
}

func (o optional[T]) Type() string { return o.kind }
func (optional[T]) String() string { return "" }

func (o optional[T]) Set(text string) error {
	value, err := o.parse(text)
	*o.to = &value
	return err
}

func optionalText(to **string) optional[string] {
	return optional[string]{to, func(text string) (string, error) { return text, nil }, "string"}
}

func optionalNumber(to **int) optional[int] { return optional[int]{to, strconv.Atoi, "int"} }

func required(cmd *cobra.Command, to *string, name, usage string) {
	cmd.Flags().StringVar(to, name, "", usage)
	_ = cmd.MarkFlagRequired(name) // it is there
}

// ceilingFlags defines a flag for each bound of a ceiling, and collects those that are given.
func ceilingFlags(cmd *cobra.Command, given *map[string]string) {
	*given = map[string]string{}
	for _, s := range new(policy.Ceiling).List() {
		cmd.Flags().Func(s.Key, s.About+"; "+s.Value+" lifts it", func(value string) error {
			(*given)[s.Key] = value
			return policy.Change(new(policy.Ceiling).List(), s.Key, value)
		})
	}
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
