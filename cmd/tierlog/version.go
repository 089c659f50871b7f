package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
)

// archiveFormat is the newest version of docs/format.md that this release reads and writes.
const archiveFormat = 2

// describeBuild is the text of --version. The version is the one given to go install
// or, in a checkout, the commit's tag or else its date and hash.
func describeBuild(info *debug.BuildInfo) string {
	info = cmp.Or(info, &debug.BuildInfo{})
	commit := ""
	for _, s := range info.Settings {
		if s.Key == "vcs.revision" {
			commit = fmt.Sprintf("commit %.12s, ", s.Value)
		}
	}
	return fmt.Sprintf("%s (%sarchive format %d, %s %s/%s)",
		cmp.Or(info.Main.Version, "(devel)"), commit, archiveFormat, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
