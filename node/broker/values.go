package broker

import (
	"bytes"

	"github.com/cloopd/cloopd/node/gitproxy"
	"github.com/cloopd/cloopd/node/kubemon"
	"github.com/cloopd/cloopd/node/modelrelay"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
)

// CheckValue vets the value of a secret. Its errors never quote it.
func CheckValue(c policy.Credential, value []byte) error {
	hidden := value
	if c.Kind == policy.SecretRegistry {
		hidden = policy.RegistryPassword(value)
	}
	switch {
	case len(value) > policy.MaxSecretBytes:
		return policy.Refuse(policy.TooLarge, "the value is %s, and the limit is %s", policy.Size(len(value)), policy.Size(policy.MaxSecretBytes))
	case len(bytes.TrimSpace(value)) == 0:
		return policy.Refuse(policy.Invalid, "the value is empty").Hint("pipe it in, or give --file FILE")
	case len(hidden) == 0:
		return policy.Refuse(policy.Invalid, "the value of a registry secret is USER:PASSWORD")
	case len(bytes.Join(bytes.Fields(hidden), nil)) < leak.MinLength:
		return policy.Refuse(policy.Invalid, "a value of fewer than %d characters cannot be kept out of logs", leak.MinLength).Hint("run --env passes a value that is no secret")
	case c.Kind == policy.SecretEnv:
		return policy.CheckEnv(map[string]string{"secret": string(value)})
	case c.Kind.Forge():
		return gitproxy.CheckValue(c, value)
	case c.Kind == policy.SecretModel:
		return modelrelay.CheckValue(c, value)
	case c.Kind == policy.SecretKubeconfig:
		return kubemon.CheckValue(c, value)
	}
	return nil
}
