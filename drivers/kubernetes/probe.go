package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/inner"
	"github.com/cloopd/cloopd/drivers/kube"
	"github.com/cloopd/cloopd/policy"
)

const (
	// A probe is made again once its findings are this old, well before they expire; or, if it found nothing, this.
	reprobeAfter, retryAfter = 7 * 24 * time.Hour, time.Hour
	// probePrefix begins the name of a folder that keeps a sweep from a probe's Pods.
	probePrefix = "probe-"
	probePort   = 8080
)

// findings is what one look at the cluster gave. It never changes.
type findings struct {
	unavailable string
	Network     policy.NetworkProbe
	Isolation   policy.Isolation
	// Tried is when a probe was last made, whatever came of it.
	Tried time.Time
	// Options is a digest of those that it was made with.
	Options string
}

// stateDir holds the findings of the node's executors, and the folders of their probes.
func (d *Driver) stateDir() string { return filepath.Join(d.config.Dir, "kubernetes") }

// forgetProbes removes the folders of probes whose daemon was killed.
func (d *Driver) forgetProbes() {
	entries, _ := os.ReadDir(d.stateDir()) // it is made when it is first needed
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasPrefix(entry.Name(), probePrefix) && time.Since(info.ModTime()) > 2*startPatience {
			os.Remove(filepath.Join(d.stateDir(), entry.Name()))
		}
	}
}

// Detect checks the account's rights, and probes the cluster unless that was done lately for the same options.
func (d *Driver) Detect(ctx context.Context) {
	found, err := d.look(ctx)
	if err != nil {
		found.unavailable = err.Error()
	}
	d.found.Store(&found)
}

func (d *Driver) look(ctx context.Context) (found findings, err error) {
	if runtime.GOOS != "linux" {
		return found, errors.New("a Pod runs its node's own binary, so the node must run Linux")
	}
	binary, err := inner.Open(d.config.Init)
	if err != nil {
		return found, err
	}
	binary.Close()
	s, err := d.site(ctx)
	if err != nil {
		return found, err
	}
	c, err := s.client()
	if err != nil {
		return found, err
	}
	defer c.Close()
	if err := c.Verify(ctx); err != nil {
		return found, err
	}
	// A verdict on the network stands until another replaces it, whatever else is changed.
	dir := d.stateDir()
	file := filepath.Join(dir, policy.DeriveID(20, d.config.Name, s.Access.Server, s.Namespace))
	data, _ := os.ReadFile(file)
	_ = json.Unmarshal(data, &found) // else there is none
	if options := policy.Digest([]any{s.Runtime, s.NodeSelector, s.Tolerations, s.PullSecret, d.config.Image, d.config.Probes}); options != found.Options {
		found = findings{Network: found.Network, Options: options}
	}
	lasts := reprobeAfter
	if !found.Tried.Equal(found.Network.At) {
		lasts = retryAfter
	}
	if age := time.Since(found.Tried); age >= 0 && age < lasts {
		return found, nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return found, err
	}
	found.Tried = time.Now()
	if enforced, isolation, err := d.probe(ctx, c, dir); err == nil {
		found.Network, found.Isolation = policy.NetworkProbe{At: found.Tried, Enforced: enforced}, isolation
	} else if found.Network.Trouble = err.Error(); found.Isolation.Verdict == "" && policy.ClaimsOf(s.Runtime).KernelIsolated {
		found.Isolation = policy.ClaimsOf(s.Runtime)
		found.Isolation.Evidence = err.Error()
	}
	if ctx.Err() == nil {
		data, _ = json.Marshal(found)
		_ = renameio.WriteFile(file, data, 0o600) // else the next start probes again
	}
	return found, nil
}

// probe has two Pods call a third. The control has no NetworkPolicy, and the subject has that of a run with no network.
// The subject's failure counts only if the control gets through before it and after it.
func (d *Driver) probe(ctx context.Context, c *kube.Client, parent string) (enforced bool, isolation policy.Isolation, err error) {
	if d.config.Image == "" {
		return false, isolation, errors.New("the probe needs the executor's --image")
	}
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	t := &trial{Driver: d, client: c}
	if t.dir, err = os.MkdirTemp(parent, probePrefix); err != nil {
		return false, isolation, err
	}
	defer t.end()
	var pods [3]*session
	var errs [3]error
	var starters sync.WaitGroup
	for i := range pods {
		starters.Go(func() { pods[i], errs[i] = t.start(ctx, i == 2, "") })
	}
	starters.Wait()
	if err := cmp.Or(errs[:]...); err != nil {
		return false, isolation, err
	}
	target, control, subject := pods[0], pods[1], pods[2]
	if policy.ClaimsOf(d.config.Runtime).KernelIsolated {
		host, err := t.start(ctx, true, subject.pod.Spec.NodeName)
		if err != nil {
			return false, isolation, err
		}
		isolation = policy.Classify(d.config.Runtime, host.hello.Kernel, subject.hello.Kernel)
	}
	ip, err := netip.ParseAddr(target.pod.Status.PodIP)
	if err != nil {
		return false, isolation, err
	}
	call := inner.Order{Dial: netip.AddrPortFrom(ip, probePort), More: true}
	listening, before := target.Ask(inner.Order{Listen: probePort, More: true}, io.Discard), control.Ask(call, io.Discard)
	policed, after := subject.Ask(call, io.Discard), control.Ask(call, io.Discard)
	if bad := cmp.Or(listening, before, after); bad.Code != 0 {
		return false, isolation, fmt.Errorf("a Pod without a policy cannot reach another either: %s", cmp.Or(bad.Failure, "its init fell silent"))
	} else if policed.Signal != 0 {
		return false, isolation, errors.New("a probe's init fell silent")
	}
	return policed.Code != 0, isolation, nil
}

// trial is the Pods of one probe.
type trial struct {
	*Driver
	client *kube.Client
	dir    string

	mu    sync.Mutex
	names []string
	open  []*session
}

// start makes a Pod as a run would. Given a node, it makes one there without the runtime, which shows the node's own kernel.
func (t *trial) start(ctx context.Context, policed bool, node string) (*session, error) {
	job := drivers.Job{Dir: t.dir, Image: t.config.Image, Limits: policy.Limits{Timeout: policy.Duration(time.Minute)}}
	if t.config.Images != nil {
		job.Images = t.config.Images()
	}
	p, err := t.plan(ctx, job)
	if err != nil {
		return nil, err
	}
	if node != "" {
		p.Site.Runtime = ""
	}
	image, err := p.image(ctx, func(string) {})
	if err != nil {
		return nil, err
	}
	manifest := p.pod(image.String(), node)
	s, err := p.open(ctx, t.client, manifest, policed, func(string) {})
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.names = append(t.names, p.Name); err == nil {
		t.open = append(t.open, s)
	}
	return s, err
}

// end leaves what it cannot remove to a sweep.
func (t *trial) end() {
	for _, s := range t.open {
		s.close()
	}
	for _, name := range t.names { // nothing untrusted has run in them
		_, _ = t.client.Delete(context.Background(), kube.Pods, name), t.client.Delete(context.Background(), kube.NetworkPolicies, name)
	}
	os.RemoveAll(t.dir)
}
