// Package rules holds the rules of the repository's layout.
package rules

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	root   = "../.."
	module = "github.com/cloopd/cloopd/"
)

// folders maps each folder that may hold Go code to the others that it may import.
var folders = map[string][]string{
	"policy":     {},
	"transport":  {},
	"consensus":  {"policy"},
	"drivers":    {"policy"},
	"node":       {"policy", "transport", "consensus", "drivers"},
	"cmd/cloopd": {"policy", "transport", "consensus", "drivers", "node"},
	"deploy":     {},
	"test":       {"policy", "transport", "consensus", "drivers", "node", "cmd/cloopd", "deploy"},
}

// nodeLayers orders the packages of node. Each may import only those of the layers before its own.
var nodeLayers = [][]string{
	{"node/api", "node/checkout", "node/dashboard", "node/datadir", "node/harness", "node/loan", "node/machine", "node/workspace", "node/gitproxy/pack", "node/gitproxy/github"},
	{"node/client", "node/mesh", "node/egress", "node/gitproxy", "node/kubemon", "node/modelrelay"},
	{"node/broker", "node/dev", "node/offline", "node/pool", "node/scheduler", "node/store", "node/upgrade"},
	{"node/door", "node/install", "node/controller"},
	{"node/executor", "node/replica"},
	{"node/server"},
	{"node/web"},
	{"node"},
}

// folderOf returns the entry of folders that holds path, or "".
func folderOf(path string) string {
	for folder := range folders {
		if strings.HasPrefix(path+"/", folder+"/") {
			return folder
		}
	}
	return ""
}

func layerOf(pkg string) int {
	return slices.IndexFunc(nodeLayers, func(layer []string) bool { return slices.Contains(layer, pkg) })
}

// allowed reports whether pkg, or with inTest its tests, may import another package of the module.
func allowed(pkg, imported string, inTest bool) bool {
	from, to := folderOf(pkg), folderOf(imported)
	switch {
	case pkg == imported, inTest && slices.Contains([]string{"test/netlab", "test/need", "test/lender", "test/manual"}, imported):
		return true
	case pkg == "node/api":
		return imported == "policy"
	case from == "node" && to == "node":
		return layerOf(imported) < layerOf(pkg)
	}
	return from == to || slices.Contains(folders[from], to)
}

// imports maps each package to what it imports on one system, by the given fields of go list.
func imports(t *testing.T, system, fields string) map[string][]string {
	t.Helper()
	goFiles(t)
	var stderr bytes.Buffer
	cmd := exec.Command("go", "list", "-e", "-f", "{{.ImportPath}} "+fields, "./...")
	cmd.Dir, cmd.Env, cmd.Stderr = root, append(os.Environ(), "GOOS="+system), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go list: %v: %s", err, &stderr)
	}
	graph := map[string][]string{}
	for line := range strings.Lines(strings.NewReplacer("[", "", "]", "").Replace(string(out))) {
		words := strings.Fields(line)
		graph[strings.TrimPrefix(words[0], module)] = words[1:]
	}
	if _, ok := graph["policy"]; !ok {
		t.Fatalf("go list does not see the module: %s", out)
	}
	return graph
}

// goFiles lists the repository's Go files. Looking at them also tells go test when a cached result is out of date.
func goFiles(t *testing.T) (files []string) {
	t.Helper()
	tree := os.DirFS(root)
	err := fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir() && path != "." && entry.Name()[0] == '.':
			return fs.SkipDir
		case filepath.Ext(path) == ".go":
			files = append(files, path)
			_, err = fs.Stat(tree, path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestImports(t *testing.T) {
	for _, system := range []string{"linux", "darwin"} {
		for fields, inTest := range map[string]bool{"{{.Imports}}": false, "{{.TestImports}} {{.XTestImports}}": true} {
			for pkg, paths := range imports(t, system, fields) {
				if folderOf(pkg) == "node" && layerOf(pkg) < 0 {
					t.Errorf("%s has no place in nodeLayers", pkg)
				}
				for _, path := range paths {
					if imported, ours := strings.CutPrefix(path, module); ours && !allowed(pkg, imported, inTest) {
						t.Errorf("%s may not import %s (on %s; in a test: %v)", pkg, imported, system, inTest)
					}
				}
			}
		}
	}
}

func TestPolicyImportsNoIO(t *testing.T) {
	for _, path := range imports(t, "linux", "{{.Imports}}")["policy"] {
		if slices.Contains([]string{"os", "os/exec", "syscall", "net", "net/http", "log", "log/slog", "crypto/rand", "math/rand", "math/rand/v2"}, path) {
			t.Errorf("policy imports %s, and must stay pure", path)
		}
	}
}

func TestGoCodeLivesInItsFolders(t *testing.T) {
	for _, file := range goFiles(t) {
		if folderOf(file) == "" {
			t.Errorf("%s is outside the folders that may hold Go code", file)
		}
	}
}

func TestRulesRefuseImportsInTheWrongDirection(t *testing.T) {
	for _, edge := range [][2]string{
		{"policy", "transport"}, {"drivers/git", "consensus"}, {"node/api", "transport"},
		{"node/mesh", "node/client"}, {"node/server", "node"}, {"transport", "test/netlab"},
	} {
		if allowed(edge[0], edge[1], false) {
			t.Errorf("%s may import %s", edge[0], edge[1])
		}
	}
}
