// Command init is a container's init for the suite, whose own binary may need the host's C library.
package main

import _ "github.com/cloopd/cloopd/drivers/container"

func main() {}
