// Package consensus owns Raft and the state that it replicates: the roster, runs and their
// claims, and the audit trail. It also founds, backs up, restores and recovers that state.
//
// The live state is in memory. Every change is written behind to bbolt with the index of the
// entry that made it, so history costs no memory and a snapshot is only a marker.
package consensus
