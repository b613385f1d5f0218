//go:build linux

package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

// fingerprint covers everything of a checkout that a run must leave alone.
const fingerprint = `sha256sum .git/index .git/HEAD; git rev-parse main; git stash list; find . -path ./.git -prune -o -type f -exec sha256sum {} + | sort`

func TestMainJob(t *testing.T) {
	m := start(t, 3, 0)
	a, repo := m.Node("a"), repository(t)
	rig.Sh(t, repo, `echo staged >> numbers; git add numbers; echo unstaged >> sub/file; printf '\0\1\377' > sub/binary; echo SECRET=1 > .env; echo x > skip.tmp`)
	before := rig.Sh(t, repo, fingerprint)

	run := a.CLI("run", "--", "sh", "-c", `cat file; tail -1 ../numbers; od -An -tx1 binary; ls -A ..; echo "$CLOOP_ATTEMPT"; echo oops >&2; `+
		m.Gate("go")+`; echo made > new; rm binary; exit 7`).In(filepath.Join(repo, "sub"))
	run.Await("oops") // the output is live
	m.Open("go")
	run.Exits(7, "kept at home for looking like credentials: .env", "exit 7, 2 files changed, branch cloop/")
	rig.MustEqual(t, "stdout", run.Out(), "one\nunstaged\nstaged\n 00 01 ff\n.git\n.gitignore\nnumbers\nsub\n1\n")
	rig.MustEqual(t, "the checkout", rig.Sh(t, repo, fingerprint), before)

	shown := rig.JSON[api.Run](a.CLI("show", "last", "--json"))
	if shown.Node == "a" || shown.State != policy.Exited || len(shown.InputCopies) != 2 || len(shown.Attempts[0].Copies) != 2 {
		t.Fatalf("want an exit on another node, with two copies of everything: %+v", shown)
	}
	for _, n := range m.Nodes {
		logs := n.CLI("logs", shown.ID[:4]).Exits(0)
		rig.MustEqual(t, "the log read on "+n.Name, []string{logs.Out(), logs.Err()}, []string{run.Out(), "oops\n"})
	}
	rig.MustEqual(t, "after the merge", rig.Sh(t, repo, "git stash -qu; git merge -q cloop/"+shown.ID+"; cat sub/new sub/file; ls sub"), "made\none\nunstaged\nfile\nnew")
}

func TestFetchDiffApply(t *testing.T) {
	m := start(t, 1, 1)
	a, repo := m.Node("a"), repository(t)
	rig.Sh(t, repo, "echo mine > wip")
	id := a.CLI("run", "-d", "--node", "b", "--", "sh", "-c", "sed -i s/1/first/ numbers; git commit -qam 'by the run'; echo z > loose").In(repo).OK()
	a.CLI("wait", id).OK()
	rig.MustEqual(t, "branches before fetch", rig.Sh(t, repo, "git branch --list 'cloop/*'"), "")

	diff := a.CLI("diff", id).In(repo).OK()
	if rig.Contains(t, diff, "+first", "+z"); strings.Contains(diff, "mine") {
		t.Fatalf("the diff holds the user's own work:\n%s", diff)
	}
	clone := rig.TempDir(t)
	rig.Sh(t, clone, "git clone -q "+repo+" .")
	rig.MustEqual(t, "fetch in another clone", a.CLI("fetch", id).In(clone).OK(), "cloop/"+id)
	rig.Contains(t, rig.Sh(t, clone, "git log --format=%s cloop/"+id), "by the run", "first")

	rig.Sh(t, repo, "sed -i s/9/last/ numbers")
	a.CLI("apply", id).In(repo).OK()
	rig.MustEqual(t, "a three-way apply", rig.Sh(t, repo, "sed -n '1p;$p' numbers; cat loose wip"), "first\nlast\nz\nmine")
	a.CLI("fetch", id).Exits(1, "not in a git checkout")
	a.CLI("run", "--", "true").In(repo).OK()
	a.CLI("fetch", "last").In(repo).Exits(1, "wrote no changes back")
}

