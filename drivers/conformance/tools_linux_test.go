package conformance

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/sandbox"
	"github.com/cloopd/cloopd/test/need"
)

func TestSandboxRunsTheHostsTools(t *testing.T) {
	t.Parallel()
	for tool, script := range map[string]string{
		"git":     `git init -q . && echo x >f && git add f && git commit -qm works && git log --format=%s`,
		"python3": `python3 -c 'import getpass, multiprocessing, pty, ssl; pty.openpty(); getpass.getuser(); print(multiprocessing.Pool(1).apply(str, ["works"]))'`,
		"node":    `node -e 'require("os").userInfo(); process.stdout.write(require("child_process").execSync("echo works"))'`,
		"cargo":   `cargo new -q --vcs none works && cd works && cargo run -q --offline >/dev/null && echo works`,
		"go":      `go mod init example.com/m && echo 'package main; func main() { println("works") }' >m.go && go run . 2>&1`,
	} {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			if _, err := exec.LookPath(tool); err != nil {
				need.Missing(t, tool)
			}
			b := sandboxBed(t, sandbox.Config{})
			b.expect(drivers.Job{Argv: sh(script), Cache: b.folder()}, "works\n")
		})
	}
}

func TestSandboxShowsToolsUnderAHomeWithoutCredentials(t *testing.T) {
	home := publicDir(t)
	for program, data := range map[string]string{
		".cargo/bin/rustup":                         "$RUSTUP_HOME/settings.toml",
		".pyenv/shims/shimmed":                      "$H/.pyenv/versions/3/data",
		".nvm/versions/node/v20/bin/noded":          "$H/.nvm/versions/node/v20/include/node/data",
		"miniconda/condabin/condad":                 "$H/miniconda/conda-meta/data",
		".local/bin/piped":                          "$PYTHONUSERBASE/lib/python3/data",
		".local/share/pipx/venvs/linked/bin/linked": "$H/.local/share/pipx/venvs/linked/lib/data",
		".local/share/single/versions/1.0":          "/dev/null",
		"go/bin/built":                              "/dev/null",
	} {
		writeFile(t, filepath.Join(home, program), "#!/bin/sh\ncat "+data, 0o755)
		if data != "/dev/null" {
			writeFile(t, strings.NewReplacer("$H", home, "$RUSTUP_HOME", home+"/.rustup", "$PYTHONUSERBASE", home+"/.local").Replace(data), "", 0o644)
		}
	}
	must(t, os.Symlink("../share/pipx/venvs/linked/bin/linked", home+"/.local/bin/linked"))
	must(t, os.Symlink(home+"/.local/share/single/versions/1.0", home+"/.local/bin/single"))
	for _, secret := range []string{
		".ssh/id_ed25519", ".npmrc", ".cargo/credentials.toml", ".nvm/versions/node/v20/etc/npmrc", "miniconda/.condarc",
		".local/share/keyrings/login", ".local/share/single/token", "go/pkg/mod/private.go", "lib/notes",
	} {
		writeFile(t, filepath.Join(home, secret), "SECRET", 0o644)
	}
	must(t, os.Symlink(home+"/.npmrc", home+"/.local/bin/not-a-program"))
	path := os.Getenv("PATH")
	for _, dir := range []string{"", "/.cargo/bin", "/.pyenv/shims", "/.nvm/versions/node/v20/bin", "/miniconda/condabin", "/.local/bin", "/go/bin", "/bin"} {
		path = home + dir + ":" + path
	}
	must(t, os.Mkdir(home+"/bin", 0o755))
	t.Setenv("HOME", home)
	t.Setenv("PATH", path)
	t.Setenv("RUSTUP_HOME", "")

	sandboxBed(t, sandbox.Config{}).expect(drivers.Job{Env: []string{"H=" + home}, Argv: sh(`
		for tool in rustup shimmed noded condad piped linked single built; do $tool || echo $tool fails; done
		grep -rl SECRET $H; :`)}, "")
}
