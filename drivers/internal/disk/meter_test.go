package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestPauseBoundsTheCostAndShortensNearTheLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		room := rapid.Int64Range(0, 1<<62).Draw(t, "room")
		rate := rapid.Float64Range(-1e12, 1e12).Draw(t, "rate")
		cost := time.Duration(rapid.Int64Range(0, int64(time.Minute)).Draw(t, "cost"))
		pause := Pause(room, rate, cost)
		if pause < 4*cost || pause <= 0 || rate <= 0 && pause < 19*cost || pause > max(19*cost, 2*time.Second) || Pause(room/2, rate, cost) > pause {
			t.Errorf("the pause is %v", pause)
		}
	})
	if far, near := Pause(100<<30, 0, time.Millisecond), Pause(1<<20, 0, time.Millisecond); near*10 > far {
		t.Errorf("far from the limit %v, near it %v", far, near)
	}
}

func TestATreeTooDeepToCountIsAnError(t *testing.T) {
	dir := t.TempDir()
	root, err := os.OpenRoot(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	if err := root.MkdirAll(strings.Repeat("d/", maxDepth+2), 0o700); err != nil {
		t.Fatal(err)
	}
	if used, err := (&Meter{Places: Places{Dir: dir}}).Read(0); err == nil {
		t.Errorf("counted %d bytes", used)
	}
}

func BenchmarkRead10000Files(b *testing.B) {
	m := Meter{Places: Places{Dir: b.TempDir()}}
	for i := range 10_000 {
		dir := filepath.Join(m.Dir, fmt.Sprint(i/20))
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), nil, 0o600)); err != nil {
			b.Fatal(err)
		}
	}
	for b.Loop() {
		if _, err := m.Read(os.Getpid()); err != nil {
			b.Fatal(err)
		}
	}
}