func TestRefusedWriteBack(t *testing.T) {
	m := start(t, 1, 0)
	a, repo := m.Node("a"), repository(t)
	a.CLI("run", "--output", "*.tmp", "--", "sh", "-c", "echo said; echo kept > o.tmp; ln -s /etc/passwd escape").In(repo).Exits(125, `"escape"`, "write-back refused")
	rig.MustEqual(t, "branches", rig.Sh(t, repo, "git branch --list 'cloop/*'"), "")
	rig.MustEqual(t, "the log", a.CLI("logs", "last").OK(), "said")
	rig.MustEqual(t, "the outputs", a.CLI("get", "last").In(repo).OK(), "o.tmp")
	a.CLI("wait", "last").Exits(125, "write-back refused")
	rig.Contains(t, a.CLI("show", "last").OK(), "write-back refused")

	a.CLI("mesh", "set", "bundle-cap", "64k").OK()
	a.CLI("run", "--", "sh", "-c", "head -c 200000 /dev/urandom > big").In(repo).Exits(125, "write-back refused", "64 KiB")

	marker := filepath.Join(m.Dir, "ran")
	a.CLI("run", "--", "sh", "-c", fmt.Sprintf(`git config core.fsmonitor 'touch %s'; git config filter.x.clean 'touch %[1]s'; echo '* filter=x' > .gitattributes`, marker)).In(repo).OK()
	a.CLI("run", "--", "git", "status").In(repo).OK()
	if _, err := os.Stat(marker); err == nil {
		t.Fatal("the workload's git config ran outside its sandbox")
	}
}

func TestOutputs(t *testing.T) {
	a := start(t, 1, 1).Node("a")
	dir := rig.TempDir(t)
	a.CLI("run", "--node", "b", "--output", "out/**", "--", "sh", "-c", "mkdir -p out/deep; echo 1 > out/deep/x; echo 2 > other").Exits(0, "1 output file")
	rig.MustEqual(t, "get", a.CLI("get", "last", dir).OK(), dir+"/out/deep/x")
	rig.Sh(t, dir, "echo edited > out/deep/x")
	a.CLI("get", "last", dir).Exits(1, "--force")
	rig.MustEqual(t, "an existing file", rig.Sh(t, dir, "cat out/deep/x"), "edited")
	a.CLI("get", "last", dir, "--force").OK()
	rig.MustEqual(t, "a replaced file", rig.Sh(t, dir, "cat out/deep/x"), "1")
}

func TestEach(t *testing.T) {
	m := start(t, 1, 1)
	a, dir := m.Node("a"), rig.TempDir(t)
	items := write(t, dir, "items", "\ufeffone\r\n\r\ntwo words\r\n$(three)")
	script := `echo "$CLOOP_ITEM" | tee out; [ "$CLOOP_ITEM" != 'two words' ] || [ -e ` + m.Gates + `/fixed ] || exit 3`
	run := a.CLI("run", "--each", items, "--output", "out", "--", "sh", "-c", script).Exits(3, "2 of 3 runs succeeded")
	rig.MustEqual(t, "stdout", run.Out(), "one\ntwo words\n$(three)\n")
	group := a.Show("last").ID
	rig.MustEqual(t, "the group's logs", a.CLI("logs", group).OK()+"\n", run.Out())
	a.CLI("wait", group).Exits(3)
	a.CLI("get", group, dir).OK()
	rig.MustEqual(t, "outputs", rig.Sh(t, dir, "cat "+group+"-3/out"), "$(three)")
	m.Open("fixed")
	rig.MustEqual(t, "what retry ran", a.CLI("retry", group).OK(), "two words")

	many := a.Detach("sleep 1000", "--each", write(t, dir, "many", strings.Repeat("x\n", 50)))
	a.CLI("stop", many).Exits(0, "50 killed")
	a.CLI("run", "--each", write(t, dir, "empty", "\n"), "--", "true").Exits(125, "no lines")
	a.CLI("run", "--each", write(t, dir, "latin", "ok\ncaf\xe9\n"), "--", "true").Exits(125, "line 2", "UTF-8")
}

func TestKept(t *testing.T) {
	a := start(t, 1, 1).Node("a")
	for want := range 3 {
		rig.MustEqual(t, "lines so far", a.CLI("run", "--workspace", "kept", "--project", "p", "--", "sh", "-c", "echo >> n; wc -l < n").OK(), fmt.Sprint(want+1))
	}
	rig.MustEqual(t, "another project's", a.CLI("run", "--workspace", "kept", "--project", "q", "--", "ls").OK(), "")
}

func TestBind(t *testing.T) {
	m := start(t, 1, 1)
	b, dir := m.Node("b"), rig.TempDir(t)
	rig.MustEqual(t, "the node", b.CLI("run", "--workspace", "bind", "--", "sh", "-c", "echo here > f; echo $CLOOP_NODE").In(dir).OK(), "b")
	rig.MustEqual(t, "the file", rig.Sh(t, dir, "cat f; stat -c %u f"), fmt.Sprint("here\n", os.Getuid()))
	for _, refused := range []string{"/etc", "/", b.Dir, m.Node("a").Dir, m.Dir} {
		b.CLI("run", "--workspace", "bind", "--", "true").In(refused).Exits(125, "cannot bind")
	}
	b.CLI("run", "--workspace", "bind", "--node", "a", "--", "true").In(dir).Exits(125, "own node")
}

