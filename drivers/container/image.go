package container

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/cloopd/cloopd/policy"
)

// image is one that the engine has.
type image struct {
	object
	// digest is REPOSITORY@DIGEST, or the ID of an image that no registry has given.
	digest string
}

// resolve finds the job's image, pulls it if it is missing, and checks its signature.
func (b *box) resolve(ctx context.Context) (image, error) {
	name := b.Image.String()
	found, err := b.Engine.inspect(ctx, "image", name)
	if isMissing(err) {
		if b.Job.Images.NeverPull {
			return image{}, fmt.Errorf("the node lacks the image %s, and the setting image-never-pull is on; on the node, run %s pull %[1]s", name, b.Engine.name())
		}
		if err = b.pull(ctx, name); err == nil {
			found, err = b.Engine.inspect(ctx, "image", name)
		}
	}
	if err != nil {
		return image{}, err
	}
	digests := digestsOf(b.Image, found.RepoDigests)
	if b.Job.Images.Key == "" {
		return image{found, append(digests, found.ID)[0]}, nil
	}
	err = fmt.Errorf("the image %s came from no registry, so it has no signature, which the setting image-key requires", name)
	// An index and the manifest in it are two digests of one image, and either may be the signed one.
	if i := slices.IndexFunc(digests, func(digest string) bool { return b.wasVerified(digest) }); i >= 0 {
		return image{found, digests[i]}, nil
	}
	for _, digest := range digests {
		if err = b.verify(ctx, digest); err == nil {
			return image{found, digest}, nil
		}
	}
	return image{}, err
}

// digestsOf returns those of an image's digests that go with the name by which it was found.
func digestsOf(name policy.Image, all []string) (digests []string) {
	if name.Digest != "" {
		return []string{name.String()}
	}
	for _, text := range all {
		if other, err := policy.ParseImage(text); err == nil && other.Repository == name.Repository && other.Digest != "" {
			digests = append(digests, other.String())
		}
	}
	return digests
}

func (b *box) pull(ctx context.Context, name string) error {
	b.note("pulling " + name)
	progress := &lines{each: func(line string) { b.note("pull: " + line) }}
	cmd := b.Engine.command(ctx, "pull", name)
	cmd.Stdout, cmd.Stderr = progress, progress
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("cannot pull %s: %s", name, cmp.Or(progress.last(), err.Error()))
	}
	return nil
}

// mark is the name of the file which says that the job's key has verified the digest.
func (b *box) mark(digest string) string { return policy.DeriveID(52, b.Job.Images.Key, digest) }

func (b *box) wasVerified(digest string) bool {
	_, err := os.Stat(filepath.Join(string(b.State), signedDir, b.mark(digest)))
	return err == nil
}

// verify checks the signature of a digest, and leaves its mark.
func (b *box) verify(ctx context.Context, digest string) error {
	b.note("verifying the signature of " + digest)
	if _, err := b.Cosign.Verify(ctx, b.Job.Images.Key, digest); err != nil {
		return err
	}
	dir, err := b.State.folder(signedDir)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, b.mark(digest)), nil, 0o600)
}
