package main

import (
	"encoding/json"
	"fmt"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/exit"
)

func TestVersionNamesTheFormatThatUpgradeGives(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	s.run(exit.Done, "upgrade")
	var root struct{ Version int }
	must(t, json.Unmarshal([]byte(readFile(t, s.archive, "tierlog.json")), &root))
	tierlog(t, exit.Done, "TIERLOG_WRONG=1", "--version").prints("tierlog version ", fmt.Sprintf("archive format %d,", root.Version))
}

func TestVersionSaysWhatGoStamped(t *testing.T) {
	release := debug.Module{Version: "v1.2.3"}
	commit := []debug.BuildSetting{{Key: "vcs", Value: "git"}, {Key: "vcs.revision", Value: "0123456789abcdef0123"}}
	for want, info := range map[string]*debug.BuildInfo{
		"v1.2.3 (commit 0123456789ab, archive format": {Main: release, Settings: commit},
		"v1.2.3 (archive format":                      {Main: release},
		"(devel) (archive format":                     nil,
	} {
		if got := describeBuild(info); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want it to begin %q", got, want)
		}
	}
}
