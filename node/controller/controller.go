// Package controller keeps a pool's runners in a Kubernetes cluster, as many as its waiting runs need.
// It has no state that matters: each pass begins with what the cluster and the mesh say.
package controller

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/drivers/kube"
)

// passEvery is the pause between passes.
const passEvery = time.Second

// Role is all that the controller asks of a cluster.
func Role() kube.Role {
	return kube.Role{
		{Resource: executorPools, Verbs: []string{"list"}},
		{Resource: poolStatus, Verbs: []string{"patch"}},
		{Resource: kube.Pods, Verbs: []string{"create", "delete", "list"}},
		{Resource: kube.Secrets, Verbs: []string{"create", "get"}},
		{Resource: kube.Claims, Verbs: []string{"create", "delete", "list", "patch"}},
		{Resource: kube.Events, Verbs: []string{"create"}},
		{Resource: kube.Leases, Verbs: []string{"create", "get", "patch"}},
	}
}

// Run serves the ExecutorPools of a namespace, whenever this process leads, until ctx ends. Runners outlive it.
func Run(ctx context.Context, access kube.Access, namespace string, log *slog.Logger) error {
	client, err := kube.New(access, namespace, Role())
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.Verify(ctx); err != nil {
		return err
	}
	machine, _ := os.Hostname() // it is only for people
	lead := &election{client: client, self: machine + "_" + rand.Text()[:8]}
	defer lead.resign(context.WithoutCancel(ctx))
	c := &controller{client: client, log: log}
	log.Info("up", "namespace", namespace, "as", lead.self)
	var complaint string
	for ok := true; ok; ok = host.Sleep(ctx, passEvery) {
		led := lead.leads()
		err := lead.campaign(ctx)
		if lead.leads() != led {
			log.Info("the lead has changed", "leading", !led)
		}
		if lead.leads() {
			// A pass ends with the lead, but not with ctx: half a start would waste an invite.
			term, cancel := context.WithDeadline(context.WithoutCancel(ctx), lead.until)
			err = cmp.Or(c.pass(term), err)
			cancel()
		}
		if err == nil {
			complaint = ""
		} else if err.Error() != complaint && ctx.Err() == nil {
			complaint = err.Error()
			log.Warn("cannot serve the pools", "error", err)
		}
	}
	return nil
}

type controller struct {
	client *kube.Client
	log    *slog.Logger
	// keepers has one for each ExecutorPool, by its UID.
	keepers map[string]*keeper
}

func (c *controller) pass(ctx context.Context) error {
	pools, err := kube.List[executorPool](ctx, c.client, executorPools, nil)
	if err != nil || len(pools) == 0 {
		return err
	}
	pods, errPods := kube.List[kube.Pod](ctx, c.client, kube.Pods, kube.Labelled(labelPool))
	claims, errClaims := kube.List[kube.Named](ctx, c.client, kube.Claims, kube.Labelled(labelPool))
	if err := cmp.Or(errPods, errClaims); err != nil {
		return err
	}
	var passes sync.WaitGroup
	defer passes.Wait()
	known := c.keepers
	c.keepers = map[string]*keeper{}
	for _, p := range slices.DeleteFunc(pools, func(p executorPool) bool { return !p.DeletionTimestamp.IsZero() }) {
		k := cmp.Or(known[p.UID], &keeper{client: c.client, log: c.log.With("pool", p.Name)})
		c.keepers[p.UID], k.executorPool = k, p
		k.pods = slices.DeleteFunc(slices.Clone(pods), func(pod kube.Pod) bool { return !p.owns(pod.Meta) })
		k.claims = slices.DeleteFunc(slices.Clone(claims), func(claim kube.Named) bool { return !p.owns(claim.Meta) || !claim.DeletionTimestamp.IsZero() })
		passes.Go(func() { k.pass(ctx) })
	}
	return nil
}
