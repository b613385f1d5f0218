package consensus

// shed does nothing: macOS does not count a file's clean pages against a process.
func (*store) shed() {}
