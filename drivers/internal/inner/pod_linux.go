package inner

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/drivers/internal/rawfd"
	"github.com/cloopd/cloopd/drivers/internal/resume"
	"github.com/cloopd/cloopd/drivers/internal/secretdir"
	"github.com/cloopd/cloopd/drivers/internal/tree"
)

// linkSocket is abstract, so it is the Pod's own and no workload can remove it.
const linkSocket = "@cloopd-link"

// gitConfig makes up for a workspace that the kubelet owns, and for a user whom the image does not know.
const gitConfig = "[safe]\n\tdirectory = " + drivers.BoxWorkspace + "\n[user]\n\tname = " + drivers.BoxUser + "\n\temail = " + drivers.BoxUser + "@" + drivers.BoxHost + "\n"

// pod is what an init keeps where the shim shares neither files nor a clock with it. Nil is that of any other.
type pod struct {
	// laidOut is the workspace as it arrived.
	laidOut tree.Index
	// fenceAt is a reading of host.Uptime, or zero.
	fenceAt atomic.Int64
	// relay is the process that carries the link.
	relay atomic.Int32
}

func servePod() {
	listener, err := net.Listen("unix", linkSocket)
	if err = cmp.Or(err, os.Mkdir(drivers.BoxHome, 0o755), os.Mkdir(drivers.BoxCache, 0o755), os.WriteFile(drivers.BoxHome+"/.gitconfig", []byte(gitConfig), 0o644)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	p, link := &pod{}, resume.New()
	go func() {
		for {
			if conn, err := listener.Accept(); err == nil {
				p.relay.Store(peerOf(conn.(*net.UnixConn)))
				go link.Carry(conn)
			} else {
				time.Sleep(100 * time.Millisecond) // out of descriptors or memory, which passes
			}
		}
	}()
	serve(link, link, p)
}

func peerOf(conn *net.UnixConn) (pid int32) {
	rawfd.With(conn, func(fd int) {
		if peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			pid = peer.Pid
		}
	})
	return pid
}

// killAll kills all but the relay. All are stopped first, so that none forks while they are listed. Any may have just ended.
func (p *pod) killAll() {
	_ = unix.Kill(-1, unix.SIGSTOP)
	entries, err := os.ReadDir("/proc")
	if err != nil {
		_ = unix.Kill(-1, unix.SIGKILL)
	}
	for _, entry := range entries {
		if pid, _ := strconv.Atoi(entry.Name()); pid > 1 && pid != int(p.relay.Load()) {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
	_ = unix.Kill(-1, unix.SIGCONT)
}

// relay waits for the Pod's init, which starts at about the same time, and carries its link.
func relay() {
	conn, err := net.Dial("unix", linkSocket)
	for began := time.Now(); err != nil && time.Since(began) < time.Minute; conn, err = net.Dial("unix", linkSocket) {
		time.Sleep(2*time.Millisecond + time.Since(began)/10)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "the Pod's init does not answer:", err)
		os.Exit(1)
	}
	go func() {
		_, _ = io.Copy(conn, os.Stdin)
		conn.Close()
	}()
	_, _ = io.Copy(os.Stdout, io.MultiReader(strings.NewReader("\n"), conn))
}

// env returns the image's variables, without those that the kubelet and the waiting shell add.
func (p *pod) env() []string {
	if p == nil {
		return nil
	}
	return slices.DeleteFunc(os.Environ(), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return strings.HasPrefix(name, "KUBERNETES_") || slices.Contains([]string{"PWD", "OLDPWD", "SHLVL", "_"}, name)
	})
}

func (p *pod) handle(k kind, payload []byte, in io.Reader, out *replies) {
	var files []drivers.SecretFile
	var at time.Duration
	switch {
	case k == kindFill:
		out.end(outcome(p.fill(string(payload), &treeReader{frames: in})))
	case k == kindCollect:
		send := func(frame []byte) bool { out.send(frame); return true }
		go func() { // the line is still read, so that its end ends this too
			out.end(outcome(sendTree(send, func(w io.Writer) error { return tree.PackChanges(w, drivers.BoxWorkspace, p.laidOut) })))
		}()
	case k == kindSecrets && json.Unmarshal(payload, &files) == nil:
		if err := cmp.Or(os.MkdirAll(drivers.BoxSecrets, 0o755), secretdir.Dir{Path: drivers.BoxSecrets, UID: -1}.Set(files)); err != nil {
			out.end(drivers.Failed(fmt.Errorf("write the secret files: %w", err))) // the shim then ends the Pod
		}
	case k == kindFence && json.Unmarshal(payload, &at) == nil:
		if p.fenceAt.Swap(int64(at)) == 0 {
			go p.enforceFence()
		}
	}
}

func (p *pod) fill(dir string, r io.Reader) (err error) {
	if err = tree.Unpack(r, dir, tree.Terms{}); err == nil && dir == drivers.BoxWorkspace {
		p.laidOut, err = tree.Scan(dir)
	}
	_, cut := io.Copy(io.Discard, r)
	return errors.Join(err, cut)
}

func (p *pod) fenced() bool {
	return p != nil && p.fenceAt.Load() != 0 && host.Uptime() >= time.Duration(p.fenceAt.Load())
}

func (p *pod) enforceFence() {
	for !p.fenced() {
		time.Sleep(time.Duration(p.fenceAt.Load()) - host.Uptime())
	}
	p.killAll()
}
