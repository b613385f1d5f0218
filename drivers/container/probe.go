package container

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/inner"
	"github.com/cloopd/cloopd/policy"
)

const (
	// probeImage is empty. The node makes it, so a probe needs no registry.
	probeImage = policy.OwnImages + "probe:1"
)

// evidence is what a probe saw.
type evidence struct {
	inner.Hello
	// ignored lists the limits that were asked for and not applied.
	ignored []string
	// reachable says that the box's network namespace can be had by the PID that the engine names.
	reachable bool
}

// probe makes a box as a job would, with every limit, and looks at it from within and without.
func probe(ctx context.Context, e engine, c container, s state) (seen evidence, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*enginePatience)
	defer cancel()
	parent, err := s.folder(probesDir)
	if err != nil {
		return seen, err
	}
	if c.Image, err = e.emptyImage(ctx); err != nil {
		return seen, err
	}
	limits := policy.Limits{Memory: 768 * policy.MiB, CPUs: 1.5, PIDs: 1000}
	// Some engines refuse a limit that they lack, and others only warn.
	for _, c.Limits = range []policy.Limits{limits, {Memory: limits.Memory, PIDs: limits.PIDs}, {}} {
		if seen, err = probeOnce(ctx, e, c, parent); err == nil {
			break
		}
	}
	wanted := map[string]int64{policy.LimitMemory: int64(limits.Memory), policy.LimitCPUs: cpuQuota(limits), policy.LimitPIDs: int64(limits.PIDs + inner.Threads)}
	for limit, want := range wanted {
		if seen.Limits[limit] != strconv.FormatInt(want, 10) {
			seen.ignored = append(seen.ignored, limit)
		}
	}
	return seen, err
}

func probeOnce(ctx context.Context, e engine, c container, parent string) (seen evidence, err error) {
	if c.Dir, err = os.MkdirTemp(parent, ""); err != nil {
		return seen, err
	}
	defer os.RemoveAll(c.Dir)
	workspace := ownFile(c.Dir, drivers.BoxWorkspace)
	if err := c.addScratch(workspace, drivers.BoxWorkspace); err != nil {
		return seen, err
	}
	defer func() { _ = e.remove(context.WithoutCancel(ctx), nameOf(c.Dir)) }() // or a sweep does
	s, h, err := e.start(ctx, c, nil)
	if err != nil {
		return seen, err
	}
	defer s.close()
	seen.Hello = h
	if found, err := e.inspect(ctx, "container", s.container); err == nil {
		seen.reachable = isOfProcess(h, found.State.PID)
		// The host bounds a runtime that has a kernel of its own from outside.
		if h.Kernel.BootID != inner.ReadKernel().BootID {
			seen.Limits = inner.LimitsOf(strconv.Itoa(found.State.PID))
		}
	}
	exit := s.Ask(inner.Order{Command: drivers.Command{Dir: drivers.BoxWorkspace}}, io.Discard)
	if info, err := os.Lstat(filepath.Join(workspace, inner.ProbeFile)); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != c.User.UID {
		return seen, fmt.Errorf("a container of %s cannot write this machine's files as uid %d (%s); use an engine on this machine that does not remap users, or rootless Podman",
			e.name(), c.User.UID, cmp.Or(exit.Failure, "its file is missing or another's"))
	}
	return seen, nil
}

// emptyImage returns the ID of probeImage, which it makes if need be.
func (e engine) emptyImage(ctx context.Context) (string, error) {
	found, err := e.inspect(ctx, "image", probeImage)
	if isMissing(err) {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		_ = cmp.Or(w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "etc/", Mode: 0o755}), w.Close()) // a Buffer takes everything
		cmd := e.command(ctx, "import", "-", probeImage)
		cmd.Stdin = &archive
		if _, err = e.output(cmd); err == nil {
			found, err = e.inspect(ctx, "image", probeImage)
		}
	}
	return found.ID, err
}
