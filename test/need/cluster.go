package need

import (
	"bufio"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// Cluster runs the API server of test/testbed/kubernetes.sh until the test ends, and returns the path of its admin's kubeconfig.
// Launch starts the script, so it can do that inside a network namespace.
func Cluster(t testing.TB, launch func(*exec.Cmd) error) (kubeconfig string) {
	t.Helper()
	free, errPort := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	module, errModule := exec.Command("go", "env", "GOMOD").Output()
	dir, errDir := os.MkdirTemp("", "cluster") // short, for its sockets' sake
	if err := errors.Join(errPort, errModule, errDir); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	free.Close()
	script := exec.Command(filepath.Join(filepath.Dir(string(module)), "test/testbed/kubernetes.sh"), dir, strconv.Itoa(free.Addr().(*net.TCPAddr).Port))
	stdin, errIn := script.StdinPipe()
	stdout, errOut := script.StdoutPipe()
	if err := errors.Join(errIn, errOut, launch(script)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { stdin.Close(); _ = script.Wait() })
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	if program, lacks := strings.CutPrefix(strings.TrimSpace(line), "lacks "); lacks {
		Missing(t, program)
	} else if line != "ready\n" {
		log, _ := os.ReadFile(filepath.Join(dir, "log"))
		t.Fatalf("the API server did not start: %s", log[max(0, len(log)-2000):])
	}
	return filepath.Join(dir, "kubeconfig")
}
