package main

import (
	"cmp"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/machine"
	"github.com/cloopd/cloopd/policy"
)

// version is set by the Makefile. So is number, where the build has no commit of its own to go by.
var version, number string

const numberLayout = "20060102150405"

// ownBuild describes this binary.
func ownBuild() policy.Build {
	info, _ := debug.ReadBuildInfo()
	return buildOf(cmp.Or(info, &debug.BuildInfo{}), version, number, machine.Platform())
}

func buildOf(info *debug.BuildInfo, version, number string, platform policy.Platform) policy.Build {
	for _, s := range info.Settings {
		if when, err := time.Parse(time.RFC3339, s.Value); s.Key == "vcs.time" && err == nil {
			number = cmp.Or(number, when.UTC().Format(numberLayout))
		}
	}
	// What go install fetches has no repository, but a commit without a tag has its time in its version.
	if parts := strings.Split(info.Main.Version, "-"); len(parts) > 2 {
		when := parts[len(parts)-2]
		if when = when[strings.LastIndexByte(when, '.')+1:]; len(when) == len(numberLayout) {
			number = cmp.Or(number, when)
		}
	}
	b := policy.Build{Version: cmp.Or(version, info.Main.Version), Platform: platform, Format: datadir.Format}
	b.Number, _ = strconv.ParseInt(number, 10, 64) // or it is unknown
	return b
}
