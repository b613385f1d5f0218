package cgroup

import (
	"path/filepath"
	"testing"

	"github.com/moby/sys/mountinfo"
)

func testMounts() []*mountinfo.Info {
	return []*mountinfo.Info{
		{FSType: "cgroup2", Root: "/", Mountpoint: "/cg/unified"},
		{FSType: "cgroup", Root: "/", Mountpoint: "/cg/cpuset", VFSOptions: "rw,cpuset"},
		{FSType: "cgroup", Root: "/", Mountpoint: "/cg/cpu,cpuacct", VFSOptions: "rw,cpu,cpuacct"},
		{FSType: "cgroup", Root: "/docker/x", Mountpoint: "/cg/memory", VFSOptions: "rw,memory"},
	}
}

func TestLocate(t *testing.T) {
	for _, c := range []struct {
		controller, membership string
		want                   node
	}{
		{"cpu", "0::/a\n3:cpuset:/b\n2:cpu,cpuacct:/c:d\n", node{Dir: "/cg/cpu,cpuacct/c:d"}},
		{"memory", "4:memory:/docker/x/y\n", node{Dir: "/cg/memory/y"}},
		{"memory", "4:memory:/elsewhere\n", node{}},
		{"pids", "0::/app.scope\n", node{Dir: "/cg/unified/app.scope", V2: true}},
		{"pids", "0::/app.scope/" + daemonLeaf + "\n", node{Dir: "/cg/unified/app.scope", V2: true}},
		{"pids", "0::/../outside\n", node{}},
		{"pids", "", node{}},
	} {
		if got, found := locate(c.controller, c.membership, testMounts()); got != c.want || found != (c.want != node{}) {
			t.Errorf("%s in %q: got %+v, %v", c.controller, c.membership, got, found)
		}
	}
}

func FuzzLocate(f *testing.F) {
	f.Add("4:memory:/docker/x/y\n0::/a\n")
	f.Fuzz(func(t *testing.T, membership string) {
		if own, found := locate("memory", membership, testMounts()); found {
			if below, err := filepath.Rel("/cg", own.Dir); err != nil || !filepath.IsLocal(below) {
				t.Errorf("%q is outside every mount", own.Dir)
			}
		}
	})
}
