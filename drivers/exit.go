package drivers

import (
	"errors"
	"fmt"
	"syscall"
)

// Exit codes that do not come from the workload.
const (
	CodeTimeout       = 124
	CodeFailure       = 125
	CodeNotExecutable = 126
	CodeNotFound      = 127
	codeSignalBase    = 128
)

// Exit is how an attempt ended.
type Exit struct {
	// Code is the workload's own, 128+N for a signal, or one of the Code constants.
	Code        int  `json:"code"`
	Signal      int  `json:"signal,omitempty"`
	TimedOut    bool `json:"timed_out,omitempty"`
	OutOfMemory bool `json:"out_of_memory,omitempty"`
	OutOfDisk   bool `json:"out_of_disk,omitempty"`
	Fenced      bool `json:"fenced,omitempty"`
	// Lapsed is set if the workload was killed at its lease's KillAt.
	Lapsed bool `json:"lapsed,omitempty"`
	// Vanished is set if the box was taken from under the workload, as an evicted Pod is.
	Vanished bool `json:"vanished,omitempty"`
	// Message is one line for the user where the code alone does not explain the end.
	Message string `json:"message,omitempty"`
	// Failure is set if the box could not be made.
	Failure string `json:"failure,omitempty"`
	// Image is the digest of the image that ran.
	Image string `json:"image,omitempty"`
	// LogSize is the log's final length. Dropped counts the bytes of output that it lacks.
	LogSize int64 `json:"log_size,omitempty"`
	Dropped int64 `json:"dropped,omitempty"`
}

// Ended is the Exit of a process with this wait status.
func Ended(status syscall.WaitStatus) Exit {
	if status.Signaled() {
		return Killed(status.Signal())
	}
	return Exit{Code: status.ExitStatus()}
}

// Killed is the Exit of a process that sig ended.
func Killed(sig syscall.Signal) Exit {
	return Exit{Code: codeSignalBase + int(sig), Signal: int(sig)}
}

// Failed is the Exit of an attempt whose box could not be made.
func Failed(err error) Exit {
	return Exit{Code: CodeFailure, Failure: err.Error()}
}

// NotStarted is the Exit, as a shell would give it, of a command that exec refused with err.
func NotStarted(command string, err error) Exit {
	if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOTDIR) {
		return Exit{Code: CodeNotFound, Message: command + ": command not found"}
	}
	return Exit{Code: CodeNotExecutable, Message: fmt.Sprintf("%s: cannot execute: %v", command, err)}
}
