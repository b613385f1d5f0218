//go:build linux

package bench

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/test/rig"
)

var onlySteps = flag.String("steps", "", "measure only the repeatable steps of the Wide benchmarks that contain this text")

// user takes steps on a mesh of a voter, a, which it asks, and a worker, b. A step is one of
//
//	ps -a                      a command line, where all after " -c " is one argument
//	GET /v1/runs               a request on the socket, with a body after the path
//	ui GET /v1/runs            the same through cloopd ui
//	mcp list {"all": true}     a call of a tool
//
// What follows " # " only tells a step from its like.
type user struct {
	*rig.Mesh
	b *testing.B
	// dir is where commands run. It is a checkout if the benchmark makes it one.
	dir string
	// vars replace $NAME in a step. $TMP is a folder outside dir.
	vars map[string]string
	// smaller has each step's CPU time at the size before.
	smaller map[string]float64

	socket        http.Client
	site, session string
	tools         *mcp.ClientSession
}

// atSizes runs a benchmark on a fresh mesh at each size.
func atSizes(b *testing.B, sizes []int, bench func(u *user, size int)) {
	smaller := map[string]float64{}
	for _, size := range sizes {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			u := &user{Mesh: rig.Start(b, 1, 1), b: b, dir: rig.TempDir(b), vars: map[string]string{"TMP": rig.TempDir(b)}, smaller: smaller}
			u.socket.Transport = &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return datadir.Dial(ctx, u.Nodes[0].Dir) }}
			bench(u, size)
		})
	}
}

// command returns a command line that may take any time.
func (u *user) command(line string) *rig.Command {
	line, script, found := strings.Cut(u.expand(line), " -c ")
	args := strings.Fields(line)
	if found {
		args = append(args, "-c", script)
	}
	c := u.Nodes[0].CLI(args...).In(u.dir)
	c.Cancel, c.WaitDelay = nil, 0
	return c
}

func (u *user) expand(step string) string {
	for name, value := range u.vars {
		step = strings.ReplaceAll(step, "$"+name, value)
	}
	return step
}

// sh runs a script that may take any time, and is not measured.
func (u *user) sh(script string, args ...any) {
	c := rig.Exec(u.b, u.dir, "sh", "-ec", u.expand(fmt.Sprintf(script, args...)))
	c.Cancel, c.WaitDelay = nil, 0
	c.OK()
}

// remember sets $RUN to the latest run or group.
func (u *user) remember() { u.vars["RUN"] = u.Nodes[0].Show("last").ID }

// request returns the first 4 KiB of a reply that must be a success.
func (u *user) request(client *http.Client, base, session, step string) []byte {
	words := append(strings.SplitN(u.expand(step), " ", 3), "")
	req, err := http.NewRequestWithContext(u.b.Context(), words[0], base+words[1], strings.NewReader(words[2]))
	rig.Check(u.b, err)
	if session != "" {
		req.Header.Set("Authorization", "Bearer "+session)
	}
	reply, err := client.Do(req)
	rig.Check(u.b, err)
	defer reply.Body.Close()
	head, _ := io.ReadAll(io.LimitReader(reply.Body, 4<<10))
	if _, err = io.Copy(io.Discard, reply.Body); err != nil || reply.StatusCode/100 != 2 {
		u.b.Fatalf("%s: %s %v: %s", step, reply.Status, err, head)
	}
	return head
}

