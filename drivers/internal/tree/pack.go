// Package tree moves a folder to another machine, and the changes to it back, as a tar stream.
// It knows folders, files and symbolic links, with their permissions and the files' times.
package tree

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// typeRemoved marks an entry that is gone, with all below it.
const typeRemoved = tar.TypeChar

// Index has a stamp for each entry of a folder, by its relative path.
type Index map[string]stamp

// stamp changes with an entry's content or mode.
type stamp struct {
	mode                   fs.FileMode
	size, written, changed int64
	inode                  uint64
}

func stampOf(info fs.FileInfo) stamp {
	if st := info.Sys().(*syscall.Stat_t); !info.IsDir() {
		return stamp{info.Mode(), info.Size(), info.ModTime().UnixNano(), changeTime(st), st.Ino}
	}
	return stamp{mode: info.Mode()}
}

// Scan indexes a folder. It passes over what is of another kind, and what vanishes meanwhile.
func Scan(dir string) (Index, error) { return scan(dir, false) }

// scan, with unlock, gives the owner access to whatever denies it that.
func scan(dir string, unlock bool) (Index, error) {
	index, top := Index{}, filepath.Clean(dir)+"/"
	return index, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		switch {
		case path != top && errors.Is(err, fs.ErrNotExist):
			return nil
		case path == top || err != nil:
			return err
		case info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0:
			return nil
		}
		index[path[len(top):]] = stampOf(info)
		needed := fs.FileMode(0o400)
		if info.IsDir() {
			needed = 0o500
		}
		if unlock && info.Mode()&needed != needed {
			return os.Chmod(path, info.Mode()|needed)
		}
		return nil
	})
}

// Pack writes all of a folder.
func Pack(w io.Writer, dir string) error {
	now, err := Scan(dir)
	if err != nil {
		return err
	}
	return pack(w, dir, nil, now)
}

// PackChanges writes what turns the folder that was indexed into what it now is. Nothing else may be using it.
func PackChanges(w io.Writer, dir string, was Index) error {
	now, err := scan(dir, true)
	if err != nil {
		return err
	}
	return pack(w, dir, was, now)
}

func pack(w io.Writer, dir string, was, now Index) error {
	out := tar.NewWriter(w)
	for _, name := range slices.Sorted(maps.Keys(was)) {
		parent := filepath.Dir(name)
		if _, stays := now[name]; !stays && (parent == "." || now[parent].mode.IsDir()) {
			if err := out.WriteHeader(&tar.Header{Typeflag: typeRemoved, Name: name, Format: tar.FormatPAX}); err != nil {
				return err
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(now)) { // a folder sorts before what it holds
		if old, known := was[name]; !known || old != now[name] {
			if err := packEntry(out, dir, name, now[name].mode); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return out.Close()
}

func packEntry(out *tar.Writer, dir, name string, mode fs.FileMode) (err error) {
	path, h := filepath.Join(dir, name), &tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: int64(mode.Perm()), Format: tar.FormatPAX}
	if mode&fs.ModeSymlink != 0 {
		h.Typeflag = tar.TypeSymlink
		if h.Linkname, err = os.Readlink(path); err != nil {
			return err
		}
	}
	if !mode.IsRegular() {
		return out.WriteHeader(h)
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	h.Typeflag, h.Size, h.ModTime = tar.TypeReg, info.Size(), info.ModTime()
	if err = out.WriteHeader(h); err == nil {
		_, err = io.CopyN(out, f, h.Size)
	}
	return err
}
