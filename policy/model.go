package policy

// ModelScope is what a grant allows of a model API.
type ModelScope struct {
	// Models are globs. Without any, every model is allowed.
	Models []string `json:"models,omitempty"`
}

func (c *Credential) completeModel() error { return Refuse(Invalid, "models are not served yet") }

func (s *ModelScope) complete() error { return Refuse(Invalid, "models are not served yet") }
