package controller

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"github.com/cloopd/cloopd/drivers/kube"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/pool"
	"github.com/cloopd/cloopd/policy"
)

const (
	// meshPatience keeps a mesh that is away from holding up the other pools.
	meshPatience = 5 * time.Second
	// After a runner fails, none is started for a pause, which doubles from the first to the last.
	firstPause, lastPause = 2 * time.Second, 2 * time.Minute
)

// keeper serves one ExecutorPool.
type keeper struct {
	client *kube.Client
	log    *slog.Logger
	// These are read anew for each pass.
	executorPool
	pods   []kube.Pod
	claims []kube.Named
	mesh   *pool.Client
	demand api.Pool

	// spareSince has, by name, the runners that nothing needs.
	spareSince map[string]time.Time
	// failure is why the last start came to nothing. None follows until resume.
	failure *trouble
	pause   time.Duration
	resume  time.Time
}

// trouble is why a pool is not served, under the reason that its condition and its Event get.
type trouble struct{ reason, message string }

func troubleOf(reason string, err error) *trouble { return &trouble{reason, policy.Note(err.Error())} }

func (k *keeper) pass(ctx context.Context) {
	if k.Generation != k.Status.ObservedGeneration { // an edit may be the fix
		k.failure, k.pause, k.resume = nil, 0, time.Time{}
	}
	t := k.ask(ctx)
	if t == nil {
		free, stuck := k.tidy(ctx)
		t = cmp.Or(k.scale(ctx, free), stuck)
		if k.Spec.Cache == nil || k.maxVolumes() > 0 { // a pool that is paused with maxRunners: 0 keeps its caches
			k.trimClaims(ctx, k.maxVolumes())
		}
	}
	k.report(ctx, t)
}

// ask reads the demand. The Pods were read before, so each of theirs that it does not list is gone for good.
func (k *keeper) ask(ctx context.Context) *trouble {
	k.demand = api.Pool{}
	var secret struct{ Data map[string][]byte }
	err := k.client.Get(ctx, kube.Secrets, k.Spec.CredentialSecret, &secret)
	if err == nil {
		k.mesh, err = pool.Open(string(secret.Data[keyCredential]))
	}
	if err != nil {
		return troubleOf("NoCredential", fmt.Errorf("the key %s of the Secret %s: %w", keyCredential, k.Spec.CredentialSecret, err))
	}
	ctx, cancel := context.WithTimeout(ctx, meshPatience)
	defer cancel()
	k.demand, err = k.mesh.Demand(ctx)
	if refusal, ok := errors.AsType[*policy.Refusal](err); ok && refusal.Code != policy.Unavailable {
		return troubleOf("MeshRefused", err)
	} else if err != nil {
		return troubleOf("MeshUnavailable", err)
	}
	return nil
}

func (k *keeper) podOf(runner string) *kube.Pod {
	if i := slices.IndexFunc(k.pods, func(p kube.Pod) bool { return p.Annotations[annotationRunner] == runner }); i >= 0 {
		return &k.pods[i]
	}
	return nil
}

// tidy removes the Pods without a runner and the free runners without a Pod. It returns the other free ones, and why one does not start.
func (k *keeper) tidy(ctx context.Context) (free []policy.FreeRunner, stuck *trouble) {
	for _, pod := range k.pods {
		listed := slices.ContainsFunc(k.demand.Runners, func(r api.Runner) bool { return r.Name == pod.Annotations[annotationRunner] })
		switch state := pod.Container().State; {
		case !pod.DeletionTimestamp.IsZero():
		case pod.Ended() || !listed:
			if ended := state.Terminated; pod.Ended() && (ended == nil || ended.ExitCode != 0) {
				k.fail(troubleOf("RunnerFailed", fmt.Errorf("%s: %s", pod.Name, pod.LastWords())))
			}
			k.warn(k.client.Delete(ctx, kube.Pods, pod.Name))
		case pod.NoImage() != "":
			stuck = &trouble{"NoImage", pod.NoImage()}
		case pod.Unschedulable() != "":
			stuck = &trouble{"Unschedulable", pod.Unschedulable()}
		}
	}
	for _, state := range []api.RunnerState{api.RunnerIdle, api.RunnerInvited} {
		for _, r := range k.demand.Runners {
			if pod := k.podOf(r.Name); r.State == state && (pod == nil || pod.Ended()) {
				k.retire(ctx, r.Name)
			} else if r.State == state {
				free = append(free, policy.FreeRunner{Name: r.Name, Project: r.Project})
			}
		}
	}
	return free, stuck
}

func (k *keeper) fail(t *trouble) {
	if time.Since(k.resume) > lastPause {
		k.pause = 0
	}
	if k.failure = t; time.Now().After(k.resume) {
		k.pause = min(max(2*k.pause, firstPause), lastPause)
		k.resume = time.Now().Add(k.pause)
	}
}

