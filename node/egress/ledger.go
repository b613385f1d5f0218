package egress

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/cloopd/cloopd/policy"
)

// ledger is what an attempt has moved and been kept from. It outlives the daemon in a file.
type ledger struct {
	// path is empty if there is no file.
	path string

	mu    sync.Mutex
	quota int64
	used  int64
	saved struct {
		// Used runs ahead of the count, so that a crash never gives bytes back.
		Used    int64            `json:"used"`
		Blocked []policy.Blocked `json:"blocked"`
	}
}

const (
	otherHosts  = "other hosts"
	largerQuota = "an egress grant with a larger --quota"
)

func openLedger(dir string) *ledger {
	l := new(ledger)
	if dir != "" {
		l.path = filepath.Join(dir, "egress.json")
		if data, err := os.ReadFile(l.path); err == nil && json.Unmarshal(data, &l.saved) == nil {
			l.used = l.saved.Used
		}
	}
	return l
}

// save does its best: with a full disk the count in memory still holds.
func (l *ledger) save() {
	if data, _ := json.Marshal(l.saved); l.path != "" && os.WriteFile(l.path+".new", data, 0o600) == nil {
		_ = os.Rename(l.path+".new", l.path)
	}
}

func (l *ledger) setQuota(quota policy.Size) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.quota = int64(quota)
}

// take returns how many of n bytes fit in the quota, and counts them.
func (l *ledger) take(n int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.quota == 0 {
		return n
	}
	fit := max(0, min(int64(n), l.quota-l.used))
	if l.used += fit; l.used > l.saved.Used {
		l.saved.Used = l.used + l.quota/64
		l.save()
	}
	return int(fit)
}

// spent returns a refusal once the quota is used up.
func (l *ledger) spent() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.quota == 0 || l.used < l.quota {
		return nil
	}
	return policy.Refuse(policy.Forbidden, "the attempt has used its quota of %s", policy.Size(l.quota)).Hint(largerQuota)
}

// block notes a denial. The file is written as a count doubles, so that a flood costs little.
func (l *ledger) block(host, fix string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	find := func() int {
		return slices.IndexFunc(l.saved.Blocked, func(b policy.Blocked) bool { return b.Host == host && b.Fix == fix })
	}
	// The last two places are for the rest, and for the quota, which must not be crowded out.
	if find() < 0 && len(l.saved.Blocked) >= policy.MaxBlocked-2 {
		if host = otherHosts; fix != largerQuota {
			fix = ""
		}
	}
	if find() < 0 {
		l.saved.Blocked = append(l.saved.Blocked, policy.Blocked{Host: host, Fix: fix})
	}
	b := &l.saved.Blocked[find()]
	if b.Count++; b.Count&(b.Count-1) == 0 {
		l.save()
	}
}

// miss notes an allowed host that could not be reached: clients drop the reason that a proxy gives. It leaves most places to denials.
func (l *ledger) miss(host, why string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.IndexFunc(l.saved.Blocked, func(b policy.Blocked) bool { return b.Unreachable && b.Host == host }); i >= 0 {
		l.saved.Blocked[i].Count++
	} else if len(l.saved.Blocked) < policy.MaxBlocked/4 {
		l.saved.Blocked = append(l.saved.Blocked, policy.Blocked{Host: host, Count: 1, Fix: why, Unreachable: true})
	}
}

func (l *ledger) blocked() []policy.Blocked {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.saved.Blocked)
}

// settle writes the exact counts, if there are any.
func (l *ledger) settle() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.saved.Used = l.used; l.used > 0 || len(l.saved.Blocked) > 0 {
		l.save()
	}
}
