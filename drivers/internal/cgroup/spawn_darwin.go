package cgroup

import "syscall"

// Spawn calls fork. Every group is empty here.
func (Group) Spawn(_ *syscall.SysProcAttr, fork func()) error {
	fork()
	return nil
}
