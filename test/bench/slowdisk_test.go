//go:build linux

package bench

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/test/rig"
)

// slowSyncs holds every sync of the processes that this goroutine starts for as long as the result says.
// The filter stays with the goroutine's thread, which ends with it.
func slowSyncs(b *testing.B) *atomic.Int64 {
	runtime.LockOSThread()
	program := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for _, call := range []uint32{unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_SYNCFS} {
		program = append(program, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: call, Jf: 1}, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF})
	}
	program = append(program, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&filter)))
	if errno != 0 {
		b.Fatal("seccomp:", errno)
	}
	var delay atomic.Int64
	var held sync.WaitGroup
	var over atomic.Bool
	held.Go(func() {
		for !over.Load() {
			if n, err := unix.Poll([]unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}, 100); n <= 0 || errors.Is(err, unix.EINTR) {
				continue
			}
			var call [10]uint64 // struct seccomp_notif, which begins with its ID
			if _, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&call))); errno != 0 {
				continue // its caller was interrupted
			}
			held.Go(func() {
				time.Sleep(time.Duration(delay.Load()))
				answer := struct {
					id, value    uint64
					errno, flags uint32
				}{id: call[0], flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
				_, _, _ = unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&answer))) // as above
			})
		}
	})
	b.Cleanup(func() {
		over.Store(true)
		held.Wait()
		unix.Close(int(listener))
	})
	return &delay
}

// BenchmarkWideSlowDisk adds 10 ms to every sync of three voters and of the command line. What that adds to
// the quickest of several tries gives the number of syncs that a step waits for, one after another.
func BenchmarkWideSlowDisk(b *testing.B) {
	const slow = 10 * time.Millisecond
	delay := slowSyncs(b)
	m, repo := rig.Start(b, 3, 0), rig.TempDir(b)
	rig.Sh(b, repo, "git init -q; echo one >file; git add -A; git commit -qm first")
	for _, step := range []string{"ps", "ps -a", "audit ls", "run -d --workspace none -- true", "run --workspace none -- true", "run --workspace none -- echo one",
		"run -- true", "run --output copy -- cp -v file copy", "run -- cp -v file copy"} {
		best := map[time.Duration]float64{0: ms(time.Hour), slow: ms(time.Hour)}
		for i := range 22 {
			wait := time.Duration(i%2) * slow
			delay.Store(0)
			m.Nodes[0].CLI("run", "--", "true").OK()
			rig.Check(b, os.WriteFile(repo+"/file", fmt.Append(nil, step, i), 0o644))
			delay.Store(int64(wait))
			best[wait] = min(best[wait], ms(timed(func() { m.Nodes[0].CLI(strings.Fields(step)...).In(repo).OK() })))
		}
		b.Run(step, func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(best[0], "quick-ms")
			b.ReportMetric(best[slow], "slow-ms")
			b.ReportMetric((best[slow]-best[0])/ms(slow), "serial-syncs")
		})
	}
	for _, wait := range []time.Duration{0, slow} {
		delay.Store(int64(wait))
		b.Run(fmt.Sprint("throughput with ", wait), func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(throughput(b, cloopd{m}, 300), "runs/s")
		})
	}
}
