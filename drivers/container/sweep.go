package container

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cloopd/cloopd/drivers/network"
)

// How long a file of the state is left alone after its last use, and how many baked images an engine keeps for a node.
const (
	settleTime = 10 * time.Minute
	keepSetups = 30 * 24 * time.Hour
	mostSetups = 32
)

// Destroy implements drivers.Driver. The attempt's folder says which engine to ask, so any Driver will do.
func (*Driver) Destroy(dir string) error {
	path := filepath.Join(dir, recordFile)
	record, err := os.ReadFile(path)
	var e engine
	if errors.Is(err, fs.ErrNotExist) || err == nil && json.Unmarshal(record, &e) != nil { // a whole record comes before any container
		return nil
	} else if err != nil {
		return err
	}
	for _, dir := range []string{dir, filepath.Join(dir, setupDir)} {
		if _, missing := os.Stat(dir); missing == nil {
			err = errors.Join(err, e.remove(context.Background(), nameOf(dir)), network.Release(dir))
		}
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(path)
}

// Sweep removes this node's containers whose attempts' folders are gone, and what else has outlived its use.
func (d *Driver) Sweep(ctx context.Context) error {
	found := d.found.Load()
	if found.Pending || found.Unavailable != "" {
		return nil
	}
	e, s := found.engine, d.state()
	return errors.Join(
		s.prune(probesDir, "", 0, settleTime, nil),
		s.prune(signedDir, "", mostSetups*mostSetups, keepSetups, nil),
		s.prune(initsDir, "", 0, settleTime, func(name string) bool { return name != filepath.Base(found.base.Init) }),
		s.prune(setupsDir, e.name(), mostSetups, keepSetups, func(key string) bool {
			_, err := e.ask(ctx, "rmi", setupImage+key) // it refuses an image that is in use
			return err == nil || isMissing(err)
		}),
		e.removeOrphans(ctx, s.id()),
	)
}

func (e engine) removeOrphans(ctx context.Context, node string) error {
	ids, err := e.ask(ctx, "ps", "--all", "--quiet", "--filter=label="+labelNode+"="+node)
	if err != nil || len(strings.Fields(string(ids))) == 0 {
		return err
	}
	// One that has gone since makes the call fail, and the rest are still described.
	described, err := e.ask(ctx, append([]string{"container", "inspect"}, strings.Fields(string(ids))...)...)
	var containers []object
	if json.Unmarshal(described, &containers) != nil {
		return err
	}
	var errs []error
	for _, c := range containers {
		if _, err := os.Stat(c.Config.Labels[labelDir]); errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, e.remove(ctx, c.ID))
		}
	}
	return errors.Join(errs...)
}

// prune removes the entries of a folder that begin with prefix, are not locked, and are older than age or come after the newest most.
// If release is not nil, it must agree first.
func (s state) prune(folder, prefix string, most int, age time.Duration, release func(name string) bool) error {
	dir := filepath.Join(string(s), folder)
	entries, _ := os.ReadDir(dir) // it is made when it is first needed
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasPrefix(entry.Name(), prefix) {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var errs []error
	for i, info := range files {
		if idle := time.Since(info.ModTime()); idle < settleTime || idle < age && i < most {
			continue
		}
		if lock, err := lockFile(filepath.Join(dir, info.Name()), os.O_RDONLY, ifUnused); err == nil {
			if release == nil || release(info.Name()) {
				errs = append(errs, os.RemoveAll(lock.Name()))
			}
			lock.Close()
		}
	}
	return errors.Join(errs...)
}
