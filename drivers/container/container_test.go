package container

import (
	"encoding/csv"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/policy"
)

func someContainer() container {
	return container{Node: "n", Init: "/init", Dir: "/dir", Image: "sha256:1", User: drivers.User{UID: 7, GID: 8}}
}

func TestArgv(t *testing.T) {
	const forced = "--pull=never --network=none --cap-drop=ALL --security-opt=no-new-privileges --log-driver=none "
	for _, c := range []struct {
		change       func(*container)
		want, absent string
	}{
		{func(*container) {}, "--read-only --user=7:8 --env=NVIDIA_VISIBLE_DEVICES=void", "--runtime --memory --pids-limit --cpu --cap-add --gpus --userns"},
		{func(c *container) { c.Limits = policy.Limits{Memory: policy.GiB, CPUs: 0.29, PIDs: 4} },
			"--memory=1073741824 --memory-swap=1073741824 --cpu-quota=29000 --pids-limit=20", ""},
		{func(c *container) { c.Podman, c.Rootless, c.Runtime = true, true, "crun" }, "--userns=keep-id --runtime=crun --pid=private --env-host=false --stop-timeout=0", ""},
		{func(c *container) { c.NVIDIA = []string{"GPU-a", "GPU-b"} }, `--gpus="device=GPU-a,GPU-b" --env=NVIDIA_VISIBLE_DEVICES=GPU-a,GPU-b`, ""},
		{func(c *container) { c.NVIDIA, c.Podman = []string{"GPU-a"}, true }, "--device=nvidia.com/gpu=GPU-a", "--gpus"},
		{func(c *container) { c.Devices = []policy.Mount{{Source: "/dev/a", Target: "/dev/b", ReadOnly: true}} }, "--device=/dev/a:/dev/b:r", ""},
		{func(c *container) { c.Baking = true }, "--user=0:0 --cap-add=CHOWN", "--read-only --cap-add=SYS --cap-add=NET --cap-add=MKNOD"},
	} {
		box := someContainer()
		c.change(&box)
		args, err := box.argv()
		for _, want := range strings.Fields(forced + c.want) {
			if !slices.Contains(args, want) {
				t.Errorf("%s is not in %q, %v", want, args, err)
			}
		}
		for _, absent := range strings.Fields(c.absent) {
			if strings.Contains(strings.Join(args, " "), absent) {
				t.Errorf("%s is in %q", absent, args)
			}
		}
	}
	for _, change := range []func(*container){
		func(c *container) { c.User.UID = 0 },
		func(c *container) { c.User.GID = 0 },
		func(c *container) { c.Groups = []int{0} },
		func(c *container) { c.Devices = []policy.Mount{{Source: "/dev/a", Target: "/dev/b:rwm"}} },
	} {
		box := someContainer()
		change(&box)
		if args, err := box.argv(); err == nil {
			t.Errorf("got %q", args)
		}
	}
}

func FuzzMountArgument(f *testing.F) {
	f.Add(`/a,source=/`, "/b\n\"c")
	f.Fuzz(func(t *testing.T, source, target string) {
		want := []string{"source=" + source, "target=" + strings.ReplaceAll(target, "\r", "")}
		if got, err := csv.NewReader(strings.NewReader(csvLine(want...))).Read(); !strings.Contains(source, "\r") && !slices.Equal(got, want) {
			t.Errorf("an engine reads %q, %v", got, err)
		}
	})
}

func TestAllowedArgs(t *testing.T) {
	got, err := allowedArgs(strings.Fields("--shm-size 1g --ulimit=nofile=9 -c512 -c=2 -l a=b --oom-score-adj -5 -l -v"))
	if want := "--shm-size=1g --ulimit=nofile=9 --cpu-shares=512 --cpu-shares=2 --label=a=b --oom-score-adj=-5 --label=-v"; strings.Join(got, " ") != want {
		t.Errorf("got %q, %v", got, err)
	}
	for args := range strings.SplitSeq("--privileged|--privileged=true|-v /:/h|-v/:/h|-itv /:/h|--volume=/:/h|--mount type=bind|--net=host|--network host|-u0|--user=0|"+
		"--cap-add ALL|--security-opt seccomp=unconfined|--pid=host|--read-only=false|--runtime=runc|-eKEY=hunter2|--env=KEY=hunter2|-m1t|--rootfs|--|image|"+
		"--shm-size|--shm-size --privileged|--shm-size=1g --privileged|--shm|-lcloopd.node=x|--label cloopd.dir=/", "|") {
		if got, err := allowedArgs(strings.Fields(args)); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gave %q, %v", args, got, err)
		}
	}
}

