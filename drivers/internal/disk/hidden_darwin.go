package disk

// countAsOwner fails: nothing here lets an owner read a folder without changing it.
func (Places) countAsOwner() (census, error) { return census{}, errLocked }

// deleted sees no open files here.
func deleted(int, map[uint64]bool) int64 { return 0 }
