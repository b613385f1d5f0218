//go:build linux

package kubernetes

import (
	"crypto/rand"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/cloopd/cloopd/drivers/kube"
	"github.com/cloopd/cloopd/drivers/kubernetes"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/controller"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

func TestChartGrantsExactlyTheCalls(t *testing.T) {
	t.Parallel()
	clusterFile(t, "admin")
	var called, granted []string
	for name, role := range map[string]kube.Role{"driver": kubernetes.Role(), "controller": controller.Role()} {
		for _, rule := range role {
			for _, verb := range rule.Verbs {
				called = append(called, strings.Join([]string{"Role", name, rule.Group, rule.Name, verb}, " "))
			}
		}
	}
	for documents := yaml.NewDecoder(strings.NewReader(rig.Exec(t, "", "helm", "template", chart, "--kube-version", "1.34", "--set", "image=x").OK())); ; {
		var d struct {
			Kind     string
			Metadata struct{ Name string }
			RoleRef  struct{ Kind string } `yaml:"roleRef"`
			Rules    []map[string][]string
		}
		err := documents.Decode(&d)
		if errors.Is(err, io.EOF) {
			break
		}
		rig.Check(t, err)
		rig.Equal(t, d.Metadata.Name+" is bound to a ClusterRole", d.RoleRef.Kind == "ClusterRole", false)
		for _, rule := range d.Rules {
			for _, verb := range rule["verbs"] {
				granted = append(granted, strings.Join(slices.Concat([]string{d.Kind, d.Metadata.Name}, rule["apiGroups"], rule["resources"], []string{verb}), " "))
			}
		}
	}
	slices.Sort(called)
	slices.Sort(granted)
	rig.Equal(t, "the chart's Roles", strings.Join(granted, "\n"), strings.Join(called, "\n"))
}

// TestChartMesh follows the chart's notes.
func TestChartMesh(t *testing.T) {
	t.Parallel()
	class := "data-" + strings.ToLower(rand.Text()[:6])
	space{t, "default"}.volumes(class, 3)
	s := space{t, install(t, "controller.enabled=false,mesh.resources=null,mesh.storageClassName="+class)}
	cloopd := func(args ...string) *rig.Command {
		return s.kubectl(append([]string{"exec", s.name + "-0", "--", "cloopd"}, args...)...)
	}
	voters := func(n int) {
		rig.Eventually(t, "the voters are ready", func() bool {
			status := cloopd("status", "--json")
			return status.Code() == 0 && len(slices.DeleteFunc(rig.JSON[api.Status](status).Nodes, func(n api.Node) bool { return n.Role != "voter" || n.State != "ready" })) == n
		})
	}
	voters(1)
	s.kubectl("create", "secret", "generic", s.name+"-join", "--from-file=invite=/dev/stdin").Input(cloopd("invite", "--voter", "--uses", "2").OK()).OK()
	s.kubectl("annotate", "pods", "--all", "look=again").OK() // else the kubelet takes up to a minute to see the Secret
	voters(3)
	s.kubectl("delete", "pod", s.name+"-2").OK()
	cloopd("executor", "add", s.name+"-0/pods", "--driver", "kubernetes", "--kubeconfig", "in-cluster", "--namespace", s.name+"-runs", "--cluster-network").OK()
	rig.Equal(t, "a run's output", cloopd("run", "--executor", "pods", "--image", need.Image, "--", "sh", "-c", "echo $CLOOP_NODE").OK(), s.name+"-0")
	s.kubectl("wait", "--for=create", "pod", s.name+"-2").OK()
	s.kubectl("wait", "--for=condition=Ready", "pod", s.name+"-2", "--timeout=2m").OK()
	voters(3)
}
