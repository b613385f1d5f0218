package pack

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/policy/leak"
)

// BenchmarkScan reads a pack of about 100 MiB that git wrote: random blobs, the Go
// distribution's source as text, and a second commit that changes some of both.
func BenchmarkScan(b *testing.B) {
	dir := b.TempDir()
	for i := range 78 {
		check(b, os.WriteFile(filepath.Join(dir, fmt.Sprint("blob", i)), noise(byte(i), 1<<20), 0o600))
	}
	sh(b, dir, `git init -q; mkdir text; find "$(HOME=$PWD go env GOROOT)/src/" -name '*.go' | sort | xargs cat | grep -v 'PRIVATE KEY' | split -b 256k -a 3 - text/
		git add blob* text; git commit -qm one; for f in blob1? text/a?[a-c]; do echo more >> $f; done; git commit -qam two
		git pack-objects -q --all --delta-base-offset --stdout </dev/null >p.pack`, nil)
	data, err := os.ReadFile(filepath.Join(dir, "p.pack"))
	check(b, err)
	b.Logf("%d MiB; objects and MiB unpacked: %s", len(data)>>20,
		sh(b, dir, `git cat-file --batch-all-objects --batch-check | awk '{n += $3} END {print NR, int(n / 2^20)}'`, nil))
	b.Run("index-pack", func(b *testing.B) {
		for b.SetBytes(int64(len(data))); b.Loop(); {
			sh(b, dir, "git index-pack --threads=1 p.pack", nil)
		}
	})
	var values []leak.Value
	for i := range 10 {
		values = append(values, leak.Value{Name: "KEY", Bytes: fmt.Appendf(nil, "%x", noise(byte(100+i), 20))})
	}
	for _, mode := range strings.Fields("values shapes") {
		b.Run(mode, func(b *testing.B) {
			o := options(b)
			for b.SetBytes(int64(len(data))); b.Loop(); {
				o.Matcher = leak.Compile(values, mode == "shapes")
				if result, err := Scan(b.Context(), bytes.NewReader(data), io.Discard, o); err != nil || result.Checksum == nil {
					b.Fatal(result.Findings, err)
				}
			}
		})
	}
}
