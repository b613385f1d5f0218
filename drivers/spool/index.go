package spool

// Index is written a log, and finds offsets at which reading can begin.
type Index struct {
	// Every is the least distance between two offsets, and from the start of the log to the first.
	Every   int64
	Offsets []int64
	// Size counts the bytes so far.
	Size int64

	last int64
	// head is what has come of the next header, and rest what is to come of the frame before it.
	head []byte
	rest int
}

func (x *Index) Write(p []byte) (int, error) {
	for left := p; len(left) > 0; {
		n := min(x.rest, len(left))
		if x.rest -= n; n == 0 {
			if len(x.head) == 0 && x.Size-x.last >= x.Every {
				x.Offsets, x.last = append(x.Offsets, x.Size), x.Size
			}
			n = min(headerSize-len(x.head), len(left))
			if x.head = append(x.head, left[:n]...); len(x.head) == headerSize {
				_, x.rest = header(x.head)
				x.head = x.head[:0]
			}
		}
		left, x.Size = left[n:], x.Size+int64(n)
	}
	return len(p), nil
}
