package kubernetes

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// image returns the name that goes into the Pod. Under a key that is the digest which cosign has verified, so
// nothing of an unsigned image runs. It asks no transparency log.
func (p *plan) image(ctx context.Context, note func(string)) (policy.Image, error) {
	image, err := policy.ParseImage(p.Job.Image)
	if err != nil || p.Cosign == "" {
		return image, err
	}
	note("verifying the signature of " + image.String())
	cmd := exec.CommandContext(ctx, p.Cosign, "verify", "--key=env://CLOOP_IMAGE_KEY", "--insecure-ignore-tlog=true", image.String())
	var complaints bytes.Buffer
	cmd.Env, cmd.Stderr = append(slices.Clip(p.CosignEnv), "CLOOP_IMAGE_KEY="+strings.TrimSpace(p.Job.Images.Key)+"\n"), &complaints
	output, err := cmd.Output()
	var claims []struct {
		Critical struct {
			Image struct {
				Digest string `json:"docker-manifest-digest"`
			}
		}
	}
	if err != nil || json.Unmarshal(output, &claims) != nil || len(claims) == 0 {
		said := strings.TrimSpace(complaints.String())
		return image, fmt.Errorf("the image %s is not signed by the key of the setting image-key: %s", image, policy.Note(said[strings.LastIndexByte(said, '\n')+1:]))
	}
	return policy.ParseImage(image.Repository + "@" + cmp.Or(image.Digest, claims[0].Critical.Image.Digest))
}

// digestOf returns what ran, given the name in the Pod and the ID that the kubelet reports.
func digestOf(image policy.Image, id string) string {
	if image.Digest != "" {
		return image.String()
	}
	if _, rest, prefixed := strings.Cut(id, "://"); prefixed {
		id = rest
	}
	return policy.Note(id)
}
