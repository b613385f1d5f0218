package pack

import (
	"bytes"
	"compress/zlib"
	"context"
	"crypto/sha1"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
)

const secret = "sk-live-9f8e7d6c5b4a3210"

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func options(t testing.TB) Options {
	return Options{Matcher: leak.Compile([]leak.Value{{Name: "KEY", Bytes: []byte(secret)}}, false), Limits: DefaultLimits(), Scratch: t.TempDir()}
}

func shell(dir, script string, stdin []byte) *exec.Cmd {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Stdin = dir, bytes.NewReader(stdin)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_AUTHOR_NAME=a", "GIT_COMMITTER_NAME=a", "EMAIL=a@example.com"}
	return cmd
}

func sh(t testing.TB, dir, script string, stdin []byte) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := shell(dir, script, stdin)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, &stderr)
	}
	return out
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// history makes a repository whose files change a little from commit to commit.
func history(t *testing.T, format string) string {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "noise"), noise(1, 2*tailSize+77), 0o600))
	sh(t, dir, `git init -q --object-format=`+format+`; mkdir -p a/b; : > empty; seq 20000 > a/b/list
		for i in 1 2 3 4 5 6; do sed -i "${i}000s/.*/edit $i/" a/b/list; echo $i >> noise; git add -A; git commit -qm "step $i"; done; git tag -am note v1`, nil)
	return dir
}

// names returns what the reader takes the objects of a pack to be, as git cat-file would list them.
func names(t *testing.T, data []byte, o Options) (list []string) {
	s := newStore(t.Context(), &o)
	defer s.spool.close()
	_, _, err := s.take(bytes.NewReader(data), io.Discard)
	check(t, err)
	for i, object := range s.objects {
		name, err := s.idOf(i)
		check(t, err)
		list = append(list, fmt.Sprint(s.hex(name), " ", object.kindName(), " ", object.size))
	}
	slices.Sort(list)
	return list
}

func TestItReadsWhatIndexPackReads(t *testing.T) {
	for _, format := range []string{"sha1", "sha256"} {
		dir := history(t, format)
		for _, flags := range []string{"--delta-base-offset", "", "--window=0 --compression=0"} {
			data := sh(t, dir, "git pack-objects -q --all --stdout "+flags, nil)
			listed := sh(t, t.TempDir(), "git init -q --object-format="+format+"; git index-pack --stdin >&2; git cat-file --batch-all-objects --batch-check", data)
			o := options(t)
			o.SHA256 = format == "sha256"
			if got, want := strings.Join(names(t, data, o), "\n")+"\n", string(listed); got != want {
				t.Fatalf("%s %s:\n%s\nwant\n%s", format, flags, got, want)
			}
			for _, o.Matcher = range []*leak.Matcher{o.Matcher, nil} {
				var passed bytes.Buffer
				result, err := Scan(t.Context(), iotest.HalfReader(bytes.NewReader(data)), &passed, o)
				if check(t, err); len(result.Checksum) != o.hash().Size() || !bytes.Equal(append(passed.Bytes(), result.Checksum...), data) {
					t.Fatalf("%s %s: what was passed on and the checksum do not make up the pack", format, flags)
				}
			}
		}
	}
}

// Git copies the start that the value shares with the placeholder from the base, so no part of the pack has all of it.
func TestAValueThatADeltaSplitsIsFound(t *testing.T) {
	dir := history(t, "sha1")
	sh(t, dir, `sed -i '9000s/.*/KEY=sk-live-PUT-THE-REST-OF-THE-KEY-HERE/' a/b/list; git commit -qam placeholder
		sed -i '9000s/.*/KEY=`+secret+`/' a/b/list; git commit -qam add; git tag added; git tag base HEAD^
		echo x > other; git add other; git commit -qm other; git rm -q a/b/list; git commit -qm remove`, nil)
	ids := strings.Fields(string(sh(t, dir, "git rev-parse added:a/b/list added", nil)))
	want := Finding{Secret: "KEY", Kind: "blob", ID: ids[0], Commit: ids[1], Path: "a/b/list"}
	thin := sh(t, dir, `printf 'added\n^base\n' | git pack-objects -q --revs --thin --stdout --compression=0`, nil)
	if bytes.Contains(thin, []byte(secret)) {
		t.Fatal("git did not split the value, so this test shows nothing")
	}
	o := options(t)
	if _, err := Scan(t.Context(), bytes.NewReader(thin), io.Discard, o); err == nil || !strings.Contains(err.Error(), "thin") {
		t.Fatalf("a thin pack without its bases: %v", err)
	}
	o.Base = func(id string) (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(sh(t, dir, "echo "+id+" | git pack-objects -q --stdout", nil))), nil
	}
	for _, data := range [][]byte{thin, sh(t, dir, "git pack-objects -q --all --stdout --delta-base-offset", nil), sh(t, dir, "git pack-objects -q --all --stdout", nil)} {
		result, err := Scan(t.Context(), bytes.NewReader(data), io.Discard, o)
		if check(t, err); result.Checksum != nil || !slices.Equal(result.Findings, []Finding{want}) {
			t.Fatalf("got %+v, want %+v", result, want)
		}
	}
}

