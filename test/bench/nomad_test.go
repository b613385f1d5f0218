//go:build linux

package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

// nomad is three agents, each server and client, with durable folders, raw_exec and no TLS.
type nomad struct {
	b      *testing.B
	dir    string
	agents []*exec.Cmd
	ids    [3]string
	jobs   atomic.Int64
	http   http.Client
	// started is the allocation that awaitStart saw last.
	started string
}

const agentConfig = `
name = "n%[1]d"
data_dir = "%[2]s/n%[1]d"
bind_addr = "127.0.0.1"
disable_update_check = true
ports { http = 464%[1]d, rpc = 465%[1]d, serf = 466%[1]d }
advertise { http = "127.0.0.1", rpc = "127.0.0.1", serf = "127.0.0.1" }
consul { auto_advertise = false, server_auto_join = false, client_auto_join = false }
server {
  enabled = true
  bootstrap_expect = 3
  server_join { retry_join = ["127.0.0.1:4660"], retry_interval = "100ms" }
}
client {
  enabled = true
  network_interface = "lo"
  servers = ["127.0.0.1:4650", "127.0.0.1:4651", "127.0.0.1:4652"]
  options { "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault" }
}
plugin "raw_exec" { config { enabled = true } }
`

// spawnNomad starts the agents, and returns when they have a leader.
func spawnNomad(b *testing.B) *nomad {
	if _, err := exec.LookPath("nomad"); err != nil {
		need.Missing(b, "nomad")
	}
	n := &nomad{b: b, dir: rig.TempDir(b), http: http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}}}
	b.Cleanup(n.close)
	for i := range n.ids {
		config := filepath.Join(n.dir, fmt.Sprint(i, ".hcl"))
		rig.Check(b, os.WriteFile(config, fmt.Appendf(nil, agentConfig, i, n.dir), 0o600))
		agent := exec.Command("nomad", "agent", "-config", config)
		rig.Check(b, agent.Start())
		n.agents = append(n.agents, agent)
	}
	rig.Eventually(b, "Nomad has a leader", func() bool { return n.leader() >= 0 })
	return n
}

func startNomad(b *testing.B) system {
	n := spawnNomad(b)
	rig.Eventually(b, "Nomad's clients are ready", func() bool {
		var nodes []struct{ ID, Name, Status string }
		_, _ = n.call(0, "/v1/nodes", nil, &nodes)
		for _, node := range nodes {
			if node.Status == "ready" {
				n.ids[node.Name[1]-'0'] = node.ID
			}
		}
		return !slices.Contains(n.ids[:], "")
	})
	return n
}

func address(via int) string { return fmt.Sprintf("http://127.0.0.1:464%d", via) }

// call posts in or, if that is nil, gets. It returns the index for a blocking query.
func (n *nomad) call(via int, path string, in, out any) (index string, err error) {
	var resp *http.Response
	if in == nil {
		resp, err = n.http.Get(address(via) + path)
	} else {
		body, _ := json.Marshal(in)
		resp, err = n.http.Post(address(via)+path, "application/json", bytes.NewReader(body))
	}
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s %s", path, resp.Status, text)
	}
	return resp.Header.Get("X-Nomad-Index"), json.Unmarshal(text, out)
}

type object = map[string]any

func (n *nomad) job(argv ...string) (id string, job object) {
	id = fmt.Sprint("job", n.jobs.Add(1))
	task := object{"Name": "t", "Driver": "raw_exec", "Config": object{"command": argv[0], "args": argv[1:]}, "Resources": object{"CPU": 10, "MemoryMB": 64}}
	return id, object{"Job": object{"ID": id, "Type": "batch", "TaskGroups": []object{{"Name": "g", "Tasks": []object{task}}}}}
}

func (n *nomad) submit(via int, argv ...string) (string, error) {
	id, job := n.job(argv...)
	_, err := n.call(via, "/v1/jobs", job, new(object))
	return id, err
}

type allocation struct{ ID, ClientStatus string }

