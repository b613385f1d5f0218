package container

import (
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/inner"
	"github.com/cloopd/cloopd/policy"
)

// Labels of every container.
const (
	labelPrefix = "cloopd."
	labelNode   = labelPrefix + "node"
	labelDir    = labelPrefix + "dir"
)

// container is all that an engine is told about a box. It has no place for a variable's value.
type container struct {
	Podman, Rootless bool
	Runtime          string
	// Extra is what allowedArgs made of the node's own arguments.
	Extra []string
	// Node is its state's id, and Init the host's copy of the binary.
	Node, Init string

	// Dir is the folder that the container belongs to, and is named after.
	Dir   string
	Image string
	// Baking makes the root writable, for the container's own root user. User is then not used.
	Baking bool
	User   drivers.User
	Groups []int
	Limits policy.Limits
	// Mounts and Devices are the host's. NVIDIA lists GPUs by ID.
	Mounts, Devices []policy.Mount
	NVIDIA          []string
}

func nameOf(dir string) string { return "cloopd-" + policy.DeriveID(20, dir) }

// argv returns the arguments with which the engine runs the container.
func (c container) argv() ([]string, error) {
	// The node's arguments come first, so that they could not win even if one were allowed by mistake.
	args := slices.Concat([]string{"run"}, c.Extra, []string{
		"--name=" + nameOf(c.Dir), "--label=" + labelNode + "=" + c.Node, "--label=" + labelDir + "=" + c.Dir, "--hostname=" + drivers.BoxHost,
		"--pull=never", "--network=none", "--ipc=private", "--cap-drop=ALL", "--security-opt=no-new-privileges",
		"--security-opt=label=disable", // else SELinux would need the workspace to be labelled anew
		"--interactive", "--sig-proxy=false", "--log-driver=none", "--no-healthcheck", "--init=false", "--workdir=/", "--entrypoint=" + inner.InitPath,
		// These are for init alone, in place of the image's.
		"--env=GOMAXPROCS=1", "--env=GODEBUG=", "--env=GOGC=", "--env=GOMEMLIMIT=",
	})
	if c.Podman {
		// A containers.conf can change these defaults. Its rm --force waits for the stop timeout, and has --time only from version 4.
		args = append(args, "--pid=private", "--uts=private", "--detach-keys=", "--http-proxy=false", "--env-host=false", "--image-volume=ignore", "--systemd=false", "--stop-timeout=0")
	} else {
		// Or Docker would add the proxies of its config.json, passwords and all, to the container and to a baked image.
		for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "ALL_PROXY"} {
			args = append(args, "--env="+name+"=", "--env="+strings.ToLower(name)+"=")
		}
	}
	if c.Runtime != "" {
		args = append(args, "--runtime="+c.Runtime)
	}
	who, err := c.userArgs()
	if err != nil {
		return nil, err
	}
	args = slices.Concat(args, who, c.limitArgs(), c.gpuArgs())
	for _, m := range append([]policy.Mount{{Source: c.Init, Target: inner.InitPath, ReadOnly: true}}, c.Mounts...) {
		fields := []string{"type=bind", "source=" + m.Source, "target=" + m.Target}
		if m.ReadOnly {
			fields = append(fields, "readonly")
		}
		args = append(args, "--mount="+csvLine(fields...))
	}
	for _, d := range c.Devices {
		if strings.Contains(d.Source+d.Target, ":") {
			return nil, fmt.Errorf("an engine cannot be given the device %s as %s, because of the colon", d.Source, d.Target)
		}
		access := "rw"
		if d.ReadOnly {
			access = "r"
		}
		args = append(args, "--device="+d.Source+":"+d.Target+":"+access)
	}
	return append(args, "--", c.Image, "box"), nil
}

func (c container) userArgs() ([]string, error) {
	if c.Baking {
		// What a package manager needs to own files and to change users, and init to end what it leaves.
		return []string{"--user=0:0", "--cap-add=CHOWN", "--cap-add=DAC_OVERRIDE", "--cap-add=FOWNER", "--cap-add=FSETID",
			"--cap-add=SETUID", "--cap-add=SETGID", "--cap-add=KILL"}, nil
	}
	if c.User.UID <= 0 || c.User.GID <= 0 || slices.Contains(c.Groups, 0) {
		return nil, errors.New("a container never runs as uid 0 or gid 0, so it cannot write a bind workspace as root; use --workspace checkout, or an ordinary user")
	}
	args := []string{"--read-only", fmt.Sprintf("--user=%d:%d", c.User.UID, c.User.GID)}
	if c.Podman && c.Rootless {
		args = append(args, "--userns=keep-id")
	}
	for _, gid := range append([]int{c.User.GID}, c.Groups...) { // engines differ on the first
		args = append(args, fmt.Sprint("--group-add=", gid))
	}
	return args, nil
}

// cpuPeriod is the time, in microseconds, over which a CPU limit is kept.
const cpuPeriod = 100_000

func cpuQuota(l policy.Limits) int64 { return int64(l.CPUs*cpuPeriod + 0.5) }

func (c container) limitArgs() (args []string) {
	if memory := int64(c.Limits.Memory); memory > 0 {
		args = append(args, fmt.Sprint("--memory=", memory), fmt.Sprint("--memory-swap=", memory))
	}
	if c.Limits.CPUs > 0 {
		args = append(args, fmt.Sprint("--cpu-period=", cpuPeriod), fmt.Sprint("--cpu-quota=", cpuQuota(c.Limits)))
	}
	if c.Limits.PIDs > 0 {
		const kernelMost = 1 << 22
		args = append(args, fmt.Sprint("--pids-limit=", min(c.Limits.PIDs+inner.Threads, kernelMost)))
	}
	return args
}

func (c container) gpuArgs() (args []string) {
	// NVIDIA's runtime obeys this variable, which CUDA's images set to all.
	const visible = "--env=NVIDIA_VISIBLE_DEVICES="
	ids := strings.Join(c.NVIDIA, ",")
	switch {
	case ids == "":
		return []string{visible + "void"}
	case !c.Podman:
		return []string{visible + ids, "--gpus=" + csvLine("device="+ids)}
	}
	for _, id := range c.NVIDIA {
		args = append(args, "--device=nvidia.com/gpu="+id)
	}
	return append(args, visible+"void")
}

// csvLine joins fields as the engines split them, so that no path can add one.
func csvLine(fields ...string) string {
	var line strings.Builder
	_ = csv.NewWriter(&line).WriteAll([][]string{fields}) // a Builder takes everything
	return strings.TrimSuffix(line.String(), "\n")
}
