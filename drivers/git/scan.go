package git

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Folder is an open folder of a tree that may be hostile. Nothing reached
// through it follows a link, even while the tree is being changed.
type Folder struct {
	file *os.File
	fd   int
	// Prefix is the folder's path with a closing slash, or "" at the top.
	Prefix string
}

// OpenFolder opens the folder dir of the tree at top. "." is the top itself.
func OpenFolder(top, dir string) (Folder, error) {
	d, err := Folder{fd: unix.AT_FDCWD}.open(top, "")
	for name := range strings.SplitSeq(dir, "/") {
		if err == nil && name != "." {
			outer := d
			d, err = outer.Enter(name)
			outer.Close()
		}
	}
	return d, err
}

// Enter opens a folder in d.
func (d Folder) Enter(name string) (Folder, error) { return d.open(name, d.Prefix+name+"/") }

func (d Folder) open(name, prefix string) (Folder, error) {
	fd, err := d.openAt(name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return Folder{}, err
	}
	return Folder{file: os.NewFile(uintptr(fd), name), fd: fd, Prefix: prefix}, nil
}

// OpenRegular opens a regular file in d.
func (d Folder) OpenRegular(name string) (*os.File, fs.FileInfo, error) {
	fd, err := d.openAt(name, readFlags)
	if err != nil {
		return nil, nil, err
	}
	return onlyRegular(os.NewFile(uintptr(fd), name), d.Prefix+name)
}

func (d Folder) openAt(name string, flags int) (int, error) {
	for {
		fd, err := unix.Openat(d.fd, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err == nil {
			return fd, nil
		} else if !errors.Is(err, unix.EINTR) {
			return 0, &fs.PathError{Op: "open", Path: d.Prefix + name, Err: err}
		}
	}
}

// Info describes the folder itself.
func (d Folder) Info() (fs.FileInfo, error) { return d.file.Stat() }

// Close closes the folder.
func (d Folder) Close() { d.file.Close() }

// Names lists the folder, in no order.
func (d Folder) Names() ([]string, error) { return d.file.Readdirnames(-1) }

// Stat describes an entry of the folder without following it.
func (d Folder) Stat(name string, st *unix.Stat_t) error {
	for {
		err := unix.Fstatat(d.fd, name, st, unix.AT_SYMLINK_NOFOLLOW)
		if err == nil {
			return nil
		} else if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: "stat", Path: d.Prefix + name, Err: err}
		}
	}
}

// IsGone reports whether an error says that a path is absent, or is not the folder that it was.
func IsGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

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
