package pack

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"os"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/policy"
)

const (
	// tailSize is how much of a spool's end stays in memory. Most pushes never reach the disk.
	tailSize = 1 << 20
	// diskReserve is what a spool leaves free, so that a push cannot take the room of the node's log.
	diskReserve = 512 * policy.MiB
)

// spool holds bytes that are appended and read back. They may be secrets, so
// they reach the disk only under a key that is in memory, in a file that has no name.
type spool struct {
	dir   string
	file  *os.File
	block cipher.Block
	// tail follows the flushed bytes that are in the file.
	flushed int64
	tail    []byte
	// writing may still be putting the last tail, now spare, into the file.
	writing errgroup.Group
	spare   []byte
}

func (s *spool) size() int64 { return s.flushed + int64(len(s.tail)) }

func (s *spool) close() {
	if _ = s.writing.Wait(); s.file != nil { // nothing will be read any more
		s.file.Close()
	}
}

func (s *spool) append(data []byte) error {
	for len(s.tail)+len(data) >= tailSize {
		n := tailSize - len(s.tail)
		if s.tail, data = append(s.tail, data[:n]...), data[n:]; s.file == nil {
			if err := s.open(); err != nil {
				return fmt.Errorf("make room for the push scan: %w", err)
			}
		}
		if err := s.writing.Wait(); err != nil {
			return err
		}
		full, at := s.tail, s.flushed
		s.flushed, s.tail, s.spare = at+tailSize, s.spare[:0], full
		s.writing.Go(func() error { return s.write(full, at) })
	}
	s.tail = append(s.tail, data...)
	return nil
}

func (s *spool) write(data []byte, offset int64) error {
	var disk unix.Statfs_t
	if unix.Fstatfs(int(s.file.Fd()), &disk) == nil && policy.Size(disk.Bavail)*policy.Size(disk.Bsize) < diskReserve {
		return policy.Refuse(policy.Unavailable, "the node that scans this push has less than %s of disk free", diskReserve)
	}
	s.crypt(data, offset)
	_, err := s.file.WriteAt(data, offset)
	return err
}

func (s *spool) open() (err error) {
	key := make([]byte, 16)
	_, _ = rand.Read(key) // it never fails
	if s.block, err = aes.NewCipher(key); err != nil {
		return err
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	if s.file, err = os.CreateTemp(s.dir, "pack"); err != nil {
		return err
	}
	return os.Remove(s.file.Name())
}

// crypt encrypts or decrypts the bytes that belong at an offset.
func (s *spool) crypt(data []byte, offset int64) {
	var counter [aes.BlockSize]byte
	binary.BigEndian.PutUint64(counter[8:], uint64(offset/aes.BlockSize))
	stream := cipher.NewCTR(s.block, counter[:])
	skipped := counter[:offset%aes.BlockSize]
	stream.XORKeyStream(skipped, skipped)
	stream.XORKeyStream(data, data)
}

// ReadAt must be asked only for bytes that have been appended.
func (s *spool) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < s.flushed {
		if err := s.writing.Wait(); err != nil {
			return 0, err
		}
		if n, err = s.file.ReadAt(p[:min(int64(len(p)), s.flushed-offset)], offset); err != nil {
			return 0, err
		}
		s.crypt(p[:n], offset)
	}
	return n + copy(p[n:], s.tail[max(offset-s.flushed, 0):]), nil
}