func FuzzAllowedArgs(f *testing.F) {
	f.Add("-l\x00--privileged\x00--ulimit=a")
	f.Fuzz(func(t *testing.T, joined string) {
		allowed, _ := allowedArgs(strings.Split(joined, "\x00"))
		for _, arg := range allowed {
			if flag, value, _ := strings.Cut(arg, "="); value == "" || !slices.Contains(strings.Fields(allowedFlags), flag) {
				t.Errorf("%q is allowed", arg)
			}
		}
	})
}

func FuzzLines(f *testing.F) {
	f.Add("1%\r2%\r\n\n\x1b[2Jlast", 4)
	f.Fuzz(func(t *testing.T, text string, cut int) {
		collect := func(pieces ...string) (all []string) {
			l := lines{each: func(line string) { all = append(all, line) }}
			for _, piece := range pieces {
				_, _ = l.Write([]byte(piece))
			}
			l.flush()
			return all
		}
		cut = min(max(cut, 0), len(text))
		if whole, split := collect(text), collect(text[:cut], text[cut:]); !slices.Equal(whole, split) || strings.ContainsAny(strings.Join(whole, ""), "\x1b\r\n") {
			t.Errorf("got %q, and in two writes %q", whole, split)
		}
	})
}

func TestSetupKey(t *testing.T) {
	key := func(node, image string, egress *policy.Egress, setup ...string) string {
		return setupKey(node, "docker", image, setup, egress)
	}
	granted := &policy.Egress{Ranges: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}
	keys := []string{key("n", "i", nil, "a", "b"), key("m", "i", nil, "a", "b"), key("n", "j", nil, "a", "b"), key("n", "i", nil, "a b"), key("n", "i", granted, "a", "b")}
	if len(slices.Compact(slices.Sorted(slices.Values(keys)))) != len(keys) || key("n", "i", &policy.Egress{Public: true}, "a", "b") == keys[0] {
		t.Errorf("got %q", keys)
	}
}

func TestPrune(t *testing.T) {
	s := state(t.TempDir())
	dir, _ := s.folder(setupsDir)
	ages := map[string]time.Duration{"a-new": 0, "a-used": time.Hour, "a-surplus": 2 * time.Hour, "a-locked": 2 * keepSetups, "a-held": 2 * keepSetups, "b": 2 * keepSetups}
	for name, age := range ages {
		lock, err := lockFile(filepath.Join(dir, name), os.O_CREATE, shared)
		if err != nil || os.Chtimes(lock.Name(), time.Time{}, time.Now().Add(-age)) != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { lock.Close() })
		if name != "a-locked" {
			lock.Close()
		}
	}
	err := s.prune(setupsDir, "a", 2, keepSetups, func(name string) bool { return name != "a-held" })
	_, gone := os.Stat(filepath.Join(dir, "a-surplus"))
	if left, _ := os.ReadDir(dir); err != nil || gone == nil || len(left) != len(ages)-1 {
		t.Errorf("%v is left, %v", left, err)
	}
}

// A node without a running engine, or one that never had a container, starts no program to learn it.
func TestIdleDriverRunsNothing(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/docker", []byte("#!/bin/sh\n: >"+dir+"/ran\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	d := New(Config{Dir: dir + "/state", Runtime: "runsc", Env: []string{"PATH=" + dir, "DOCKER_HOST=unix://" + dir + "/none.sock"}})
	if c := d.Capabilities(); !c.Pending || !c.Isolation.KernelIsolated {
		t.Errorf("at first: %+v", c)
	}
	d.Detect(t.Context())
	if c := d.Capabilities(); c.Pending || c.Unavailable == "" || c.Isolation.Verdict != policy.Unverified {
		t.Errorf("then: %+v", c)
	}
	err := errors.Join(d.Sweep(t.Context()), d.Destroy(dir))
	if made, _ := os.ReadDir(dir); err != nil || len(made) != 1 {
		t.Errorf("the folder holds %v, %v", made, err)
	}
}

func TestTwoDevicesCannotShareATarget(t *testing.T) {
	c, null := someContainer(), policy.Mount{Source: "/dev/null", Target: "/dev/probe"}
	if err := errors.Join(c.addDevice(null), c.addDevice(null)); err != nil || len(c.Devices) != 1 {
		t.Fatalf("one device twice gave %v, %v", c.Devices, err)
	}
	if err := c.addDevice(policy.Mount{Source: "/dev/zero", Target: null.Target}); err == nil || !strings.Contains(err.Error(), "both granted as /dev/probe") {
		t.Fatalf("got %v", err)
	}
}
