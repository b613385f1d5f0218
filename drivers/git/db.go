package git

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// ErrMissing is the error for an object or a ref that a repository does not have.
var ErrMissing = errors.New("is missing")

const (
	// maxParsed bounds a tree or a commit, which are read into memory.
	maxParsed = 64 << 20
	// maxCachedEntries bounds the trees that a DB remembers.
	maxCachedEntries = 200_000
)

// DB reads and writes the objects of one repository for the length of one
// operation. It is not safe for concurrent use.
type DB struct {
	Git    Runner
	Format Format
	// Dir is the object folder that takes new objects.
	Dir string
	// Lazy keeps small new objects off the disk until git needs them, which a small pack never does.
	Lazy bool

	// ctx is the life of the git processes that answer reads.
	ctx            context.Context
	reader, prober *batch
	commits        map[ID]Commit
	trees          map[ID][]Entry
	cached         int
	// small holds the small objects written so far, of smallSize bytes together.
	small     map[ID]*object
	smallSize int
	deflate   *zlib.Writer
}

// Open returns the objects that git finds when run by r. New ones go to dir.
func Open(ctx context.Context, r Runner, f Format, dir string) *DB {
	return &DB{Git: r, Format: f, Dir: dir, ctx: ctx, commits: map[ID]Commit{}, trees: map[ID][]Entry{}, small: map[ID]*object{}}
}

// Close ends the DB's git processes.
func (db *DB) Close() {
	for _, b := range []*batch{db.reader, db.prober} {
		if b != nil {
			_ = b.stop() // an error that mattered has been returned by a read
		}
	}
	db.reader, db.prober = nil, nil
}

// batch is a running git cat-file.
type batch struct {
	in   io.Writer
	out  *bufio.Reader
	stop func() error
}

func (db *DB) start(slot **batch, mode string) error {
	if *slot != nil {
		return nil
	}
	cmd, explain := db.Git.command(db.ctx, []string{"cat-file", mode})
	in, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return explain(err)
	}
	*slot = &batch{in: in, out: bufio.NewReaderSize(out, 32<<10), stop: func() error {
		in.Close()
		out.Close()
		return explain(cmd.Wait())
	}}
	return nil
}

// abandon ends a process that is out of step, and returns the best account of why.
func abandon(slot **batch, cause error) error {
	err := (*slot).stop()
	*slot = nil
	var failed *Error
	if err == nil || (errors.As(err, &failed) && failed.Stderr == "") {
		return cause
	}
	return err
}

// Warm starts git ahead of the first read, so that its start overlaps other work.
func (db *DB) Warm() error { return db.start(&db.reader, "--batch") }

// read hands the object called name, which must be of the given kind, to use.
func (db *DB) read(name, kind string, use func(id ID, size int64, r io.Reader) error) error {
	if id := ParseID(name); db.small[id] != nil && db.small[id].kind == kind {
		return use(id, int64(len(db.small[id].data)), bytes.NewReader(db.small[id].data))
	}
	if err := db.Warm(); err != nil {
		return err
	}
	if _, err := io.WriteString(db.reader.in, name+"\n"); err != nil {
		return abandon(&db.reader, err)
	}
	line, err := db.reader.out.ReadString('\n')
	if err != nil {
		return abandon(&db.reader, fmt.Errorf("read %s: %w", name, err))
	}
	fields := strings.Fields(line)
	if len(fields) != 3 {
		return fmt.Errorf("%s %s %w", kind, name, ErrMissing)
	}
	size, err := strconv.ParseInt(fields[2], 10, 64)
	if err != nil || fields[1] != kind {
		return abandon(&db.reader, fmt.Errorf("%s is a %s, not a %s", name, fields[1], kind))
	}
	body := &io.LimitedReader{R: db.reader.out, N: size}
	if err := use(ParseID(fields[0]), size, body); err != nil {
		return abandon(&db.reader, err)
	}
	if _, err := io.CopyN(io.Discard, db.reader.out, body.N+1); err != nil {
		return abandon(&db.reader, fmt.Errorf("read %s: %w", name, err))
	}
	return nil
}

func (db *DB) readAll(name, kind string, limit int64) (id ID, data []byte, err error) {
	err = db.read(name, kind, func(found ID, size int64, r io.Reader) error {
		if size > limit {
			return fmt.Errorf("%s %s %w", kind, name, ErrTooLarge)
		}
		id, data = found, make([]byte, size)
		_, err := io.ReadFull(r, data)
		return err
	})
	return id, data, err
}

// Blob returns a blob's content, or ErrTooLarge if it has more than limit bytes.
func (db *DB) Blob(id ID, limit int64) ([]byte, error) {
	_, data, err := db.readAll(id.String(), "blob", limit)
	return data, err
}

// StreamBlob hands a blob of any size to use.
func (db *DB) StreamBlob(id ID, use func(io.Reader) error) error {
	return db.read(id.String(), "blob", func(_ ID, _ int64, r io.Reader) error { return use(r) })
}

// Commit returns a commit.
func (db *DB) Commit(id ID) (Commit, error) {
	if c, ok := db.commits[id]; ok {
		return c, nil
	}
	return db.Resolve(id.String())
}

// Resolve returns the commit that a ref names, or ErrMissing.
func (db *DB) Resolve(ref string) (Commit, error) {
	id, data, err := db.readAll(ref, "commit", 4<<20)
	if err != nil {
		return Commit{}, err
	}
	c, err := parseCommit(id, data)
	if err == nil && len(data) < 4<<10 {
		db.commits[id] = c
	}
	return c, err
}

// tree returns the entries of a tree. The zero ID is an empty one.
func (db *DB) tree(id ID) ([]Entry, error) {
	entries, ok := db.trees[id]
	if ok || id == "" {
		return entries, nil
	}
	_, data, err := db.readAll(id.String(), "tree", maxParsed)
	if err != nil {
		return nil, err
	}
	if entries, err = parseTree(db.Format, data); err != nil {
		return nil, fmt.Errorf("tree %s: %w", id, err)
	}
	if db.cached += len(entries); db.cached > maxCachedEntries {
		db.trees, db.cached = map[ID][]Entry{}, len(entries)
	}
	db.trees[id] = entries
	return entries, nil
}

// Absent returns those of ids that the repository lacks.
func (db *DB) Absent(ids []ID) (map[ID]bool, error) {
	absent := map[ID]bool{}
	// Questions and answers of one round fit the smallest pipe, so neither side can block the other.
	const round = 48
	for ; len(ids) > 0; ids = ids[min(round, len(ids)):] {
		if err := db.start(&db.prober, "--batch-check=%(objectname)"); err != nil {
			return nil, err
		}
		asked := ids[:min(round, len(ids))]
		var questions bytes.Buffer
		for _, id := range asked {
			fmt.Fprintln(&questions, id)
		}
		if _, err := questions.WriteTo(db.prober.in); err != nil {
			return nil, abandon(&db.prober, err)
		}
		for _, id := range asked {
			line, err := db.prober.out.ReadString('\n')
			if err != nil {
				return nil, abandon(&db.prober, err)
			}
			if strings.Contains(line, " ") {
				absent[id] = true
			}
		}
	}
	return absent, nil
}
