package git

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"strconv"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// ID is an object's name in binary. The zero value names nothing.
type ID string

// ParseID reads a name in hex. It returns the zero ID for anything else.
func ParseID(text string) ID {
	raw, err := hex.DecodeString(text)
	if err != nil || (len(raw) != sha1.Size && len(raw) != sha256.Size) {
		return ""
	}
	return ID(raw)
}

func (id ID) String() string { return hex.EncodeToString([]byte(id)) }

// MarshalText implements encoding.TextMarshaler.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *ID) UnmarshalText(text []byte) error {
	if *id = ParseID(string(text)); *id == "" && len(text) > 0 {
		return fmt.Errorf("%.80q is not an object name", text)
	}
	return nil
}

// Format returns the hash function that made the name.
func (id ID) Format() Format {
	if len(id) == sha256.Size {
		return SHA256
	}
	return SHA1
}

// Format is a repository's hash function, as git spells it.
type Format string

// The formats of git.
const (
	SHA1   Format = "sha1"
	SHA256 Format = "sha256"
)

func (f Format) size() int {
	if f == SHA256 {
		return sha256.Size
	}
	return sha1.Size
}

func (f Format) hash() hash.Hash {
	if f == SHA256 {
		return sha256.New()
	}
	return sha1.New()
}

// Config returns the start of the configuration file of a repository in this format.
func (f Format) Config() string {
	if f == SHA256 {
		return "[core]\n\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n"
	}
	return "[core]\n\trepositoryformatversion = 0\n"
}

// HashBlob returns the name of the blob made of the next size bytes of r.
func (f Format) HashBlob(size int64, r io.Reader) (ID, error) {
	return f.encode(io.Discard, "blob", size, r)
}

func (f Format) name(kind string, data []byte) ID {
	h := f.hash()
	fmt.Fprintf(h, "%s %d\x00", kind, len(data))
	h.Write(data)
	return ID(h.Sum(nil))
}

// encode writes an object to w, header first, and returns its name.
func (f Format) encode(w io.Writer, kind string, size int64, r io.Reader) (ID, error) {
	h := f.hash()
	w = io.MultiWriter(h, w)
	if _, err := fmt.Fprintf(w, "%s %d\x00", kind, size); err != nil {
		return "", err
	}
	if _, err := io.CopyN(w, r, size); errors.Is(err, io.EOF) {
		return "", errors.New("it shrank while it was being read")
	} else if err != nil {
		return "", err
	}
	return ID(h.Sum(nil)), nil
}

// Entry is a file, link, submodule or folder in a tree or an index.
type Entry struct {
	// Path is slash-separated.
	Path string
	// Mode is one of policy's modes, or 0 where there is no entry.
	Mode uint32
	ID   ID
	// Stat is what the file looked like on disk when it had this ID.
	Stat Stat
}

// IsFile reports whether the entry is a regular file.
func (e Entry) IsFile() bool { return e.Mode == policy.ModeFile || e.Mode == policy.ModeExecutable }

// Same reports whether two entries have one mode and one content.
func (e Entry) Same(other Entry) bool { return e.Mode == other.Mode && e.ID == other.ID }

// parseTree reads a tree object. It refuses what would let one path mean two things.
func parseTree(f Format, data []byte) ([]Entry, error) {
	var entries []Entry
	names := map[string]bool{}
	for rest := string(data); rest != ""; {
		head, tail, _ := strings.Cut(rest, "\x00")
		octal, name, _ := strings.Cut(head, " ")
		mode, err := strconv.ParseUint(octal, 8, 32)
		if err != nil || mode == 0 || len(tail) < f.size() || name == "" || strings.Contains(name, "/") || names[name] {
			return nil, fmt.Errorf("malformed or repeated entry %.80q", name)
		}
		if mode == 0o100664 { // the first versions of git wrote this
			mode = policy.ModeFile
		}
		names[name] = true
		entries = append(entries, Entry{Path: name, Mode: uint32(mode), ID: ID(tail[:f.size()])})
		rest = tail[f.size():]
	}
	return entries, nil
}

// Commit is a commit object.
type Commit struct {
	ID, Tree ID
	Parents  []ID
	// Author and Committer are whole header values: name, address and time.
	Author, Committer string
	// Encoding is that of Message, or empty for UTF-8.
	Encoding string
	Message  string
}

// NewCommit returns a commit by cloopd at the given Unix time. An empty parent makes a root.
func NewCommit(tree, parent ID, when int64, message string) Commit {
	by := fmt.Sprintf("cloopd <cloopd@localhost> %d +0000", max(when, 1))
	c := Commit{Tree: tree, Author: by, Committer: by, Message: strings.TrimSpace(strings.ReplaceAll(message, "\x00", "")) + "\n"}
	if parent != "" {
		c.Parents = []ID{parent}
	}
	return c
}

// Time returns the committer's Unix time, or 0.
func (c Commit) Time() int64 {
	var when int64
	if fields := strings.Fields(c.Committer); len(fields) >= 2 {
		when, _ = strconv.ParseInt(fields[len(fields)-2], 10, 64)
	}
	return when
}

func parseCommit(id ID, data []byte) (Commit, error) {
	header, message, _ := strings.Cut(string(data), "\n\n")
	c := Commit{ID: id, Message: message}
	for i, line := range strings.Split(header, "\n") {
		// Git heeds a tree only on the first line, and parents only straight after it.
		switch key, value, _ := strings.Cut(line, " "); {
		case key == "tree" && i == 0:
			c.Tree = ParseID(value)
		case key == "parent" && i == len(c.Parents)+1:
			c.Parents = append(c.Parents, ParseID(value))
		case key == "author" && c.Author == "":
			c.Author = value
		case key == "committer" && c.Committer == "":
			c.Committer = value
		case key == "encoding":
			c.Encoding = value
		}
	}
	for _, named := range append([]ID{c.Tree}, c.Parents...) {
		if len(named) != len(id) {
			return Commit{}, fmt.Errorf("commit %s is malformed", id)
		}
	}
	return c, nil
}

func (c Commit) encode() []byte {
	var b bytes.Buffer
	fmt.Fprintf(&b, "tree %s\n", c.Tree)
	for _, parent := range c.Parents {
		fmt.Fprintf(&b, "parent %s\n", parent)
	}
	fmt.Fprintf(&b, "author %s\ncommitter %s\n", c.Author, c.Committer)
	if c.Encoding != "" {
		fmt.Fprintf(&b, "encoding %s\n", c.Encoding)
	}
	b.WriteString("\n" + c.Message)
	return b.Bytes()
}