// await returns the job's first allocation that matches, as soon as there is one.
func (n *nomad) await(via int, id string, match func(allocation) bool) (allocation, error) {
	for index, began := "0", time.Now(); time.Since(began) < 10*time.Minute; {
		var all []allocation
		next, err := n.call(via, "/v1/job/"+id+"/allocations?wait=10s&index="+index, nil, &all)
		if i := slices.IndexFunc(all, match); i >= 0 {
			return all[i], nil
		}
		if err != nil {
			time.Sleep(50 * time.Millisecond)
		} else {
			index = next
		}
	}
	return allocation{}, fmt.Errorf("gave up on %s", id)
}

func (n *nomad) wait(via int, id string) error {
	a, err := n.await(via, id, func(a allocation) bool { return a.ClientStatus == "complete" || a.ClientStatus == "failed" })
	if a.ClientStatus == "failed" {
		err = fmt.Errorf("%s failed", id)
	}
	return err
}

func (n *nomad) runCLI() {
	id, job := n.job("/bin/true")
	text, _ := json.Marshal(job)
	rig.Exec(n.b, n.dir, "nomad", "job", "run", "-address", address(0), "-json", "-").Input(string(text)).OK()
	rig.Check(n.b, n.wait(0, id))
}

// follow ends once the log has been silent for a second.
func (n *nomad) follow(via int, id string, to io.Writer) {
	a, err := n.await(via, id, func(a allocation) bool { return a.ClientStatus != "pending" })
	rig.Check(n.b, err)
	ctx, cancel := context.WithCancel(n.b.Context())
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address(via)+"/v1/client/fs/logs/"+a.ID+"?task=t&type=stdout&follow=true&plain=true", nil)
	rig.Check(n.b, err)
	resp, err := n.http.Do(req)
	rig.Check(n.b, err)
	defer resp.Body.Close()
	silence := time.AfterFunc(10*time.Second, cancel)
	for buffer := make([]byte, 1<<20); err == nil; silence.Reset(time.Second) {
		var got int
		if got, err = resp.Body.Read(buffer); got > 0 {
			_, _ = to.Write(buffer[:got])
		}
	}
}

func (n *nomad) awaitStart(via int, id string, _ int) {
	a, err := n.await(via, id, func(a allocation) bool { return a.ClientStatus == "running" && a.ID != n.started })
	rig.Check(n.b, err)
	n.started = a.ID
}

func (n *nomad) allow(node int, allowed bool) {
	_, err := n.call(0, "/v1/node/"+n.ids[node]+"/eligibility", object{"Eligibility": map[bool]string{true: "eligible", false: "ineligible"}[allowed]}, new(object))
	rig.Check(n.b, err)
}

func (n *nomad) leader() int {
	var at string
	if _, err := n.call(0, "/v1/status/leader?stale", nil, &at); err != nil || at == "" {
		return -1
	}
	return int(at[len(at)-1] - '0')
}

func (n *nomad) pid(node int) int { return n.agents[node].Process.Pid }

func (n *nomad) kill(node int) {
	_ = n.agents[node].Process.Kill() // it may be dead already
	_ = n.agents[node].Wait()
}

// close ends the agents with what they started, and frees their folders.
func (n *nomad) close() {
	for i := range n.agents {
		n.kill(i)
	}
	links, _ := filepath.Glob("/proc/[0-9]*/exe")
	for _, link := range links {
		var pid int
		target, _ := os.Readlink(link)
		if _, err := fmt.Sscanf(link, "/proc/%d/", &pid); err == nil && strings.HasSuffix(target, "/nomad") {
			_ = syscall.Kill(pid, syscall.SIGKILL) // all in this PID namespace are the benchmark's own
		}
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(n.dir))
	rig.Check(n.b, err)
	for _, mount := range slices.Backward(mounts) {
		rig.Check(n.b, syscall.Unmount(mount.Mountpoint, syscall.MNT_DETACH))
	}
}
