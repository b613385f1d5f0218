package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/cloopd/cloopd/policy"
)

// openInput opens a file, or for "-" standard input.
func openInput(path string) (*os.File, error) {
	if path == "-" {
		return os.Stdin, nil
	}
	return os.Open(path)
}

// asText reads UTF-8, or whatever a byte-order mark announces.
func asText(r io.Reader) io.Reader { return transform.NewReader(r, unicode.BOMOverride(transform.Nop)) }

func unixLines(text string) string {
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
}

// readText returns a whole file of at most limit bytes.
func readText(path string, limit policy.Size) (string, error) {
	f, err := openInput(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(asText(f), int64(limit)+1))
	if len(text) > int(limit) {
		return "", policy.Refuse(policy.TooLarge, "%s is larger than the limit of %s", path, limit)
	}
	return string(text), err
}

// save copies r to a private file, which appears whole or not at all, or for "-" to stdout.
func save(path string, r io.Reader) (int64, error) {
	if path == "-" {
		return io.Copy(os.Stdout, r)
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return 0, policy.Refuse(policy.Invalid, "%s is not a regular file", path).Hint("name a file, or - for standard output")
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o600))
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Cleanup() }() // nothing is left to clean once it is in place
	n, err := io.Copy(file, r)
	if err != nil {
		return n, err
	}
	return n, file.CloseAtomicallyReplace()
}
