package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// systemPaths are shown wherever the host has them.
func systemPaths() []string {
	return []string{"/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store", "/sys/devices/system"}
}

// systemSecrets are where system folders commonly hold credentials.
func systemSecrets() []string {
	return []string{
		"/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/krb5.keytab", "/etc/ssl/private", "/etc/pki/tls/private",
		"/etc/letsencrypt", "/etc/wireguard", "/etc/kubernetes", "/etc/rancher", "/etc/docker", "/etc/cloopd", "/etc/environment",
		"/etc/gitconfig", "/etc/npmrc", "/etc/pip.conf", "/etc/conda/.condarc", "/etc/apt/auth.conf", "/etc/apt/auth.conf.d",
		"/usr/etc/npmrc", "/usr/local/etc/npmrc",
	}
}

// secretNames are where a folder of tools or data commonly holds credentials.
func secretNames() []string {
	return []string{
		".ssh", ".gnupg", ".aws", ".kube", ".docker", ".netrc", ".git-credentials", ".env", ".npmrc", ".pypirc", ".condarc",
		"credentials", "credentials.toml", "pip.conf", "etc/npmrc",
	}
}

// view is what boxes show of the host. All its paths are free of symbolic links.
type view struct {
	hidden []string
	// shown holds no path that lies below another.
	shown []string
	// aliases maps paths that the host reaches through links to where they lead.
	aliases map[string]string
	// secrets are covered whenever they exist.
	secrets []string
}

func newView(hide []string, secrets ...string) *view {
	v := &view{aliases: map[string]string{}, secrets: systemSecrets()}
	for _, path := range hide {
		v.hidden = append(v.hidden, resolve(path))
	}
	for _, path := range secrets {
		v.secrets = append(v.secrets, resolve(path))
	}
	for _, path := range systemPaths() {
		_ = v.add(path) // no host has them all
	}
	return v
}

// resolve returns path made absolute and free of links, as far as it exists.
func resolve(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve(parent), filepath.Base(path))
	}
	return path
}

func (v *view) shows(path string) bool {
	return within(path, v.shown...) && !within(path, v.hidden...)
}

// add shows the absolute, clean path, unless it is hidden.
func (v *view) add(path string) error {
	resolved, err := showable(path)
	if err != nil || within(resolved, v.hidden...) {
		return err
	}
	if resolved != path {
		v.aliases[path] = resolved
	}
	if !within(resolved, v.shown...) {
		v.shown = append(slices.DeleteFunc(v.shown, func(old string) bool { return within(old, resolved) }), resolved)
	}
	return nil
}

// addGuarded shows path without the credentials that may lie in it.
func (v *view) addGuarded(path string) error {
	if err := v.add(path); err != nil {
		return err
	}
	resolved := resolve(path)
	for _, name := range secretNames() {
		if secret := filepath.Join(resolved, name); !slices.Contains(v.secrets, secret) {
			v.secrets = append(v.secrets, secret)
		}
	}
	return nil
}

// showable returns path free of links, if it exists and a box has room for it.
func showable(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if err == nil && (reserved(path) || reserved(resolved)) {
		err = fmt.Errorf("a sandbox has its own %s", path)
	}
	return resolved, err
}

// mounts returns the view as the host is now. A stranger, who owns nothing on
// the host and is in no group, needs no cover over what others may not read.
func (v *view) mounts(stranger bool) []mount {
	var mounts []mount
	for _, path := range v.shown {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			mounts = append(mounts, mount{readOnlyTree, path, path})
		} else if err == nil {
			mounts = append(mounts, mount{readOnlyFile, path, path})
		}
	}
	for path, resolved := range v.aliases {
		mounts = append(mounts, mount{symlink, resolved, path})
	}
	for _, path := range v.hidden {
		if within(path, v.shown...) {
			mounts = append(mounts, mount{Kind: coveredTree, Target: path})
		}
	}
	for _, path := range v.secrets {
		switch info, err := os.Stat(path); {
		case err != nil || !v.shows(path) || stranger && info.Mode()&0o005 == 0:
		case info.IsDir():
			mounts = append(mounts, mount{Kind: coveredTree, Target: path})
		default:
			mounts = append(mounts, mount{Kind: coveredFile, Target: path})
		}
	}
	return mounts
}
