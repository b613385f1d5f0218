package checkout

// CheckPush refuses a snapshot whose run could not push its changes.
func (s *Snapshot) CheckPush() error { return s.manifest.CheckPush() }
