package kube

import (
	"context"
	"fmt"
	"strings"
)

// Resource is a kind of object in a namespace. Its Name is plural, and may go on with a slash and a subresource.
type Resource struct{ Group, Version, Name string }

// The built-in resources that cloopd uses.
var (
	Pods            = Resource{"", "v1", "pods"}
	PodExec         = Resource{"", "v1", "pods/exec"}
	Secrets         = Resource{"", "v1", "secrets"}
	Events          = Resource{"", "v1", "events"}
	Claims          = Resource{"", "v1", "persistentvolumeclaims"}
	Leases          = Resource{"coordination.k8s.io", "v1", "leases"}
	NetworkPolicies = Resource{"networking.k8s.io", "v1", "networkpolicies"}
)

// Role is all the calls that a program makes.
type Role []Rule

// Rule is those on one resource.
type Rule struct {
	Resource
	Verbs []string
}

// Verify asks the cluster whether it grants the client's Role, and names what it does not.
func (c *Client) Verify(ctx context.Context) error {
	var lacking []string
	for _, rule := range c.role {
		plural, sub, _ := strings.Cut(rule.Name, "/")
		for _, verb := range rule.Verbs {
			var review struct{ Status struct{ Allowed bool } }
			call := Object{"namespace": c.Namespace, "verb": verb, "group": rule.Group, "resource": plural, "subresource": sub}
			req := c.rest.Post().AbsPath("apis/authorization.k8s.io/v1/selfsubjectaccessreviews").SetHeader("Content-Type", "application/json")
			if err := exchange(ctx, req, Object{"spec": Object{"resourceAttributes": call}}, &review); err != nil {
				return err
			} else if !review.Status.Allowed {
				lacking = append(lacking, verb+" "+rule.Name)
			}
		}
	}
	if len(lacking) > 3 {
		lacking = append(lacking[:3], fmt.Sprint(len(lacking)-3, " more"))
	}
	if lacking != nil {
		return fmt.Errorf("in the namespace %s the account may not %s; bind it to the chart's Role", c.Namespace, strings.Join(lacking, ", "))
	}
	return nil
}
