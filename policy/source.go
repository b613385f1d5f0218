package policy

// Source identifies a snapshot of a checkout.
type Source struct {
	// Commit is the commit that the workload finds checked out.
	Commit string `json:"commit"`
}
