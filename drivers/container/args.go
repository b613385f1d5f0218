package container

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// allowedFlags tune a container and open nothing. Each takes one value. Any other flag is denied, those that engines gain later too.
const allowedFlags = "--blkio-weight --cgroup-parent --cpu-shares --cpuset-cpus --cpuset-mems --device-read-bps --device-read-iops " +
	"--device-write-bps --device-write-iops --label --memory-reservation --oom-score-adj --shm-size --ulimit"

// allowedArgs returns a node's arguments for the engine, each as --flag=value, or refuses the first that could weaken a box.
func allowedArgs(args []string) (allowed []string, err error) {
	for i := 0; i < len(args); i++ {
		given := args[i]
		flag, value, joined := strings.Cut(given, "=")
		if len(given) >= 2 {
			if long := map[string]string{"-c": "--cpu-shares", "-l": "--label"}[given[:2]]; long != "" {
				flag, value, joined = long, strings.TrimPrefix(given[2:], "="), len(given) > 2
			}
		}
		if !slices.Contains(strings.Fields(allowedFlags), flag) {
			if !strings.HasPrefix(flag, "--") {
				flag = flag[:min(len(flag), 2)] // the rest may be a secret
			}
			return nil, fmt.Errorf("--engine-arg %.40s could weaken the box; only these are allowed: %s", cmp.Or(flag, `""`), allowedFlags)
		}
		if !joined && i+1 < len(args) && !strings.HasPrefix(args[i+1], "--") {
			i++
			value = args[i]
		}
		switch {
		case value == "":
			return nil, fmt.Errorf("--engine-arg %s needs a value", flag)
		case flag == "--label" && strings.HasPrefix(strings.TrimSpace(value), labelPrefix):
			return nil, fmt.Errorf("--engine-arg --label: names that begin with %s are the node's own", labelPrefix)
		}
		allowed = append(allowed, flag+"="+value)
	}
	return allowed, nil
}
