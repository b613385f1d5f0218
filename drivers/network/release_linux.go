package network

import "errors"

// Release undoes Connect and Lend for the attempt in dir, from any process and after any crash. It is idempotent.
// Where there is something to undo it waits for the kernel, for tens of milliseconds.
func Release(dir string) error { return errors.Join(Return(dir), disconnect(dir)) }
