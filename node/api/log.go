package api

// LogIndex says where reading a log can begin.
type LogIndex struct {
	// Size is that of the frames so far.
	Size int64 `json:"size"`
	// Offsets are starts of frames, in order and at least 64 KiB apart. The first is 0.
	Offsets []int64 `json:"offsets"`
}
