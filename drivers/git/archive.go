package git

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// MaxArchived bounds the files in one archive of outputs or one checkpoint.
const MaxArchived = 200_000

// Archive adds a file or a link of a tree that may be hostile to w, as name.
// It returns io.EOF if the file shrinks meanwhile.
func Archive(w *tar.Writer, root *os.Root, e Entry, name string) error {
	if e.Mode == policy.ModeLink {
		target, err := root.Readlink(e.Path)
		if err != nil {
			return err
		}
		return w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Format: tar.FormatGNU})
	}
	file, info, err := OpenRegular(root, e.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	return ArchiveFile(w, file, info, name)
}

// ArchiveFile adds an open regular file to w, as name. It returns io.EOF if the file shrinks meanwhile.
func ArchiveFile(w *tar.Writer, file *os.File, info fs.FileInfo, name string) error {
	header := tar.Header{Typeflag: tar.TypeReg, Name: name, Size: info.Size(), Mode: 0o644, ModTime: info.ModTime(), Format: tar.FormatGNU}
	if info.Mode()&0o100 != 0 {
		header.Mode = 0o755
	}
	if err := w.WriteHeader(&header); err != nil {
		return err
	}
	_, err := io.CopyN(w, file, info.Size())
	return err
}

// ArchivedEntry returns the file or link that a header describes, and refuses anything else.
func ArchivedEntry(h *tar.Header) (Entry, error) {
	for key := range h.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return Entry{}, errors.New("it is sparse, so its size on disk has no bound")
		}
	}
	switch {
	case h.Typeflag == tar.TypeSymlink:
		return Entry{Path: h.Name, Mode: policy.ModeLink}, nil
	case h.Typeflag != tar.TypeReg:
		return Entry{}, errors.New("it is not a regular file")
	case h.Mode&0o100 != 0:
		return Entry{Path: h.Name, Mode: policy.ModeExecutable}, nil
	}
	return Entry{Path: h.Name, Mode: policy.ModeFile}, nil
}
