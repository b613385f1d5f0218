package checkout

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

// file is one path of a working tree.
type file struct {
	// Entry is the file as it is on disk. Its mode is 0 if it is not there.
	git.Entry
	// indexMode and indexID are what the user's index holds. The mode is 0 for an untracked file.
	indexMode uint32
	indexID   git.ID
	// frozen says that git has been told not to look at the file on disk, as in a sparse checkout.
	frozen bool
	// private says that the run gets the file, but a branch never does.
	private bool
}

func (f *file) indexed() git.Entry { return git.Entry{Path: f.Path, Mode: f.indexMode, ID: f.indexID} }

// listing is what `git add -A` would look at, before any content is read.
type listing struct {
	// files is sorted by path. A repository inside the working tree is one file, with the mode of a folder.
	files    []file
	withheld []string
}

// list lists the working tree. included tells the ignored and credential-like files to bring too; it may be nil.
func (r *Repo) list(ctx context.Context, root *os.Root, included func(path string) bool) (listing, error) {
	// The index is read first, so that the two walks of the tree, which take far longer, run side by side.
	tracked, err := r.listTracked(ctx)
	if err != nil {
		return listing{}, err
	}
	var untracked, ignored []file
	var group errgroup.Group
	group.Go(func() (err error) {
		untracked, err = r.listOthers(ctx, func(string) bool { return true })
		return err
	})
	if included != nil {
		group.Go(func() (err error) {
			ignored, err = r.listOthers(ctx, included, "--ignored")
			return err
		})
	}
	group.Go(func() error { return r.look(ctx, tracked) })
	if err := group.Wait(); err != nil {
		return listing{}, err
	}
	l := listing{files: tracked}
	for _, f := range untracked {
		if f.IsFile() {
			head, err := git.ReadHead(root, f.Path, policy.CredentialHead)
			if err != nil && !git.IsGone(err) {
				return l, err
			}
			f.private = policy.LooksLikeCredential(f.Path, head)
		}
		if f.private && (included == nil || !included(f.Path)) {
			l.withheld = append(l.withheld, f.Path)
		} else {
			l.files = append(l.files, f)
		}
	}
	for _, f := range ignored {
		f.private = true
		l.files = append(l.files, f)
	}
	if len(l.files) > len(tracked) {
		sortFiles(l.files)
	}
	return l, nil
}

func sortFiles(files []file) {
	slices.SortFunc(files, func(a, b file) int { return strings.Compare(a.Path, b.Path) })
}

func (r *Repo) listTracked(ctx context.Context) ([]file, error) {
	out, err := r.git.Output(ctx, nil, "ls-files", "-z", "--stage", "-v")
	if err != nil {
		return nil, err
	}
	return parseStage(out)
}

// parseStage reads records of the form "TAG MODE ID STAGE\tPATH". Of a path in conflict it keeps our side.
func parseStage(out string) ([]file, error) {
	files := make([]file, 0, strings.Count(out, "\x00"))
	for _, record := range records(out) {
		meta, name, _ := strings.Cut(record, "\t")
		if len(meta) < 12 || name == "" {
			return nil, fmt.Errorf("git ls-files printed %.100q", record)
		}
		mode, err := strconv.ParseUint(meta[2:8], 8, 32)
		f := file{Entry: git.Entry{Path: name}, indexMode: uint32(mode), indexID: git.ParseID(meta[9 : len(meta)-2]), frozen: meta[0] != 'H' && meta[0] != 'M'}
		switch last := len(files) - 1; {
		case err != nil || f.indexID == "":
			return nil, fmt.Errorf("git ls-files printed %.100q", record)
		case last < 0 || files[last].Path != name:
			files = append(files, f)
		case strings.HasSuffix(meta, "2"):
			files[last] = f
		}
	}
	return files, nil
}

func (r *Repo) listOthers(ctx context.Context, wanted func(string) bool, flags ...string) ([]file, error) {
	out, err := r.git.Output(ctx, nil, append([]string{"ls-files", "-z", "--others", "--exclude-standard"}, flags...)...)
	if err != nil {
		return nil, err
	}
	var files []file
	for _, name := range records(out) {
		if name = strings.TrimSuffix(name, "/"); !wanted(name) {
			continue
		}
		if fault := policy.PathFault(name); fault != "" {
			return nil, fmt.Errorf("%q %s; rename it or list it in .gitignore", name, fault)
		}
		files = append(files, file{Entry: git.Entry{Path: name}})
	}
	sortFiles(files)
	return files, r.look(ctx, files)
}

// look fills in the mode and Stat that the sorted files have on disk.
func (r *Repo) look(ctx context.Context, files []file) error {
	entries := make([]git.Entry, len(files))
	for i := range files {
		entries[i].Path = files[i].Path
	}
	survey, err := git.Scan(ctx, r.top, entries, false)
	for i, found := range survey.Found {
		files[i].Mode, files[i].Stat = found.Mode, found.Stat
	}
	return err
}

// nested opens the repository at a folder of the working tree. It returns nil for a submodule that is not checked out.
func (r *Repo) nested(ctx context.Context, dir string) (*Repo, error) {
	top := filepath.Join(r.top, dir)
	if _, err := os.Lstat(filepath.Join(top, ".git")); os.IsNotExist(err) {
		return nil, nil
	}
	return openAt(ctx, top)
}

// includer returns the test for --include, or nil. Patterns start at the
// user's folder, or at the top if they begin with a slash.
func (r *Repo) includer(globs []string) func(string) bool {
	if len(globs) == 0 {
		return nil
	}
	quote := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "{", `\{`)
	rooted := make([]string, len(globs))
	for i, glob := range globs {
		if rest, ok := strings.CutPrefix(glob, "/"); ok {
			rooted[i] = rest
		} else {
			rooted[i] = path.Join(quote.Replace(r.subdir), glob)
		}
	}
	return func(name string) bool { return policy.MatchGlobs(rooted, name) }
}