func (k *keeper) scale(ctx context.Context, free []policy.FreeRunner) *trouble {
	start, surplus, urgent := policy.Scaling{
		Spare: k.Spec.MinRunners, Most: min(k.Spec.MaxRunners, k.demand.MaxRunners), PerProject: k.Spec.Cache != nil,
		Waiting: k.demand.Waiting, Free: free, Taken: len(k.demand.Runners) - len(free),
	}.Decide()
	known := k.spareSince
	k.spareSince = map[string]time.Time{}
	for i, name := range surplus {
		if k.spareSince[name] = cmp.Or(known[name], time.Now()); i < urgent || time.Since(k.spareSince[name]) >= time.Duration(k.Spec.ScaleDownSeconds)*time.Second {
			k.retire(ctx, name)
		}
	}
	switch driver := k.demand.Driver; {
	case k.demand.Cordoned:
		return &trouble{"Cordoned", "the pool is cordoned; run cloopd pool uncordon " + k.demand.Name}
	case driver == policy.DriverContainer || driver == policy.DriverSandbox && k.Spec.RuntimeClassName == "":
		return &trouble{"WrongDriver", "a restricted Pod cannot use the " + driver + " driver, and is a box itself; create the pool with --driver process"}
	}
	for _, project := range start {
		if time.Now().Before(k.resume) {
			break
		}
		if err := k.start(ctx, project); err != nil && !policy.Refused(err, policy.TooLarge) {
			k.fail(troubleOf("StartFailed", err))
		}
	}
	// A failure stands until its pause has passed twice without another.
	if time.Since(k.resume) > k.pause+2*passEvery {
		k.failure = nil
	}
	return k.failure
}

// retire leaves it to the mesh, which refuses if the runner has just got a run. The Pod goes in a later pass.
func (k *keeper) retire(ctx context.Context, runner string) {
	if err := k.mesh.Retire(ctx, runner); err == nil {
		k.event(ctx, "Normal", "Retired", "retired the runner "+runner)
	} else if !policy.Refused(err, policy.Conflict) && !policy.Refused(err, policy.NotFound) {
		k.warn(err)
	}
}

// start makes the Pod before the Secret with its invite, which it then owns.
func (k *keeper) start(ctx context.Context, project string) error {
	claim, err := k.claimFor(ctx, project)
	if err != nil {
		return err
	}
	runner, invite, err := k.mesh.Mint(ctx, project)
	if err != nil {
		return err
	}
	var pod kube.Pod
	if err = k.client.Create(ctx, kube.Pods, k.pod(runner, k.demand.Driver, claim), &pod); err == nil {
		meta := k.child(runner)
		meta.OwnerReferences, k.pods = pod.Owns(), append(k.pods, pod)
		err = k.client.Create(ctx, kube.Secrets, kube.Object{"metadata": meta, "immutable": true, "stringData": kube.Object{keyInvite: invite}}, nil)
	}
	if err != nil {
		k.warn(k.mesh.Retire(ctx, runner))
		return err
	}
	k.event(ctx, "Normal", "Started", "started the runner "+runner+" in the Pod "+pod.Name)
	return nil
}

func (k *keeper) warn(err error) {
	if err != nil {
		k.log.Warn("will try again", "error", err)
	}
}

func (k *keeper) event(ctx context.Context, kind, reason, message string) {
	k.log.Info(message, "reason", reason)
	now, about := time.Now().UTC().Format(time.RFC3339), k.owner()
	k.warn(k.client.Create(ctx, kube.Events, kube.Object{
		"metadata": kube.Meta{Name: k.child(rand.Text()).Name}, "type": kind, "reason": reason, "message": message,
		"involvedObject": kube.Object{"apiVersion": about.APIVersion, "kind": about.Kind, "name": about.Name, "uid": about.UID, "namespace": k.client.Namespace},
		"source":         kube.Object{"component": leaseName}, "firstTimestamp": now, "lastTimestamp": now, "count": 1,
	}, nil))
}

// report writes the status if it has changed, and an Event for a new kind of trouble. T is nil for none.
func (k *keeper) report(ctx context.Context, t *trouble) {
	ready, was := condition{Type: "Ready", Status: "True", Reason: "Serving"}, append(k.Status.Conditions, condition{})[0]
	if t != nil {
		if ready.Status, ready.Reason, ready.Message = "False", t.reason, t.message; was.Reason != t.reason {
			k.event(ctx, "Warning", t.reason, t.message)
		}
	}
	if ready.LastTransitionTime = was.LastTransitionTime; was.Status != ready.Status {
		ready.LastTransitionTime = time.Now().UTC().Truncate(time.Second)
	}
	next := k.Status // the counts stand while the mesh cannot be asked
	if ready.Reason != "MeshUnavailable" && ready.Reason != "NoCredential" {
		next = status{}
		next.count(k.demand)
	}
	if next.ObservedGeneration, next.Volumes, next.Conditions = k.Generation, len(k.claims), []condition{ready}; !reflect.DeepEqual(next, k.Status) {
		k.warn(k.client.Patch(ctx, poolStatus, k.Name, kube.Object{"status": next}))
	}
}
