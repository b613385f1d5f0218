package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/cloopd/cloopd/drivers/kube"
)

const (
	// startPatience is how long a Pod has to start once it has a node, which a large image needs.
	startPatience = 15 * time.Minute
	// eventsEvery is how often the events of a Pod that has not started are read.
	eventsEvery = 3 * time.Second
)

// create makes the Pod and, if it is to be policed, first its NetworkPolicy, which the cluster then removes after it.
func (p *plan) create(ctx context.Context, c *kube.Client, manifest kube.Object, policed bool) (err error) {
	ctx = context.WithoutCancel(ctx) // a call that is cut short may make its object after all
	if policed {
		if err := c.Create(ctx, kube.NetworkPolicies, p.networkPolicy(), nil); err != nil {
			return p.refused("its NetworkPolicy", err)
		}
	}
	var pod kube.Pod
	if err = c.Create(ctx, kube.Pods, manifest, &pod); err == nil && policed {
		err = c.Patch(ctx, kube.NetworkPolicies, p.Name, kube.Object{"metadata": kube.Meta{OwnerReferences: pod.Owns()}})
	}
	if err != nil {
		return p.refused("the Pod", err)
	}
	return nil
}

// refused adds the fix to what the API server said.
func (p *plan) refused(what string, err error) error {
	var fix string
	switch said := err.Error(); {
	case strings.Contains(said, "exceeded quota"):
		fix = "; ask for less, lower the executor's --slots, or raise the namespace's ResourceQuota"
	case strings.Contains(said, "failed quota"):
		fix = "; give --cpus and --memory, or the namespace a LimitRange"
	case strings.Contains(said, "RuntimeClass"):
		fix = "; install it, or change the executor's --runtime"
	case kube.Is(err, http.StatusUnauthorized):
		fix = "; replace the executor's kubeconfig"
	case kube.Is(err, http.StatusForbidden) && strings.Contains(said, "cannot "):
		fix = "; bind the account to the chart's Role"
	case kube.Is(err, http.StatusNotFound):
		fix = "; kubectl create namespace " + p.Site.Namespace
	}
	return fmt.Errorf("the cluster did not take %s: %w%s", what, err, fix)
}

// await returns the Pod once it runs, or as soon as it is clear that it will not.
func (p *plan) await(ctx context.Context, c *kube.Client, note func(string)) (*kube.Pod, error) {
	began, noted := time.Now(), map[string]bool{}
	once := func(line string) {
		if !noted[line] {
			noted[line] = true
			note(line)
		}
	}
	for {
		var trouble error
		round, cancel := context.WithTimeout(ctx, eventsEvery)
		pod, err := c.AwaitPod(round, p.Name, func(pod *kube.Pod) bool {
			if why := pod.Unschedulable(); why != "" && time.Since(began) < p.Site.ScheduleWait.Std() {
				once("waiting for a node: " + why)
				return false
			}
			trouble = obstacle(pod)
			return trouble != nil || pod.Container().State.Running != nil && pod.Status.PodIP != ""
		})
		cancel()
		switch {
		case err == nil:
			return pod, trouble
		case kube.Is(err, http.StatusNotFound):
			return nil, errors.New("the Pod was deleted before it started")
		case kube.Refused(err) || ctx.Err() != nil:
			return nil, err
		case time.Since(began) > p.Site.ScheduleWait.Std()+startPatience:
			return nil, fmt.Errorf("the Pod did not start in %v: %w; look at the cluster's events", startPatience, err)
		}
		if err := p.readEvents(ctx, c, once); err != nil {
			return nil, err
		}
	}
}

// obstacle says, with the fix, why a Pod will not run.
func obstacle(pod *kube.Pod) error {
	const tools = "the image needs sh, dd, chmod and sleep"
	switch state := pod.Container().State; {
	case pod.Unschedulable() != "":
		return fmt.Errorf("no node takes the Pod: %s; ask for less, or change the executor's --node-selector, --toleration or --schedule-wait", pod.Unschedulable())
	case pod.NoImage() != "":
		return fmt.Errorf("the cluster cannot get the image: %s; check its name, or give the executor a --pull-secret", pod.NoImage())
	case state.Waiting != nil && strings.HasSuffix(state.Waiting.Reason, "Error"):
		return fmt.Errorf("the Pod cannot start: %s; %s, and --memory must leave it room", cmp.Or(state.Waiting.Message, state.Waiting.Reason), tools)
	case pod.Ended() && pod.Status.Message == "":
		return fmt.Errorf("the Pod ended at once: %s; %s, and --memory must leave it room", pod.LastWords(), tools)
	case pod.Ended():
		return fmt.Errorf("the Pod ended before it started: %s", pod.LastWords())
	}
	return nil
}

// readEvents passes on what only they tell. A sandbox that fails again and again is an error.
func (p *plan) readEvents(ctx context.Context, c *kube.Client, note func(string)) error {
	events, _ := kube.List[struct { // they only explain
		Type, Reason, Message string
		Count                 int
	}](ctx, c, kube.Events, url.Values{"fieldSelector": {"involvedObject.name=" + p.Name}})
	failures := 0
	for _, e := range events {
		if e.Reason == "FailedCreatePodSandBox" {
			if failures += max(e.Count, 1); failures >= 3 || strings.Contains(e.Message, "no runtime for") {
				return fmt.Errorf("the node cannot make the Pod: %.400s; check its network plugin, and the executor's --runtime", e.Message)
			}
		}
		if e.Reason == "Pulling" || e.Type == "Warning" && e.Reason != "FailedScheduling" {
			note(e.Message)
		}
	}
	return nil
}
