package main

import (
	"strings"
	"testing"
)

func TestAllButTheServicesAndBenchRetryFor30Seconds(t *testing.T) {
	root := newRoot(&app{}, nil)
	for name, retries := range map[string]bool{
		"consume": true, "verify": true, "ls": true, "status": true, "prune": true, "offload": true, "export-offsets": true,
		"restore data": true, "restore topics": true, "restore groups": true, "serve": false, "sidecar": false, "bench": false,
	} {
		cmd, _, err := root.Find(strings.Fields(name))
		must(t, err)
		if flag := cmd.Flags().Lookup("s3-retry"); (flag != nil) != retries || retries && flag.DefValue != "30s" {
			t.Errorf("%s has --s3-retry as %+v", name, flag)
		}
	}
}
