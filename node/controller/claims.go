package controller

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/cloopd/cloopd/drivers/kube"
)

func (k *keeper) maxVolumes() int {
	if k.Spec.Cache == nil {
		return 0
	}
	return cmp.Or(k.Spec.Cache.MaxVolumes, 2*k.Spec.MaxRunners)
}

// unused lists the claims that no runner has, the most recently used first.
func (k *keeper) unused() []kube.Named {
	claims := slices.DeleteFunc(slices.Clone(k.claims), func(claim kube.Named) bool {
		return slices.ContainsFunc(k.pods, func(p kube.Pod) bool { return p.Annotations[annotationClaim] == claim.Name && !p.Ended() })
	})
	slices.SortFunc(claims, func(a, b kube.Named) int {
		return cmp.Compare(b.Annotations[annotationUsed], a.Annotations[annotationUsed])
	})
	return claims
}

// trimClaims deletes unused claims, the longest unused first, until no more than most are left.
func (k *keeper) trimClaims(ctx context.Context, most int) {
	for _, claim := range slices.Backward(k.unused()) {
		if len(k.claims) <= most {
			return
		}
		err := k.client.Delete(ctx, kube.Claims, claim.Name)
		if k.warn(err); err == nil {
			k.claims = slices.DeleteFunc(k.claims, func(other kube.Named) bool { return other.Name == claim.Name })
		}
	}
}

// claimFor returns one of the project's own claims, or "" if its runner must do without. No claim ever passes to another project.
func (k *keeper) claimFor(ctx context.Context, project string) (string, error) {
	if project == "" {
		return "", nil
	}
	used := map[string]string{annotationUsed: time.Now().UTC().Format(time.RFC3339)}
	for _, claim := range k.unused() {
		if claim.Labels[labelProject] == project {
			return claim.Name, k.client.Patch(ctx, kube.Claims, claim.Name, kube.Object{"metadata": kube.Meta{Annotations: used}})
		}
	}
	if k.trimClaims(ctx, k.maxVolumes()-1); len(k.claims) >= k.maxVolumes() {
		return "", nil
	}
	meta := k.child(rand.Text())
	meta.Labels[labelProject], meta.Annotations = project, used
	err := k.client.Create(ctx, kube.Claims, kube.Object{"metadata": meta, "spec": kube.Object{
		"accessModes": []string{"ReadWriteOnce"}, "storageClassName": k.Spec.Cache.StorageClassName,
		"resources": kube.Object{"requests": kube.Object{"storage": k.Spec.Cache.Size}},
	}}, nil)
	if err == nil {
		k.claims = append(k.claims, kube.Named{Meta: meta})
	}
	return meta.Name, err
}
