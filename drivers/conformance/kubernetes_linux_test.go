package conformance

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/drivers/kube"
	"github.com/cloopd/cloopd/drivers/kubernetes"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
)

// cluster is the folder of test/testbed/cluster.sh. Under that script the suite runs on the kubernetes driver alone.
func cluster() string { return os.Getenv("CLOOPD_TEST_CLUSTER") }

// onKubernetes is all that eachDriver runs, but for the tests of what a Pod is documented to lack: a cache that
// lasts, a PID limit, a disk limit that is kept at once, an end at once when its shim dies, and a host user.
const onKubernetes = `^Test(OutputAndExitCode|CommandSearch|Workspace|Environment|BadJobsAreRefused|LongFolderPath|Stdin.*|UnreadStdin.*|Terminal.*|Resize|LogCap|WaitLog|` +
	`ExitLeavesNoDescendant|Signal.*|Stop|Timeout.*|Fence|PassedFence.*|WorkloadOutlivesTheDaemon|Adopt.*|Destroy|Door|Attach(Is|Input|Ends).*|Lease.*|LimitMemory|LimitCPUs|WhatIsUnenforced.*|Pod.*)$`

func kubernetesDriver(dir string) *kubernetes.Driver {
	d := kubernetes.New(kubernetes.Config{
		Dir: dir, Node: dir, Init: filepath.Join(cluster(), "init"),
		ExecutorDef: policy.ExecutorDef{ExecutorOptions: policy.ExecutorOptions{Kubernetes: policy.Kubernetes{Namespace: "test-runs", ClusterNetwork: true}}},
		Access: func(context.Context, string) (kube.Access, error) {
			ca, errCA := os.ReadFile(filepath.Join(cluster(), "crt"))
			token, errToken := os.ReadFile(filepath.Join(cluster(), "runs.token"))
			return kube.Access{Server: "https://127.0.0.1", CA: ca, Token: string(token)}, errors.Join(errCA, errToken)
		},
	})
	d.Detect(context.Background())
	return d
}

func kubernetesBed(t testing.TB) bed {
	_, err := staticInit()
	must(t, err)
	b := newBed(t, kubernetesDriver(t.TempDir()))
	b.image = need.Image
	return b
}

func (b bed) inPod() bool { return b.driver.Name() == policy.DriverKubernetes }

func onPods(t *testing.T, test func(b bed)) {
	if cluster() != "" {
		eachDriver(t, test)
	}
}

// podInit returns the PID of the init of the attempt's Pod, once there is one.
func (a attempt) podInit() (pid int) {
	var record struct{ Name string }
	data, err := os.ReadFile(filepath.Join(a.job.Dir, "kubernetes.json"))
	must(a, errors.Join(err, json.Unmarshal(data, &record)))
	uid, err := exec.Command("kubectl", "-n", "test-runs", "wait", "--for=create", "pod", record.Name, "-o", "jsonpath={.metadata.uid}").Output()
	must(a, err)
	a.eventually("the Pod's init runs", func() bool {
		for _, candidate := range processes("/cloop/init\x00pod\x00") {
			if groups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", candidate)); len(uid) > 0 && bytes.Contains(groups, uid) {
				pid = candidate
			}
		}
		return pid != 0
	})
	return pid
}

func TestPodThatEndsUnderItsRun(t *testing.T) {
	onPods(t, func(b bed) {
		f := b.startFamily(drivers.Job{}, `wait`)
		must(b, syscall.Kill(f.podInit(), syscall.SIGKILL))
		if r := f.wait(); r.Signal != int(syscall.SIGKILL) || !strings.Contains(r.Message, "the Pod ended") {
			b.Errorf("got %+v", r)
		}
		f.expectNoneLeft()
	})
}

func TestPodKeepsItsFenceWithoutTheShim(t *testing.T) {
	onPods(t, func(b bed) {
		began := host.Uptime()
		b.run(drivers.Job{Argv: sh(`:`)})
		f := b.startFamily(drivers.Job{Fence: host.Uptime() + 5*time.Second + 2*(host.Uptime()-began)}, `wait`)
		pid, _ := f.helpers()
		must(b, syscall.Kill(pid, syscall.SIGSTOP))
		b.eventually("the workload has ended", func() bool { return len(processes(f.tag)) == 0 })
		must(b, syscall.Kill(pid, syscall.SIGCONT))
		if r := f.wait(); !r.Fenced {
			b.Errorf("got %+v", r)
		}
	})
}

func TestPodOutlivesItsStream(t *testing.T) {
	onPods(t, func(b bed) {
		dir := b.folder()
		a := b.start(drivers.Job{Workspace: dir, Stdin: true, Argv: sh(`i=0; while [ $i -lt 3 ]; do
			seq 100000 & kill -9 $(ps | awk '/init [r]elay$/ {print $1}'); wait; echo round $((i+=1)); read line; done; echo done >f`)})
		var want strings.Builder
		for round := range 3 {
			for i := range 100000 {
				fmt.Fprintln(&want, i+1)
			}
			fmt.Fprintln(&want, "round", round+1)
			a.await(fmt.Sprint("round ", round+1))
			a.send("\n", false)
		}
		r := a.wait()
		if file, _ := os.ReadFile(dir + "/f"); r.Code != 0 || r.stdout != want.String() || string(file) != "done\n" || strings.Count(fmt.Sprint(r.notes), "resumed") != 3 {
			b.Errorf("got %+v, %q, %d of %d bytes, the notes %q and the file %q", r.Exit, r.stderr, len(r.stdout), want.Len(), r.notes, file)
		}
	})
}

func TestPodChangesAreBounded(t *testing.T) {
	onPods(t, func(b bed) {
		dir := b.folder()
		b.expectOutOfDisk(drivers.Job{Workspace: dir}, `touch a-first; fill f 5`, drivers.CodeFailure)
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			b.Errorf("a part of the changes came back: %v, %v", left, err)
		}
	})
}
