package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/manual"
)

func shownFlags(cmd *cobra.Command) (flags []*pflag.Flag) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if !f.Hidden {
			flags = append(flags, f)
		}
	})
	return flags
}

func describeFlag(f *pflag.Flag) (value, meaning string) {
	value, meaning = pflag.UnquoteUsage(f)
	if !slices.Contains([]string{"", "0", "false", "[]"}, f.DefValue) {
		meaning += " (default: " + f.DefValue + ")"
	}
	return value, meaning
}

// lender is a set of flags that the manual describes once, and elsewhere only names.
type lender struct {
	link  string
	owner *cobra.Command
	flags []*pflag.Flag
}

// borrow takes the lender's flags out of a command's, if those are many, and says which they were.
func (l lender) borrow(flags []*pflag.Flag) (left []*pflag.Flag, words string) {
	var has, lacks []string
	left = slices.Clone(flags)
	for _, f := range l.flags {
		if i := slices.IndexFunc(left, func(own *pflag.Flag) bool { return own.Name == f.Name && own.Usage == f.Usage }); i >= 0 {
			left, has = slices.Delete(left, i, i+1), append(has, "`--"+f.Name+"`")
		} else {
			lacks = append(lacks, "`--"+f.Name+"`")
		}
	}
	switch {
	case len(has) < 8:
		return flags, ""
	case len(lacks) == 0:
		return left, "the flags of " + l.link
	case len(lacks) < len(has):
		return left, "the flags of " + l.link + ", other than " + strings.Join(lacks, ", ")
	}
	return left, "of " + l.link + ": " + strings.Join(has, ", ")
}

func commandRows(cmd *cobra.Command, lenders []lender) (rows string) {
	for _, child := range cmd.Commands() {
		rows += commandRows(child, lenders)
	}
	if cmd.HasSubCommands() || cmd.Hidden {
		return rows
	}
	flags, borrowed := shownFlags(cmd), ""
	for _, l := range lenders {
		if left, words := l.borrow(flags); l.owner != cmd && words != "" {
			flags, borrowed = left, borrowed+manual.Row("&emsp;Also", words)
		}
	}
	rows = manual.Row("`"+strings.TrimPrefix(cmd.UseLine(), "cloopd ")+"`", cmp.Or(cmd.Long, cmd.Short))
	for _, f := range flags {
		value, meaning := describeFlag(f)
		spelling := strings.TrimPrefix("-"+f.Shorthand+", ", "-, ") + strings.TrimSpace("--"+f.Name+" "+value)
		rows += manual.Row("&emsp;`"+spelling+"`", meaning)
	}
	return rows + borrowed
}

func find(t *testing.T, root *cobra.Command, path ...string) *cobra.Command {
	cmd, rest, err := root.Find(path)
	if err != nil || len(rest) > 0 {
		t.Fatalf("there is no command %q: %v", path, err)
	}
	return cmd
}

func TestManualHasEachCommand(t *testing.T) {
	root := new(cli).root("")
	run, add, config := find(t, root, "run"), find(t, root, "executor", "add"), lender{link: "[a node's config](config.md#a-node)"}
	for _, key := range datadir.ConfigKeys() {
		config.flags = append(config.flags, find(t, root, "up").Flag(key))
	}
	lenders := []lender{{"[`run`](#run)", run, shownFlags(run)}, {"`executor add`", add, shownFlags(add)}, config}
	index, text := manual.Head("About", "Commands"), ""
	for _, g := range new(cli).groups() {
		var links []string
		for _, m := range g.makers {
			links = append(links, fmt.Sprintf("[`%s`](#%[1]s)", m.name))
			text += "\n### " + m.name + "\n\n" + manual.Head("`cloopd`", "Does") + commandRows(find(t, root, m.name), lenders)
		}
		index += manual.Row(cmp.Or(strings.TrimSuffix(g.title, ":"), "Other"), strings.Join(links, ", "))
	}
	manual.Part(t, "cli.md", "commands", index+text)
}

func TestManualHasEachKeyAndSetting(t *testing.T) {
	up, keys := find(t, new(cli).root("up"), "up"), manual.Head("Key", "Value", "Meaning")
	for field := range reflect.TypeFor[datadir.Config]().Fields() {
		key := field.Tag.Get("yaml")
		value, meaning := describeFlag(up.Flag(key))
		switch value = "`" + value + "`"; {
		case value == "``":
			value = "true or false"
		case field.Type.Kind() == reflect.Slice:
			value = "a list of " + value
		case field.Type.Kind() == reflect.Map:
			value = "pairs, " + value + " as a flag"
		}
		keys += manual.Row("`"+key+"`", value, meaning)
	}
	manual.Part(t, "config.md", "keys", keys)

	defaults, settings := policy.DefaultSettings(), manual.Head("Key", "Default", "Range", "Meaning")
	for _, s := range defaults.List() {
		_, refusal := defaults.With(s.Key, "?")
		bounds := regexp.MustCompile(`must be from (.* to .*), not`).FindStringSubmatch(fmt.Sprint(refusal))
		settings += manual.Row("`"+s.Key+"`", s.Value, append(bounds, "", "")[1], s.About)
	}
	manual.Part(t, "config.md", "settings", settings)
}

// Each cloopd command in the manual's examples and sentences must exist, with each flag that it is given.
func TestManualsExamplesAreCommands(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	guides, _ := filepath.Glob("../../docs/guides/*.md")
	examples, seen := regexp.MustCompile("(?m)(?:^|[$|] +|[(`]|sudo )cloopd ([a-z][^`#|;<>)\"'\n]*)"), 0
	for _, page := range slices.Concat(pages, guides, []string{"../../README.md"}) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, example := range examples.FindAllStringSubmatch(string(text), -1) {
			line, _, _ := strings.Cut(example[1]+" ", " -- ")
			root := new(cli).root("")
			root.InitDefaultCompletionCmd()
			cmd, rest, _ := root.Find(strings.Fields(line))
			if cmd == root && !strings.ContainsAny(example[0][:1], "`$") {
				continue // a sentence that begins with the name
			}
			if seen++; cmd.HasSubCommands() && len(rest) > 0 {
				t.Errorf("%s: cloopd %s: there is no such command", page, line)
			}
			for _, word := range rest {
				if name, _, _ := strings.Cut(word, "="); strings.HasPrefix(name, "--") && name != "--help" && cmd.Flag(name[2:]) == nil {
					t.Errorf("%s: cloopd %s: there is no flag %s", page, line, name)
				}
			}
		}
	}
	if seen < 100 {
		t.Errorf("found only %d examples", seen)
	}
}
