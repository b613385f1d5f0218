package policy

import (
	"strings"
	"testing"
)

func TestRuntimeNames(t *testing.T) {
	for names, want := range map[string]Isolation{
		"kata Kata-QEMU kata.v2 katacontainers io.containerd.kata.v2 io.containerd.kata-clh.v2": {Virtualized: true, KernelIsolated: true, Verdict: Unverified},
		"runsc runsc-kvm gvisor io.containerd.runsc.v1":                                         {KernelIsolated: true, Verdict: Unverified},
		"runc crun katana not-kata runscript io.containerd.runc.v2":                             {},
	} {
		for name := range strings.FieldsSeq(names) {
			if got := ClaimsOf(name); got != want || CheckRuntime(name) != nil {
				t.Errorf("%s claims %+v, %v", name, got, CheckRuntime(name))
			}
		}
	}
	for _, name := range []string{"/bin/sh", "../runc", "-x", "run sc", strings.Repeat("a", 64)} {
		if !Refused(CheckRuntime(name), Invalid) {
			t.Errorf("%q passes", name)
		}
	}
}

func TestClassify(t *testing.T) {
	host := Kernel{BootID: "a", Hypervisor: "QEMU"}
	guest, gVisor := Kernel{BootID: "b", Hypervisor: "QEMU"}, Kernel{GVisor: true}
	for _, c := range []struct {
		runtime   string
		host, box Kernel
		want      Verdict
	}{
		{"runc", host, guest, ""},
		{"kata", host, guest, Verified},
		{"kata", host, host, Contradicted},
		{"kata", host, gVisor, Contradicted},
		{"kata", host, Kernel{BootID: "b"}, Unverified},
		{"kata", Kernel{}, guest, Unverified},
		{"runsc", host, gVisor, Verified},
		{"runsc", host, guest, Verified},
		{"runsc", host, host, Contradicted},
		{"runsc", gVisor, gVisor, Unverified},
		{"runsc", host, Kernel{}, Unverified},
	} {
		if got := Classify(c.runtime, c.host, c.box); got.Verdict != c.want || (got.Evidence == "") != (c.want == "") {
			t.Errorf("%+v gave %+v", c, got)
		}
	}
}