func entry(kind byte, size int, base, content string) string {
	head := []byte{kind<<4 | byte(size&15)}
	if size > 15 {
		head = binary.AppendUvarint([]byte{head[0] | 0x80}, uint64(size>>4))
	}
	b := bytes.NewBuffer(append(head, base...))
	z := zlib.NewWriter(b)
	_, _ = io.WriteString(z, content)
	z.Close()
	return b.String()
}

func blob(content string) string { return entry(kindBlob, len(content), "", content) }

func deltaOn(base, instructions string) string {
	name := sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(base), base))
	return entry(kindRefDelta, len(instructions), string(name[:]), instructions)
}

func deltaBack(back int, instructions string) string {
	return entry(kindOfsDelta, len(instructions), string([]byte{byte(back)}), instructions)
}

func seal(body []byte) []byte {
	sum := sha1.Sum(body)
	return append(slices.Clip(body), sum[:]...)
}

func packOf(entries ...string) []byte {
	return seal(append(binary.BigEndian.AppendUint32([]byte("PACK\x00\x00\x00\x02"), uint32(len(entries))), strings.Join(entries, "")...))
}

// handMade holds packs that git would not write, with a word of the refusal that each must get.
func handMade() map[string][]byte {
	const grow = "\x05\x06\x90\x05\x01!" // all five bytes of the base, and one more
	hello, ahead := blob("hello"), deltaOn("hello", grow)
	flipped := packOf(hello)
	flipped[len(flipped)-1]++
	return map[string][]byte{
		"":                    packOf(deltaOn("hello!", "\x06\x02\x91\x01\x02"), ahead, deltaBack(len(ahead), "\x06\x01\x01?"), hello),
		"version":             seal([]byte("PACK\x00\x00\x00\x04\x00\x00\x00\x00")),
		"ends too soon":       packOf(hello)[:20],
		"checksum is wrong":   flipped,
		"after its checksum":  append(packOf(hello), 0),
		"unknown kind":        packOf(entry(5, 1, "", "x")),
		"size that it states": packOf(entry(kindBlob, 4, "", "hello")),
		"not of the size":     packOf(entry(kindBlob, 6, "", "hello")),
		"size is too long":    packOf("\xb0" + strings.Repeat("\xff", 10)),
		"zlib":                packOf("\x35\x78\xbb"),
		"damaged":             packOf("\x35\x78\x9c\x07\x00\x00"),
		"not before it":       packOf(hello, deltaBack(0, grow)),
		"start of an object":  packOf(hello, deltaBack(3, grow)),
		"does not fit":        packOf(hello, deltaOn("hello", "\x04\x01\x01x")),
		"bad instruction":     packOf(hello, deltaOn("hello", "\x05\x06\x90\x06")),
		"has a bad":           packOf(hello, deltaOn("hello", "\x05\x01\x00\x01x")),
		"a delta ends":        packOf(hello, deltaOn("hello", "\x05\x06\x90\x05")),
		"thin":                packOf(ahead),
		"an object of 1 TiB":  packOf(hello, deltaOn("hello", string(binary.AppendUvarint([]byte{5}, 1<<40))+"\x90\x05")),
	}
}

func TestItRefusesByNameWhatIndexPackRefuses(t *testing.T) {
	dir := t.TempDir()
	sh(t, dir, "git init -q", nil)
	for says, data := range handMade() {
		var passed bytes.Buffer
		_, err := Scan(t.Context(), iotest.OneByteReader(bytes.NewReader(data)), &passed, options(t))
		if (err == nil) != (says == "") || err != nil && (!strings.Contains(err.Error(), says) || policy.Refused(err, policy.Internal)) {
			t.Errorf("want %q, got %v", says, err)
		}
		if says != "ends too soon" && passed.Len() > len(data)-sha1.Size {
			t.Errorf("%q: some of the checksum was passed on", says)
		}
		check(t, os.WriteFile(filepath.Join(dir, "p.pack"), data, 0o600))
		if out, gits := shell(dir, "git index-pack p.pack", nil).CombinedOutput(); (gits == nil) != (err == nil) {
			t.Errorf("%q: got %v, and git %v: %s", says, err, gits, out)
		}
	}
}

