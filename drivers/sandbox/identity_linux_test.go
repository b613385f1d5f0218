package sandbox

import (
	"fmt"
	"testing"

	"github.com/cloopd/cloopd/drivers"
)

func FuzzOuterID(f *testing.F) {
	f.Add("         0          0 4294967295\n", uint32(1), uint32(100000), uint32(65536), uint32(spareID))
	f.Add("x", uint32(0), uint32(1000), uint32(1), uint32(1))
	f.Fuzz(func(t *testing.T, noise string, inside, outside, count, id uint32) {
		outerID(noise, uint64(id))
		got, ok := outerID(fmt.Sprintf("%10d %10d %10d\n", inside, outside, count), uint64(id))
		if want := id >= inside && uint64(id) < uint64(inside)+uint64(count); ok != want || ok && got-uint64(outside) != uint64(id-inside) {
			t.Errorf("got %d, %v", got, ok)
		}
	})
}

func TestNoCallerGetsARootID(t *testing.T) {
	root := identity{Privileged: true, Host: drivers.User{UID: spareID, GID: spareID}}
	for _, caller := range []drivers.User{{}, {UID: 5}, {GID: 5}, {UID: 5, GID: 6}} {
		id, err := root.as(caller)
		if err != nil || id.Host.UID == 0 || id.Host.GID == 0 || id.Remapped != (id.Host != caller) {
			t.Errorf("%v becomes %+v, %v", caller, id, err)
		}
	}
	if _, err := root.as(drivers.User{UID: -1}); err == nil {
		t.Error("uid -1, which the kernel reads as no change, was taken")
	}
}
