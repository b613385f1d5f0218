package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) executorNames() (names []string) {
	all, _ := c.client.Executors(c.ctx)
	for _, e := range all {
		names = append(names, e.Node+"/"+e.Name)
	}
	return names
}

func (c *cli) executorCommand() *cobra.Command {
	list := command("ls [NODE]", "List the executors, with what each can and cannot do", 0, 1, c.online(func(args []string) error {
		all, err := c.client.Executors(c.ctx)
		if err != nil {
			return err
		}
		if len(args) > 0 {
			if all = slices.DeleteFunc(all, func(e api.Executor) bool { return e.Node != args[0] }); len(all) == 0 {
				return policy.NoSuchNode(args[0])
			}
		}
		return c.show(all, func() {
			t := table{{"EXECUTOR", "DRIVER", "STATE", "RUNS", "ISOLATION", "NOTES"}}
			for _, e := range all {
				t.add(e.Node+"/"+e.Name, e.Driver, executorState(&e), fmt.Sprint(e.Running), isolationWords(&e.Executor), strings.Join(executorNotes(&e.Executor), "; "))
			}
			c.print(t)
		})
	}))
	edit := func(use string, op api.ExecutorOp, short string) *cobra.Command {
		var req api.ExecutorRequest
		cmd := c.completing(c.executorNames, command(use, short, 1, 1, c.online(func(args []string) error { return c.editExecutor(args[0], op, req) })))
		if op != api.ExecutorAdd && op != api.ExecutorSet {
			return cmd
		}
		f := cmd.Flags()
		f.SortFlags = false
		if op == api.ExecutorAdd {
			f.StringVar(&req.Driver, "driver", "", "`container` (the default), sandbox, process or kubernetes")
		}
		f.Var(optionalText(&req.Engine), "engine", "`docker` or podman")
		f.Var(optionalText(&req.Runtime), "runtime", "the `name` of the OCI runtime, such as runsc, or of the RuntimeClass")
		f.Var(optionalText(&req.Image), "image", "the `image` of a run that names none")
		f.Var(optionalNumber(&req.Slots), "slots", "the most runs at once; 0 is as many as the node has")
		f.Var(labelFlag{&req.Labels}, "label", "a label for run --label to match")
		f.StringSliceVar(&req.Allow, "allow", nil, "keep it for `WHO` and the rest of its list: USER@NODE, person:NAME, token:NAME, group:NAME or project:NAME")
		if op == api.ExecutorSet {
			f.StringSliceVar(&req.Disallow, "disallow", nil, "take `WHO` off its access list; an empty list allows everybody")
			f.StringArrayVar(&req.Unlabel, "unlabel", nil, "take off the label with this `key`")
		}
		ceilingFlags(cmd, &req.Ceiling)
		kubernetesFlags(f, &req.Kubernetes)
		return cmd
	}
	return parent("executor", "See and define the drivers that nodes offer", list,
		edit("add NODE/NAME [flags]", api.ExecutorAdd, "Define an executor on a node"),
		edit("set NODE/NAME [flags]", api.ExecutorSet, "Change an executor"),
		edit("rm NODE/NAME", api.ExecutorRemove, "Remove an executor, or put one that every node has back to its defaults"),
		edit("probe NODE/NAME", api.ExecutorProbe, "Look at an executor's engine or cluster, and its isolation, again"))
}

