package setting_test

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/setting"
)

func Example() {
	var (
		maxBytes  int64
		olderThan time.Duration
	)
	cmd := &cobra.Command{Use: "prune", RunE: func(cmd *cobra.Command, _ []string) error {
		_, err := setting.Load(cmd, []string{"TIERLOG_MAX_BYTES=500 MB", "TIERLOG_OLDER_THAN=2w"})
		return err
	}}
	cmd.Flags().Var(setting.Size(&maxBytes), "max-bytes", "")
	cmd.Flags().Var(setting.Duration(&olderThan), "older-than", "")
	setting.Install(cmd)

	cmd.SetArgs([]string{"--older-than", "1d12h"})
	fmt.Println(cmd.Execute(), maxBytes, olderThan)
	// Output: <nil> 500000000 36h0m0s
}
