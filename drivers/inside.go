package drivers

// Paths and names that an isolated workload finds, under every driver.
const (
	BoxWorkspace = "/workspace"
	BoxOwn       = "/cloop"
	BoxHome      = BoxOwn + "/home"
	BoxCache     = BoxOwn + "/cache"
	BoxSecrets   = "/run/secrets"
	BoxUser      = "cloop"
	BoxHost      = "sandbox"
)

// BoxIdentity returns the K=V pairs that say who such a workload is. Without EMAIL git refuses to commit.
func BoxIdentity() []string {
	return []string{"HOME=" + BoxHome, "USER=" + BoxUser, "LOGNAME=" + BoxUser, "EMAIL=" + BoxUser + "@" + BoxHost}
}
