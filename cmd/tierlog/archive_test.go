package main

import (
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/config"
	"github.com/tierlog/tierlog/internal/setting"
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

func TestTheLibraryReadsEveryArchiveSettingAsTheFlagsDo(t *testing.T) {
	values := map[string]string{
		"archive": "s3://b/p", "s3-endpoint": "http://127.0.0.1:1", "s3-client": "MinIO", "s3-region": "eu-west-3", "s3-timeout": "1d",
		"s3-retry": "0", "s3-sse": "aws:KMS", "s3-sse-kms-key-id": "k", "s3-storage-class": "standard_ia", "s3-part-size": " 8 MiB", "single-writer": "yes",
		"keyring": "keys.txt", "archive-compression": "ZSTD",
	}
	var flags archiveFlags
	cmd := &cobra.Command{}
	flags.registerPacking(cmd.Flags())
	if !reflect.DeepEqual(flags.Settings, config.Default()) {
		t.Errorf("the flags' defaults are %+v", flags.Settings)
	}
	var env []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if values[f.Name] == "" {
			t.Errorf("add --%s to config.Settings and to this test", f.Name)
		}
		env = append(env, "TIERLOG_"+strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))+"="+values[f.Name])
	})
	setting.Install(cmd)
	_, err := setting.Load(cmd, env)
	must(t, err)
	if got, err := config.Load("", env); err != nil || !reflect.DeepEqual(got, flags.Settings) {
		t.Errorf("got %+v, %v; the flags have %+v", got, err, flags.Settings)
	}
}
