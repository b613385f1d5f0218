package conformance

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/shim"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/netlab"
)

// withDoor returns a job whose script calls its door with `knock`. Its folder's path is too long for a socket's address.
func (b bed) withDoor(script string) drivers.Job {
	if _, err := exec.LookPath("busybox"); err != nil {
		need.Missing(b, "busybox")
	}
	job := drivers.Job{Dir: filepath.Join(b.TempDir(), strings.Repeat("long", 30)), Stdin: true}
	must(b, os.Mkdir(job.Dir, 0o700))
	job.Door = drivers.DoorFor(job.Dir, b.driver.Capabilities().Isolated)
	job.Argv = sh(fmt.Sprintf("knock() { busybox nc %s %d; }\n%s", job.Door.Address.Addr(), job.Door.Address.Port(), script))
	return job
}

// answerDoor plays the daemon. It echoes after the line "echo", counts to the end after "count", and else hangs up.
func (b bed) answerDoor(job drivers.Job) net.Listener {
	listener, err := drivers.ListenDoor(job.Dir)
	must(b, err)
	b.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				in := bufio.NewReader(conn)
				switch verb, _ := in.ReadString('\n'); verb {
				case "echo\n":
					_, _ = io.Copy(conn, in)
				case "count\n":
					n, _ := io.Copy(io.Discard, in)
					fmt.Fprintln(conn, n)
				default:
					fmt.Fprintln(conn, "bye")
				}
			}()
		}
	}()
	return listener
}

func TestDoor(t *testing.T) {
	eachDriver(t, func(b bed) {
		job := b.withDoor(`printf 'count\nabc' | knock
			seq 400000 >sent; for i in 1 2 3; do { echo echo; cat sent; } | knock | cmp - sent && echo same & done; wait
			mkfifo open; exec 3<>open; echo other >&3; knock <&3
			echo restart; read line; echo knocking; printf 'count\nabcd' | knock`)
		first := b.answerDoor(job)
		a := b.start(job)
		a.await("restart")
		first.Close()
		a.send("\n", false)
		a.await("knocking")
		b.answerDoor(job)
		if r := a.wait(); r.stdout != "3\nsame\nsame\nsame\nbye\nrestart\nknocking\n4\n" {
			b.Errorf("got %+v", r)
		}
	})
}

func TestDoorBesideANetwork(t *testing.T) {
	if os.Geteuid() != 0 {
		return
	}
	t.Parallel()
	node, _ := netlab.New(t).Gateway()
	var b bed
	must(t, node.Do(func() error { b = subjects()[0].bed(t); return nil }))
	job := b.withDoor(`grep -c : /proc/net/dev; printf 'count\nabc' | knock`)
	job.Egress, job.Log = &policy.Egress{Public: true}, filepath.Join(t.TempDir(), "log")
	b.answerDoor(job)
	t.Cleanup(func() { must(t, node.Do(func() error { return shim.Destroy(b.driver, job.Dir) })) })
	a := attempt{bed: b, job: job}
	must(t, node.Do(func() (err error) { a.Handle, err = shim.Start(b.context(), b.driver, job); return err }))
	if r := a.wait(); strings.HasPrefix(r.stdout, "1\n") || !strings.HasSuffix(r.stdout, "\n3\n") {
		t.Errorf("got %+v", r)
	}
}

func TestProcessDoorAdmitsOnlyTheWorkloadsUser(t *testing.T) {
	if os.Geteuid() != 0 {
		return
	}
	t.Parallel()
	b := processBed(t)
	job := b.withDoor(`echo ready; read line`)
	b.answerDoor(job)
	b.start(job).await("ready")
	for uid, want := range map[uint32]string{0: "bye\n", 4321: ""} {
		knock := exec.Command("busybox", "nc", job.Door.Address.Addr().String(), fmt.Sprint(job.Door.Address.Port()))
		knock.Stdin, knock.SysProcAttr = strings.NewReader("hello\n"), &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
		if got, _ := knock.Output(); string(got) != want {
			t.Errorf("uid %d was told %q", uid, got)
		}
	}
}
