package kubernetes

import (
	"cmp"
	"context"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// image returns the name that goes into the Pod. Under a key that is the digest which cosign has verified, so
// nothing of an unsigned image runs.
func (p *plan) image(ctx context.Context, note func(string)) (policy.Image, error) {
	image, err := policy.ParseImage(p.Job.Image)
	if err != nil || p.Cosign.Path == "" {
		return image, err
	}
	note("verifying the signature of " + image.String())
	signed, err := p.Cosign.Verify(ctx, p.Job.Images.Key, image.String())
	if err != nil {
		return image, err
	}
	return policy.ParseImage(image.Repository + "@" + cmp.Or(image.Digest, signed))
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
