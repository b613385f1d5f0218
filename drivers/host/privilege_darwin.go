package host

// WithholdPrivileges has nothing to do where there are no capabilities.
func WithholdPrivileges() error { return nil }

// PassPrivileges calls start.
func PassPrivileges(start func() error) error { return start() }
