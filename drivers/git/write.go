package git

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// WriteCommit stores c and returns it with its ID.
func (db *DB) WriteCommit(c Commit) (Commit, error) {
	data := c.encode()
	c.ID = db.Format.name("commit", data)
	db.commits[c.ID] = c
	return c, db.writeKnown(c.ID, "commit", data)
}

// WriteBlob stores the next size bytes of r.
func (db *DB) WriteBlob(size int64, r io.Reader) (ID, error) {
	if size > smallPack {
		return db.write("blob", size, r)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(r, data); err != nil {
		return "", err
	}
	id := db.Format.name("blob", data)
	return id, db.writeKnown(id, "blob", data)
}

// Renew reports whether id is a loose object in Dir, and if so puts off its pruning by git gc.
func (db *DB) Renew(id ID) bool {
	name := db.loosePath(id)
	info, err := os.Stat(name)
	if err != nil || info.Size() == 0 { // a power cut can leave an empty one
		return false
	}
	return time.Since(info.ModTime()) < time.Hour || os.Chtimes(name, time.Time{}, time.Now()) == nil
}

// object is a small object in memory.
type object struct {
	kind   string
	data   []byte
	onDisk bool
}

func (db *DB) writeKnown(id ID, kind string, data []byte) error {
	o := db.small[id]
	if o == nil {
		o = &object{kind: kind, data: data}
		if db.smallSize += len(data) + len(id); db.smallSize > 4*smallPack {
			return db.flushObject(id, o)
		}
		db.small[id] = o
	}
	if db.Lazy {
		return nil
	}
	return db.flushObject(id, o)
}

func (db *DB) flushObject(id ID, o *object) (err error) {
	if !o.onDisk && !db.Renew(id) {
		_, err = db.write(o.kind, int64(len(o.data)), bytes.NewReader(o.data))
	}
	o.onDisk = err == nil
	return err
}

// flush writes what a Lazy DB has held back.
func (db *DB) flush() error {
	for id, o := range db.small {
		if err := db.flushObject(id, o); err != nil {
			return err
		}
	}
	return nil
}

func (db *DB) loosePath(id ID) string {
	name := id.String()
	return filepath.Join(db.Dir, name[:2], name[2:])
}

// write stores a loose object, which spares a process for each.
func (db *DB) write(kind string, size int64, r io.Reader) (ID, error) {
	file, err := os.CreateTemp(db.Dir, "tmp_obj_")
	if err != nil {
		return "", err
	}
	id, err := db.compress(file, kind, size, r)
	if err = errors.Join(err, file.Chmod(0o444), file.Close()); err == nil {
		err = moveObject(file.Name(), db.loosePath(id))
	}
	if err != nil {
		os.Remove(file.Name())
	}
	return id, err
}

func (db *DB) compress(w io.Writer, kind string, size int64, r io.Reader) (id ID, err error) {
	buffer := bufio.NewWriterSize(w, int(min(size+64, 64<<10)))
	err = db.deflated(buffer, func(w io.Writer) error {
		id, err = db.Format.encode(w, kind, size, r)
		return err
	})
	return id, errors.Join(err, buffer.Flush())
}

// deflated compresses what write writes. The compressor is costly to make, so there is one.
func (db *DB) deflated(w io.Writer, write func(io.Writer) error) (err error) {
	if db.deflate == nil {
		if db.deflate, err = zlib.NewWriterLevel(nil, zlib.BestSpeed); err != nil {
			return err
		}
	}
	db.deflate.Reset(w)
	if err := write(db.deflate); err != nil {
		return err
	}
	return db.deflate.Close()
}

// moveObject renames a file into a subfolder of an object folder. A new
// subfolder gets that folder's mode, which keeps a shared repository shared.
func moveObject(from, to string) error {
	err := os.Rename(from, to)
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	dir := filepath.Dir(to)
	above, err := os.Stat(filepath.Dir(dir))
	if err != nil {
		return err
	}
	if err = os.Mkdir(dir, 0o700); err == nil {
		err = os.Chmod(dir, above.Mode())
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Rename(from, to)
}
