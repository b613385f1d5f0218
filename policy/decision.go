package policy

// Decision is what a proxy did with one request of an attempt. It becomes an audit row, so it never holds a value.
type Decision struct {
	// Action is the proxy and what was asked of it, such as git.push, model.call or kube.request.
	Action string `json:"action"`
	// Grant is empty if none fitted.
	Grant  string `json:"grant,omitempty"`
	Target string `json:"target,omitempty"`
	// Refused is the reason, or empty if the request was let through.
	Refused string `json:"refused,omitempty"`
	Detail  string `json:"detail,omitempty"`
	Tokens  Tokens `json:"tokens,omitzero"`
}

// Tame makes the decision's free text fit to store.
func (d *Decision) Tame() {
	d.Action, d.Grant, d.Target, d.Refused, d.Detail = Note(d.Action), Note(d.Grant), Note(d.Target), Note(d.Refused), Note(d.Detail)
}

// Tokens counts the use of a model. Input includes the cached part.
type Tokens struct {
	Input  int64 `json:"input"`
	Output int64 `json:"output"`
	Cached int64 `json:"cached,omitempty"`
}

// Plus returns the sum.
func (t Tokens) Plus(u Tokens) Tokens {
	return Tokens{t.Input + u.Input, t.Output + u.Output, t.Cached + u.Cached}
}
