package controller

import (
	"context"
	"net/http"
	"time"

	"github.com/cloopd/cloopd/drivers/kube"
)

const (
	leaseName = "cloopd-controller"
	// A leader acts for term after it began to renew its Lease, and another takes it once it has seen no change for lapse. So no two clocks need agree.
	term, lapse = 12 * time.Second, 15 * time.Second
	renewEvery  = 3 * time.Second
)

// election is one controller's part in choosing the one that acts.
type election struct {
	client *kube.Client
	self   string
	// until is the end of this one's lead.
	until time.Time
	// version is the Lease's, first seen at seen.
	version string
	seen    time.Time
}

type lease struct {
	kube.Meta `json:"metadata"`
	Spec      struct{ HolderIdentity string }
}

func (e *election) leads() bool { return time.Now().Before(e.until) }

// campaign takes or renews the Lease if that is due.
func (e *election) campaign(ctx context.Context) error {
	if time.Until(e.until) > term-renewEvery {
		return nil
	}
	var l lease
	err := e.client.Get(ctx, kube.Leases, leaseName, &l)
	began := time.Now()
	if err == nil && l.ResourceVersion != e.version {
		e.version, e.seen = l.ResourceVersion, began
	}
	spec := kube.Object{"holderIdentity": e.self, "leaseDurationSeconds": int(lapse.Seconds()), "renewTime": began.UTC().Format("2006-01-02T15:04:05.000000Z")}
	switch holder := l.Spec.HolderIdentity; {
	case kube.Is(err, http.StatusNotFound):
		err = e.client.Create(ctx, kube.Leases, kube.Object{"metadata": kube.Meta{Name: leaseName}, "spec": spec}, nil)
	case err != nil:
	case holder == e.self || holder == "" || began.Sub(e.seen) > lapse:
		err = e.write(ctx, l, spec)
	default:
		e.until = time.Time{}
		return nil
	}
	if err == nil {
		e.until = began.Add(term)
	} else if kube.Is(err, http.StatusConflict) { // another was faster
		e.until, err = time.Time{}, nil
	}
	return err
}

// write fails if the Lease has changed since it was read.
func (e *election) write(ctx context.Context, l lease, spec kube.Object) error {
	return e.client.Patch(ctx, kube.Leases, leaseName, kube.Object{"metadata": kube.Meta{ResourceVersion: l.ResourceVersion}, "spec": spec})
}

// resign lets another take over at once.
func (e *election) resign(ctx context.Context) {
	var l lease
	if e.leads() && e.client.Get(ctx, kube.Leases, leaseName, &l) == nil && l.Spec.HolderIdentity == e.self {
		_ = e.write(ctx, l, kube.Object{"holderIdentity": ""}) // else it lapses
	}
}
