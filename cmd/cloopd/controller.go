package main

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/drivers/kube"
	"github.com/cloopd/cloopd/node/controller"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) controllerCommand() *cobra.Command {
	var namespace, kubeconfig string
	cmd := command("controller --namespace NAME [flags]", "Start and retire the runners of a Kubernetes namespace's ExecutorPools", 0, 0, func([]string) error {
		if !policy.IsKubeName(namespace) {
			return policy.Refuse(policy.Invalid, "%.80q cannot name a namespace", namespace)
		}
		access, err := clusterAccess(kubeconfig)
		if err != nil {
			return err
		}
		ctx, stop := c.untilSignal()
		defer stop()
		return controller.Run(ctx, access, namespace, slog.New(slog.NewTextHandler(os.Stderr, nil)))
	})
	required(cmd, &namespace, "namespace", "the `namespace` of the ExecutorPools and their runners")
	cmd.Flags().StringVar(&kubeconfig, "kubeconfig", "", "a `file` that holds all of it (default: this Pod's service account)")
	return cmd
}

func clusterAccess(kubeconfig string) (kube.Access, error) {
	if kubeconfig == "" {
		access, err := kube.InCluster()
		if err != nil {
			return access, policy.Refuse(policy.Invalid, "%v", err).Hint("--kubeconfig FILE")
		}
		return access, nil
	}
	text, err := readText(kubeconfig, policy.MaxSecretBytes)
	if err != nil {
		return kube.Access{}, err
	}
	return kube.ParseKubeconfig([]byte(text))
}
