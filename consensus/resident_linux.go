package consensus

import (
	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

// shed unmaps the pages of the file that reads have touched, which would otherwise make the
// process grow with its history. They stay in the page cache.
func (s *store) shed() {
	// The transaction keeps the mapping where it is.
	_ = s.view(func(tx *bbolt.Tx) error {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, tx.DB().Info().Data, uintptr(tx.Size()), unix.MADV_DONTNEED) // only advice
		return nil
	})
}
