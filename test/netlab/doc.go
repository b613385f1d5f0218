// Package netlab builds small networks for tests out of Linux network namespaces: hosts on one bridge, with NAT,
// partitions, loss, delay and changing addresses. A lab has no route to anything outside it and leaves nothing behind.
//
// It needs root, ip and nft. Without them New skips the test, or fails it when CI=true.
package netlab
