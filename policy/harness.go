package policy

// CheckHarness refuses a name, unless it is empty, that no harness has.
func CheckHarness(name string) error {
	if name == "" {
		return nil
	}
	return Refuse(Invalid, "there is no harness %.40q", name)
}
