//go:build linux

// Package kubernetes tests the built binary on the real cluster of test/testbed/cluster.sh, which make test-kubernetes starts.
package kubernetes

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

const (
	// image is deploy/image's, and has git.
	image = "localhost/cloopd:1"
	chart = "../../deploy/helm/cloopd"
	// nodeIP is where Pods reach the tests' own nodes.
	nodeIP = "10.200.0.1"
)

func TestMain(m *testing.M) { rig.Main(m) }

// clusterFile returns the path of one of the cluster's files.
func clusterFile(t testing.TB, name string) string {
	dir := os.Getenv("CLOOPD_TEST_CLUSTER")
	if dir == "" {
		need.Missing(t, "the cluster of make test-kubernetes")
	}
	return filepath.Join(dir, name)
}

// space is a namespace, as the cluster's admin sees it.
type space struct {
	testing.TB
	name string
}

func (s space) kubectl(args ...string) *rig.Command {
	return rig.Exec(s, "", "kubectl", append([]string{"--kubeconfig", clusterFile(s, "admin"), "--namespace", s.name}, args...)...)
}

func (s space) apply(format string, args ...any) {
	s.Helper()
	s.kubectl("apply", "-f", "-").Input("---\n" + strings.ReplaceAll(fmt.Sprintf(format, args...), "\t", " ")).OK()
}

func (s space) get(what, jsonPath string) string {
	s.Helper()
	return s.kubectl(append([]string{"get", "-o", "jsonpath=" + jsonPath}, strings.Fields(what)...)...).OK()
}

func (s space) awaitNone(what string) {
	s.Helper()
	rig.Eventually(s, "no "+what+" are left in "+s.name, func() bool { return s.get(what, "{.items[*].metadata.name}") == "" })
}

// install makes a release of the chart for one test, in a namespace of its own, and returns the release's name.
func install(t testing.TB, values string) string {
	name := "t" + strings.ToLower(rand.Text()[:6])
	rig.Exec(t, "", "helm", "--kubeconfig", clusterFile(t, "admin"), "install", name, chart, "--namespace", name, "--create-namespace", "--set", "image="+image+","+values).OK()
	t.Cleanup(func() { // its Pods would slow the tests that follow
		rig.Check(t, exec.Command("kubectl", "--kubeconfig", clusterFile(t, "admin"), "delete", "namespace", "--wait=false", "--ignore-not-found", name, name+"-runs", name+"-pools").Run())
	})
	return name
}

// kubeconfig returns that of one of the namespace's service accounts.
func (s space) kubeconfig(account string) string {
	template, err := os.ReadFile(clusterFile(s, "runs"))
	rig.Check(s, err)
	before, _, _ := strings.Cut(string(template), "token: ")
	return before + "token: " + s.kubectl("create", "token", account).OK() + "}}]\n"
}

// volumes offers folders of this machine to the claims of a storage class.
func (s space) volumes(class string, n int) {
	for i := range n {
		dir := clusterFile(s, fmt.Sprint(class, "-", i))
		rig.Check(s, errors.Join(os.Mkdir(dir, 0o755), os.Chown(dir, drivers.SpareID, drivers.SpareID)))
		s.apply(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {
			storageClassName: %s, capacity: {storage: 100Gi}, accessModes: [ReadWriteOnce], hostPath: {path: %s}}}`, filepath.Base(dir), class, dir)
	}
}
