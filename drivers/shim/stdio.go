package shim

import (
	"cmp"
	"os"
	"syscall"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/rawfd"
	"github.com/cloopd/cloopd/drivers/spool"
	"github.com/cloopd/cloopd/policy"
)

// connect makes a command's standard files, and has out collect what comes out of them. Terminal is nil
// for pipes. Only a lack of descriptors makes it fail, after which finalizers close what it made.
func connect(stdin bool, terminal *policy.Terminal, out *streams) (files drivers.Files, in *input, err error) {
	if terminal != nil {
		return connectTerminal(*terminal, out)
	}
	in = &input{}
	if stdin {
		files.Stdin, in.file, err = os.Pipe()
	} else {
		files.Stdin, err = os.Open(os.DevNull)
	}
	if err != nil {
		return files, nil, err
	}
	for kind, theirs := range map[spool.Kind]**os.File{spool.Stdout: &files.Stdout, spool.Stderr: &files.Stderr} {
		var ours *os.File
		if ours, *theirs, err = os.Pipe(); err != nil {
			return files, nil, err
		}
		yield(*theirs)
		out.collect(kind, ours)
	}
	if stdin {
		yield(files.Stdin)
	}
	return files, in, nil
}

// yield makes one end of a pipe what a command expects of a standard file.
func yield(end *os.File) {
	_ = syscall.SetNonblock(int(end.Fd()), false) // it is open
	_ = end.Chmod(0o666)                          // so that a workload of another uid can open /dev/stdout; not every system has the notion
}

func connectTerminal(size policy.Terminal, out *streams) (drivers.Files, *input, error) {
	master, terminal, err := rawfd.OpenTerminal(cmp.Or(size.Rows, 24), cmp.Or(size.Cols, 80))
	if err != nil {
		return drivers.Files{}, nil, err
	}
	out.collect(spool.Stdout, master)
	return drivers.Files{Stdin: terminal, Stdout: terminal, Stderr: terminal, TTY: true}, &input{file: master, terminal: true}, nil
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		f.Close()
	}
}