func TestLogsAreExact(t *testing.T) {
	m := start(t, 3, 0)
	a := m.Node("a")
	run := a.CLI("run", "--node", "b", "--", "sh", "-c", "head -c 30000000 /dev/urandom | tee f; sha256sum < f >&2").Exits(0)
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte(run.Out())))
	rig.Contains(t, run.Err(), sum)
	id := a.Show("last").ID
	m.Node("b").PowerOff()
	rig.MustEqual(t, "the log without its node", fmt.Sprintf("%x", sha256.Sum256([]byte(m.Node("c").CLI("logs", id).Exits(0).Out()))), sum)
	m.Node("b").Up()
	m.Settle()
	for i := range 30 {
		rig.MustEqual(t, "a run that prints and exits at once", a.CLI("run", "--", "printf", fmt.Sprint(i)).OK(), fmt.Sprint(i))
	}
}

func TestLogCap(t *testing.T) {
	a := start(t, 1, 0).Node("a")
	a.CLI("mesh", "set", "log-cap", "64k").OK()
	run := a.CLI("run", "--", "seq", "1000000").Exits(0, "left out here")
	if out := run.Out(); !strings.HasPrefix(out, "1\n2\n") || !strings.HasSuffix(out, "\n1000000\n") || len(out) > 2<<20 {
		t.Fatalf("want the head and the tail, got %d bytes", len(out))
	}
	rig.Contains(t, a.CLI("show", "last").OK(), "the log has a gap")
	a.CLI("logs", "last").Exits(0, "left out here")
}

func TestDevRunsACommand(t *testing.T) {
	t.Parallel()
	repo, temp := repository(t), rig.TempDir(t)
	dev := rig.Exec(t, repo, rig.Binary(), "dev", "--output", "*.tmp", "--", "sh", "-c", "echo $CLOOP_NODE; echo 1 | tee new > o.tmp; exit 7")
	dev.Env = append(dev.Env, "TMPDIR="+temp)
	dev.Exits(7, "branch cloop/")
	if !regexp.MustCompile(`^[bc]\n$`).MatchString(dev.Out()) {
		t.Fatalf("it ran on %q, and not on another node", dev.Out())
	}
	rig.MustEqual(t, "what came back", rig.Sh(t, repo, "git show $(git branch --list 'cloop/*'):new; cat cloop-*/o.tmp"), "1\n1")
	rig.MustEqual(t, "what is left", rig.Sh(t, temp, "ls -A"), "")
}

func TestDevServesOtherCommands(t *testing.T) {
	t.Parallel()
	temp := rig.TempDir(t)
	cli := func(args ...string) *rig.Command {
		c := rig.Exec(t, temp, rig.Binary(), args...)
		c.Env = append(c.Env, "TMPDIR="+temp)
		return c
	}
	if cli("status").Code() == 0 {
		need.Missing(t, "a user with no node of their own running")
	}
	dev := cli("dev", "--engine", "none").Await("Ctrl-C stops it")
	status := rig.JSON[api.Status](cli("status", "--json"))
	rig.MustEqual(t, "nodes and tolerance", []int{len(status.Nodes), status.Tolerates}, []int{3, 1})
	nap := fmt.Sprintf("1000.%d1", os.Getpid())
	cli("run", "-d", "--", "sleep", nap).OK()
	rig.Eventually(t, "the run starts", func() bool { return rig.CountProcesses("sleep", nap) == 1 })
	rig.Check(t, dev.Process.Signal(syscall.SIGINT))
	dev.Exits(0)
	rig.MustEqual(t, "workloads left", rig.CountProcesses("sleep", nap), 0)
	rig.MustEqual(t, "files left", rig.Sh(t, temp, "ls -A"), "")
	cli("status").Exits(1, "no cloopd is running", "cloopd dev")
}

func TestDevKeepsAFolder(t *testing.T) {
	t.Parallel()
	dir := rig.TempDir(t)
	for _, want := range []string{"1", "2"} {
		rig.MustEqual(t, "runs so far", rig.Exec(t, dir, rig.Binary(), "dev", "--engine", "none", "--dir", "mesh", "--workspace", "kept", "--", "sh", "-c", "echo >> n; wc -l < n").OK(), want)
	}
	rig.Exec(t, dir, rig.Binary(), "dev", "--dir", ".", "--", "true").Exits(125, "not empty")
	rig.Exec(t, dir, rig.Binary(), "dev", "--slots", "-1", "--", "true").Exits(125, "slots must be")
}
