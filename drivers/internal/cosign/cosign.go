// Package cosign has that program check the signature of an image.
package cosign

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// ErrMissing is the refusal of a node that has no cosign.
var ErrMissing = errors.New("the setting image-key requires a signature, and cosign is not on the node's PATH; install it")

// Program is cosign, with the environment in which it finds a registry's credentials.
type Program struct {
	Path string
	Env  []string
}

// Verify returns the digest that the public key has signed. It asks the image's registry, and no transparency log.
func (p Program) Verify(ctx context.Context, key, image string) (digest string, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var complaints bytes.Buffer
	cmd := exec.CommandContext(ctx, p.Path, "verify", "--key=env://CLOOP_IMAGE_KEY", "--insecure-ignore-tlog=true", image)
	cmd.Dir, cmd.Stderr, cmd.WaitDelay = "/", &complaints, 2*time.Second
	cmd.Env = append(slices.Clip(p.Env), "CLOOP_IMAGE_KEY="+strings.TrimSpace(key)+"\n")
	output, err := cmd.Output()
	var claims []struct {
		Critical struct {
			Image struct {
				Digest string `json:"docker-manifest-digest"`
			}
		}
	}
	if err == nil && json.Unmarshal(output, &claims) == nil && len(claims) > 0 {
		return claims[0].Critical.Image.Digest, nil
	} else if ctx.Err() != nil {
		return "", fmt.Errorf("cosign did not finish with the signature of %s: %w", image, ctx.Err())
	}
	said := strings.TrimSpace(complaints.String())
	return "", fmt.Errorf("the image %s is not signed by the key of the setting image-key: %s", image,
		policy.Note(cmp.Or(said[strings.LastIndexByte(said, '\n')+1:], "cosign gave no reason")))
}
