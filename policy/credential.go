package policy

import (
	"bytes"
	"path"
	"slices"
	"strings"
)

// CredentialHead is how much of a file's start LooksLikeCredential needs.
const CredentialHead = 2048

// LooksLikeCredential reports whether an untracked file should stay on the
// user's machine, judging by its slash-separated path and its first bytes.
func LooksLikeCredential(name string, head []byte) bool {
	name = "/" + strings.ToLower(name)
	base, ext := path.Base(name), path.Ext(name)
	switch {
	case holdsPrivateKey(head):
		return true
	case slices.Contains([]string{".example", ".sample", ".template", ".dist", ".pub"}, ext):
		return false
	case strings.HasPrefix(base, ".env."), strings.Contains(name, "/.ssh/"), strings.Contains(name, "/.gnupg/"),
		strings.HasSuffix(name, "/.aws/credentials"), strings.HasSuffix(name, "/.kube/config"),
		strings.HasSuffix(name, "/.docker/config.json"), strings.HasSuffix(name, ".tfstate.backup"):
		return true
	}
	return slices.Contains([]string{".env", ".key", ".p12", ".pfx", ".ppk", ".jks", ".keystore", ".kdbx", ".kubeconfig", ".tfstate"}, ext) ||
		slices.Contains([]string{
			".envrc", ".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials", ".htpasswd", ".vault-token",
			"id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "id_ecdsa_sk", "id_ed25519_sk",
			"credentials.json", ".credentials.json", "credentials.toml", "kubeconfig",
		}, base) ||
		// A .pem file is as often a certificate as a key.
		(ext == ".pem" && (!bytes.Contains(head, []byte("-----BEGIN CERTIFICATE")) || len(head) >= CredentialHead))
}

// holdsPrivateKey finds a key in armour, or in a cloud account's JSON file, but
// not the source code of a program that mentions one.
func holdsPrivateKey(head []byte) bool {
	for line := range bytes.Lines(head) {
		if bytes.HasPrefix(line, []byte("-----BEGIN ")) && bytes.Contains(line, []byte("PRIVATE KEY")) {
			return true
		}
	}
	return bytes.HasPrefix(head, []byte("{")) && bytes.Contains(head, []byte(`"private_key"`)) && bytes.Contains(head, []byte("-----BEGIN "))
}