// prepare starts what a step needs, and returns the step as a function.
func (u *user) prepare(step string) func() {
	step, _, _ = strings.Cut(step, " # ")
	switch kind, rest, _ := strings.Cut(step, " "); kind {
	case "GET", "POST", "PUT", "DELETE":
		return func() { u.request(&u.socket, "http://cloopd", "", step) }
	case "ui":
		if u.site == "" {
			ui := u.command("ui --no-open").Go()
			u.b.Cleanup(func() { _ = ui.Process.Kill() }) // it may have ended
			site, code, _ := strings.Cut(strings.TrimSpace(ui.Await("#login=").Out()), "/#login=")
			var login struct{ Session string }
			rig.Check(u.b, json.Unmarshal(u.request(http.DefaultClient, site, "", fmt.Sprintf(`POST /auth/session {"code": %q}`, code)), &login))
			u.site, u.session = site, login.Session
		}
		return func() { u.request(http.DefaultClient, u.site, u.session, rest) }
	case "mcp":
		if u.tools == nil {
			server := u.command("mcp")
			server.Stdout = nil
			tools, err := mcp.NewClient(&mcp.Implementation{Name: "bench"}, nil).Connect(u.b.Context(), &mcp.CommandTransport{Command: server.Cmd}, nil)
			rig.Check(u.b, err)
			u.tools = tools
			u.b.Cleanup(func() { tools.Close() })
		}
		tool, args, _ := strings.Cut(u.expand(rest), " ")
		return func() {
			result, err := u.tools.CallTool(u.b.Context(), &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(args)})
			if rig.Check(u.b, err); result.IsError {
				u.b.Fatalf("%s: %s", step, result.Content[0].(*mcp.TextContent).Text)
			}
		}
	}
	return func() {
		c := u.command(step)
		c.Stdout = nil
		c.OK()
	}
}

// once measures steps that change something.
func (u *user) once(steps ...string) {
	for _, step := range steps {
		u.measure(step, 0, u.prepare(step))
	}
}

// often measures steps that can be repeated.
func (u *user) often(steps ...string) {
	for _, step := range steps {
		if strings.Contains(step, *onlySteps) {
			u.measure(step, 200*time.Millisecond, u.prepare(step))
		}
	}
}

// measure repeats work for at least a time. It reports the means of the time taken and of the CPU time of
// all other processes, the most private memory that any one of them had, and the CPU time over that at the size before.
func (u *user) measure(name string, least time.Duration, work func()) {
	before, peak := usage()
	ctx, stop := context.WithCancel(u.b.Context())
	defer stop()
	sampled := make(chan struct{})
	go func() {
		for tick := time.Tick(50 * time.Millisecond); ; {
			select {
			case <-tick:
				_, now := usage()
				peak = max(peak, now)
			case <-ctx.Done():
				close(sampled)
				return
			}
		}
	}()
	began, n := time.Now(), 0.0
	for ; n == 0 || time.Since(began) < least; n++ {
		work()
	}
	took := time.Since(began)
	stop()
	<-sampled
	after, last := usage()
	cpu := ms(after-before) / n
	u.b.Run(strings.NewReplacer("/", "∕", `"`, "").Replace(name), func(b *testing.B) {
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(ms(took)/n, "ms")
		b.ReportMetric(cpu, "cpu-ms")
		b.ReportMetric(max(peak, last), "peak-MB")
		if u.smaller[name] > 0 {
			b.ReportMetric(cpu/u.smaller[name], "growth")
		}
	})
	u.smaller[name] = cpu
}

// usage returns the CPU time so far of the other processes of this PID namespace, those that have ended
// too, and the private memory in MB of the largest.
func usage() (cpu time.Duration, largest float64) {
	const tick, utime, cutime = 10 * time.Millisecond, 11, 13 // each is followed by its system time
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		stat, _ := os.ReadFile(dir + "/stat") // it may have just ended
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		if len(fields) < cutime+2 {
			continue
		}
		own := dir == fmt.Sprint("/proc/", os.Getpid())
		for _, field := range fields[map[bool]int{false: utime, true: cutime}[own] : cutime+2] {
			ticks, _ := strconv.Atoi(field)
			cpu += time.Duration(ticks) * tick
		}
		var size, resident, shared int
		statm, _ := os.ReadFile(dir + "/statm")
		if _, err := fmt.Sscan(string(statm), &size, &resident, &shared); err == nil && !own {
			largest = max(largest, float64((resident-shared)*os.Getpagesize())/1e6)
		}
	}
	return cpu, largest
}
