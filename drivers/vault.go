package drivers

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/policy"
)

// An attempt's place in memory is a folder with a name that nobody can foresee, since all users may write beside it.
const (
	vaultPrefix = "cloopd-vault-"
	// vaultLink, in the attempt's folder, leads to it.
	vaultLink = "vault"
	// In it are the daemon's own folder and the one that the box is shown.
	vaultOwn, vaultShown = "node", "secrets"
)

// Vault returns a folder in memory, of mode 0700, that no box sees. It is made by
// the first call for jobDir, which must exist, and removed with the attempt.
func Vault(jobDir string) (string, error) { return inVault(jobDir, vaultOwn) }

// SecretsDir returns the folder of an attempt's secret files, as a workload with or without a box sees it.
func SecretsDir(jobDir string, isolated bool) (string, error) {
	if isolated {
		return BoxSecrets, nil
	}
	return inVault(jobDir, vaultShown)
}

func inVault(jobDir, name string) (string, error) {
	top, err := findVault(jobDir)
	if top == "" && err == nil {
		top, err = makeVault(filepath.Clean(jobDir))
	}
	if err != nil {
		return "", fmt.Errorf("make a folder for secrets: %w", err)
	}
	return filepath.Join(top, name), nil
}

// findVault returns "" if there is none. After a reboot the name may be anybody's, so it checks the owner.
func findVault(jobDir string) (string, error) {
	link := filepath.Join(jobDir, vaultLink)
	top, err := os.Readlink(link)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", nil
	case err != nil:
		return "", err
	case strings.HasPrefix(filepath.Base(top), vaultPrefix) && isOwnFolder(top):
		return top, nil
	}
	return "", os.RemoveAll(link)
}

func isOwnFolder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir() && info.Mode()&0o066 == 0 && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// vaultsOf is how the names of one node's vaults begin. A random word and the attempt's name follow.
func vaultsOf(attemptsDir string) string {
	return vaultPrefix + policy.DeriveID(16, filepath.Clean(attemptsDir)) + "-"
}

func makeVault(jobDir string) (string, error) {
	memory, err := host.MemoryDir()
	if err != nil {
		return "", err
	}
	top := filepath.Join(memory, vaultsOf(filepath.Dir(jobDir))+rand.Text()+"-"+filepath.Base(jobDir))
	if err := os.Mkdir(top, 0o700); err != nil {
		return "", err
	}
	shown := filepath.Join(top, vaultShown)
	if err = errors.Join(os.Mkdir(filepath.Join(top, vaultOwn), 0o700), os.Mkdir(shown, 0o700), os.Chmod(shown, 0o755)); err == nil {
		err = os.Symlink(top, filepath.Join(jobDir, vaultLink))
	}
	if err == nil {
		return top, nil
	}
	_ = os.RemoveAll(top)            // or a sweep does
	if errors.Is(err, fs.ErrExist) { // another call was faster
		return os.Readlink(filepath.Join(jobDir, vaultLink))
	}
	return "", err
}

// WipeSecrets removes an attempt's secret files, if it has any.
func WipeSecrets(jobDir string) error { return removeFromVault(jobDir, vaultShown) }

// RemoveVault removes those and the daemon's own folder.
func RemoveVault(jobDir string) error { return removeFromVault(jobDir, "") }

func removeFromVault(jobDir, name string) error {
	top, err := findVault(jobDir)
	if top == "" {
		return err
	}
	return RemoveAll(filepath.Join(top, name))
}

// SweepVaults removes the vaults of the attempts directly in attemptsDir that keep does not want, even if their folders are gone.
func SweepVaults(attemptsDir string, keep func(jobDir string) bool) error {
	memory, err := host.MemoryDir()
	if err != nil {
		return nil // there can be none
	}
	entries, err := os.ReadDir(memory)
	errs, prefix := []error{err}, vaultsOf(attemptsDir)
	for _, entry := range entries {
		rest, ours := strings.CutPrefix(entry.Name(), prefix)
		_, attempt, _ := strings.Cut(rest, "-")
		if top := filepath.Join(memory, entry.Name()); ours && isOwnFolder(top) && !keep(filepath.Join(attemptsDir, attempt)) {
			errs = append(errs, RemoveAll(top))
		}
	}
	return errors.Join(errs...)
}

// ShowsVaults reports whether a box that is lent the host's folder could look into other attempts' vaults.
// Only a root daemon's boxes are of another user than the vaults.
func ShowsVaults(folder string) bool {
	memory, err := host.MemoryDir()
	holds := strings.HasPrefix(memory+"/", strings.TrimSuffix(folder, "/")+"/")
	return err == nil && (holds && os.Geteuid() != 0 || strings.HasPrefix(folder, filepath.Join(memory, vaultPrefix)))
}

// LackOfVaults returns a driver's Capabilities.Unenforced, with secrets added if this host cannot keep them off its disks.
func LackOfVaults(unenforced map[string]string) map[string]string {
	all := map[string]string{}
	if _, err := host.MemoryDir(); err != nil {
		all[policy.FeatureSecrets] = err.Error()
	}
	maps.Copy(all, unenforced)
	return all
}