func kubernetesFlags(f *pflag.FlagSet, k *api.KubernetesRequest) {
	f.Var(optionalText(&k.Kubeconfig), "kubeconfig", "kubernetes: the `secret` that holds the kubeconfig, or "+policy.InCluster)
	f.Var(optionalText(&k.Namespace), "namespace", "kubernetes: the `namespace` of the Pods")
	f.StringSliceVar(&k.NodeSelector, "node-selector", nil, "kubernetes: keep Pods to nodes with all these `K=V` labels")
	f.StringSliceVar(&k.Tolerations, "toleration", nil, "kubernetes: all the taints, each `KEY[=VALUE][:EFFECT]`, that Pods tolerate")
	f.Var(optionalText(&k.PullSecret), "pull-secret", "kubernetes: the `name` of a Secret in the namespace to pull images with")
	f.Var(optionalText(&k.GPUResource), "gpu-resource", "kubernetes: the `resource` that --gpus asks for (default: nvidia.com/gpu)")
	f.Var(optional[policy.Duration]{&k.ScheduleWait, policy.ParseDuration, "duration"}, "schedule-wait", "kubernetes: how long a Pod that no node takes waits for one (default: it fails at once)")
	f.Var(optionalText(&k.NetworkPolicy), "network-policy", "kubernetes: your word that the cluster enforces it, `asserted`, or does not, denied")
	f.VarPF(optional[bool]{&k.ClusterNetwork, strconv.ParseBool, "bool"}, "cluster-network", "", "kubernetes: where it is not enforced, let runs have the cluster's network").NoOptDefVal = "true"
}

func (c *cli) editExecutor(ref string, op api.ExecutorOp, req api.ExecutorRequest) error {
	node, name := policy.SplitExecutor(ref)
	if node == "" {
		return policy.Refuse(policy.Invalid, "an executor is named NODE/NAME, and %q has no node", ref).Hint("cloopd executor ls")
	}
	done := c.doing("waiting for " + node + " to try it")
	e, err := c.client.EditExecutor(c.ctx, node, name, op, req)
	if done(); err != nil {
		return err
	}
	err = c.show(e, func() {
		if e.Driver == "" {
			c.note("%s is removed", ref)
		} else {
			c.note("%s", strings.Join(append([]string{ref + " is " + executorState(e), "isolation: " + isolationWords(&e.Executor)}, executorNotes(&e.Executor)...), "; "))
		}
	})
	if err == nil && op != api.ExecutorRemove && executorState(e) == "disabled" {
		err = exitStatus(1)
	}
	return err
}

func executorState(e *api.Executor) string {
	switch {
	case e.Unavailable != "" || e.Isolation.Verdict == policy.Contradicted:
		return "disabled"
	case e.Pending && e.NodeState != policy.Unreachable:
		return "starting"
	}
	return string(e.NodeState)
}

func isolationWords(e *policy.Executor) string {
	switch i := e.Isolation; {
	case i.Virtualized:
		return "virtualized, " + string(cmp.Or(i.Verdict, policy.Unverified))
	case i.KernelIsolated:
		return "own kernel, " + string(cmp.Or(i.Verdict, policy.Unverified))
	case e.Driver == policy.DriverProcess:
		return "none"
	}
	return "namespaces"
}

func executorNotes(e *policy.Executor) []string {
	notes := []string{e.Unavailable, e.Isolation.Evidence, strings.TrimSpace(e.Engine + " " + e.Runtime), e.Image, policy.LabelText(e.Labels)}
	if k := e.Kubernetes; e.NetworkPolicy != "" && e.Unavailable == "" {
		notes = append(notes, "namespace "+k.Namespace, cmp.Or(e.Unenforced[policy.FeatureNoNetwork], "NetworkPolicy is "+string(e.NetworkPolicy)))
		if !e.NetworkPolicy.Holds() {
			notes = append(notes, map[bool]string{true: "runs have the cluster's network", false: "takes no runs without --cluster-network"}[k.ClusterNetwork])
		}
	}
	if len(e.Allow) > 0 {
		notes = append(notes, "only for "+strings.Join(policy.Names(e.Allow), ", "))
	}
	if e.Slots > 0 {
		notes = append(notes, counted(e.Slots, "slot"))
	}
	if words := e.Ceiling.Words(); len(words) > 0 {
		notes = append(notes, "at most "+strings.Join(words, ", "))
	}
	if e.Unavailable == "" && len(e.Unenforced) > 0 {
		lacks := slices.Sorted(maps.Keys(e.Unenforced))
		if i := slices.Index(lacks, policy.FeatureEgress); i >= 0 && e.Isolated && e.Unenforced[policy.FeatureDoor] == "" {
			lacks[i] = "--direct" // the proxy still gives it a network
		}
		notes = append(notes, "lacks "+strings.Join(lacks, ", "))
	}
	return slices.DeleteFunc(notes, func(note string) bool { return note == "" })
}