func TestLimits(t *testing.T) {
	zeros := blob(string(make([]byte, 2000)))
	for says, limit := range map[string]func(*Limits){
		"an object of":      func(l *Limits) { l.Object = 1999 },
		"unpacked size":     func(l *Limits) { l.Total = 3999 },
		"the pack is over":  func(l *Limits) { l.Total = 20 },
		"number of objects": func(l *Limits) { l.Objects = 1 },
		"time":              func(l *Limits) { l.Time = 1 },
	} {
		o := options(t)
		limit(&o.Limits)
		_, err := Scan(t.Context(), iotest.OneByteReader(bytes.NewReader(packOf(zeros, zeros))), io.Discard, o)
		if !policy.Refused(err, policy.TooLarge) || !strings.Contains(err.Error(), says) {
			t.Errorf("want %q, got %v", says, err)
		}
	}
}

func TestMemoryDoesNotFollowSize(t *testing.T) {
	big := string(make([]byte, 96<<20))
	copies := string(binary.AppendUvarint(binary.AppendUvarint(nil, uint64(len(big))), 64<<20)) + strings.Repeat("\x80", 1024)
	data, o := packOf(blob(big), deltaOn(big, copies)), options(t)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := Scan(t.Context(), bytes.NewReader(data), io.Discard, o)
	runtime.ReadMemStats(&after)
	if check(t, err); after.TotalAlloc-before.TotalAlloc > 16<<20 {
		t.Fatalf("160 MiB of objects took %s", policy.Size(after.TotalAlloc-before.TotalAlloc))
	}
}

func TestTheSpoolIsEncryptedAndHasNoName(t *testing.T) {
	s, text := spool{dir: t.TempDir()}, bytes.Repeat([]byte(secret+"\n"), 3*tailSize/len(secret))
	defer s.close()
	check(t, s.append(text))
	check(t, s.writing.Wait())
	onDisk, err := io.ReadAll(io.NewSectionReader(s.file, 0, 1<<40))
	check(t, err)
	if left, _ := os.ReadDir(s.dir); len(left) > 0 || len(onDisk) != 3*tailSize || bytes.Contains(onDisk, []byte(secret)) {
		t.Fatalf("the folder has %v, and the file %d bytes that may be in the clear", left, len(onDisk))
	}
	for _, at := range []int{0, 7, tailSize - 3, 3*tailSize - 21, 3*tailSize + 5} {
		got := make([]byte, 100)
		if _, err := s.ReadAt(got, int64(at)); err != nil || !bytes.Equal(got, text[at:at+100]) {
			t.Fatalf("at %d: %q, %v", at, got, err)
		}
	}
}

func FuzzScan(f *testing.F) {
	for _, data := range handMade() {
		f.Add(data[:max(len(data)-sha1.Size, 0)], "\x05\x06\x90\x05\x01!")
	}
	f.Add([]byte{}, "\x05\x1d\x18"+secret+"\x90\x05")
	o := options(f)
	o.Limits.Object, o.Limits.Total = policy.MiB, 4*policy.MiB
	f.Fuzz(func(t *testing.T, body []byte, instructions string) {
		tree := entry(kindTree, len(body), "", string(body))
		name := sha1.Sum(fmt.Appendf(nil, "tree %d\x00%s", len(body), body))
		commit := entry(kindCommit, 46, "", fmt.Sprintf("tree %x\n", name))
		for _, data := range [][]byte{seal(body), packOf(commit, tree, blob("hello"), deltaOn("hello", instructions))} {
			var passed bytes.Buffer
			result, err := Scan(context.Background(), bytes.NewReader(data), &passed, o)
			switch {
			case err != nil && policy.AsRefusal(err).Code == policy.Internal:
				t.Fatalf("an error without a name: %v", err)
			case !bytes.HasPrefix(data, passed.Bytes()):
				t.Fatal("the bytes were changed")
			case result.Checksum != nil && !bytes.Equal(append(passed.Bytes(), result.Checksum...), data):
				t.Fatal("a clean pack was not passed on whole")
			}
		}
	})
}
