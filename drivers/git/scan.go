package git

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Survey is what is on disk at the paths of a list of files.
type Survey struct {
	// Found has the mode and Stat at each path of the list. The mode is 0 where nothing is.
	Found []Found
	// Strays holds, in order, what else the list's folders contain. A stray folder is not entered.
	Strays []Entry
}

// Found is the mode and Stat of a file on disk.
type Found struct {
	Mode uint32
	Stat Stat
}

// Scan surveys the tree at dir for the sorted files, on several cores. It looks for strays only if asked.
func Scan(ctx context.Context, dir string, files []Entry, strays bool) (Survey, error) {
	top, err := OpenFolder(dir, ".")
	if err != nil {
		return Survey{}, err
	}
	s := scanner{ctx: ctx, files: files, found: make([]Found, len(files))}
	if strays {
		s.strays = make([][]Entry, len(files)+1)
	}
	s.group.SetLimit(min(runtime.GOMAXPROCS(0), 8) - 1)
	if err := errors.Join(s.folder(top, 0, len(files)), s.group.Wait()); err != nil {
		return Survey{}, err
	}
	survey := Survey{Found: s.found, Strays: slices.Concat(s.strays...)}
	Sort(survey.Strays)
	return survey, nil
}

type scanner struct {
	ctx   context.Context
	group errgroup.Group
	files []Entry
	found []Found
	// strays has a folder's strays at the position of its first file. Folders that
	// share a position lie within each other, and fill it before they descend.
	strays [][]Entry
}

// folder surveys files[from:to], which all lie in d, and closes d.
func (s *scanner) folder(d Folder, from, to int) error {
	defer d.Close()
	if err := s.ctx.Err(); err != nil {
		return err
	}
	type span struct {
		name     string
		from, to int
	}
	var subs []span
	var st unix.Stat_t
	known := make([]string, 0, min(to-from, 256))
	for i := from; i < to; {
		name, _, nested := strings.Cut(s.files[i].Path[len(d.Prefix):], "/")
		end := i + 1
		for nested && end < to && strings.HasPrefix(s.files[end].Path, s.files[i].Path[:len(d.Prefix)+len(name)+1]) {
			end++
		}
		switch err := d.Stat(name, &st); {
		case IsGone(err):
		case err != nil:
			return err
		case !nested:
			s.found[i].Stat, s.found[i].Mode = StatOf(&st)
			known = append(known, name)
		case st.Mode&unix.S_IFMT == unix.S_IFDIR:
			subs, known = append(subs, span{name, i, end}), append(known, name)
		}
		i = end
	}
	if s.strays != nil {
		if err := s.findStrays(d, known, from); err != nil {
			return err
		}
	}
	for _, sub := range subs {
		inner, err := d.Enter(sub.name)
		if IsGone(err) {
			continue
		} else if err != nil {
			return err
		}
		scan := func() error { return s.folder(inner, sub.from, sub.to) }
		if !s.group.TryGo(scan) {
			if err := scan(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *scanner) findStrays(d Folder, known []string, at int) error {
	names, err := d.Names()
	if err != nil || len(names) == len(known) {
		return err
	}
	slices.Sort(known)
	var st unix.Stat_t
	for _, name := range names {
		if _, listed := slices.BinarySearch(known, name); listed {
			continue
		}
		if err := d.Stat(name, &st); IsGone(err) {
			continue
		} else if err != nil {
			return err
		}
		e := Entry{Path: d.Prefix + name}
		e.Stat, e.Mode = StatOf(&st)
		s.strays[at] = append(s.strays[at], e)
	}
	return nil
}
