// Package policy holds every decision of cloopd as a pure function, with the
// types it is made on. It does no I/O and reads no clock.
package policy
