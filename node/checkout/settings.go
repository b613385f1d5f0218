package checkout

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/drivers/git"
)

// settings is the part of the user's git configuration that shapes a snapshot.
type settings map[string]string

func readSettings(ctx context.Context, r git.Runner) (settings, error) {
	out, err := r.Output(ctx, nil, "config", "-z", "--get-regexp", `^(core\.(autocrlf|filemode|symlinks|attributesfile|excludesfile)|filter\.lfs\.(clean|process))$`)
	if failed := (*git.Error)(nil); errors.As(err, &failed) && failed.Code == 1 {
		err = nil // none is set
	}
	return parseSettings(out), err
}

// parseSettings reads records of the form "NAME\nVALUE". The last one of a name wins.
func parseSettings(out string) settings {
	s := settings{}
	for _, record := range records(out) {
		name, value, given := strings.Cut(record, "\n")
		if !given {
			value = "true"
		}
		s[name] = value
	}
	return s
}

// records splits the output of a git command that was given -z.
func records(out string) []string {
	parts := strings.Split(out, "\x00")
	return parts[:len(parts)-1]
}

func (s settings) on(name string, unset bool) bool {
	value, ok := s[name]
	if !ok {
		return unset
	}
	return !slices.Contains([]string{"false", "no", "off", "0", ""}, strings.ToLower(value))
}

// rules returns the text of the user's own and the repository's private ignore or attribute rules.
func (r *Repo) rules(setting, personal, private string) string {
	home := os.Getenv("HOME")
	name := cmp.Or(r.settings[setting], filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "git", personal))
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		name = filepath.Join(home, rest)
	}
	var text strings.Builder
	for _, name := range []string{r.absolute(name), filepath.Join(r.commonDir, "info", private)} {
		data, _ := os.ReadFile(name) // git too goes on without a file that it cannot read
		for line := range strings.SplitSeq(strings.TrimPrefix(string(data), "\ufeff"), "\n") {
			if line != "" && line[0] != '#' {
				text.WriteString(line + "\n")
			}
		}
	}
	return text.String()
}

// mayConvert reports whether git might store any of the files in another form
// than it has on disk. It errs towards yes, and needs no process.
func (r *Repo) mayConvert(files []git.Entry) bool {
	converts := func(rules string) bool {
		return slices.ContainsFunc([]string{"text", "eol", "crlf", "filter", "ident", "encoding"}, func(word string) bool {
			return strings.Contains(rules, word)
		})
	}
	inFile := func(name string) bool {
		data, _ := os.ReadFile(name)
		return converts(string(data))
	}
	if r.settings.on("core.autocrlf", false) || converts(r.rules("core.attributesfile", "attributes", "attributes")) || inFile("/etc/gitattributes") {
		return true
	}
	read := map[string]bool{}
	for _, e := range files {
		for dir := e.Path; dir != "."; {
			if dir = filepath.Dir(dir); read[dir] {
				break
			}
			if read[dir] = true; inFile(filepath.Join(r.top, dir, ".gitattributes")) {
				return true
			}
		}
	}
	return false
}
