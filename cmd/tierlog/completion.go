package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/internal/setting"
)

func newCompletionCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "completion bash|zsh|fish",
		Short: "Print the script with which a shell completes commands and flags",
		Long: `Print the script with which a shell completes tierlog's commands, flags and
their values. Save it as below, making the directory if it is missing, and start
a new shell. Bash needs the bash-completion package, and zsh needs compinit.`,
		Example: `  tierlog completion bash > ~/.local/share/bash-completion/completions/tierlog
  tierlog completion zsh > "${fpath[1]}/_tierlog"
  tierlog completion fish > ~/.config/fish/completions/tierlog.fish`,
		ValidArgs: []string{"bash", "zsh", "fish"},
		// A shell may run this as it starts, so a wrong setting must not matter.
		PersistentPreRun: func(*cobra.Command, []string) { a.settings = &setting.Settings{} },
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				switch args[0] {
				case "bash":
					return cmd.Root().GenBashCompletionV2(a.stdout, true)
				case "zsh":
					return cmd.Root().GenZshCompletion(a.stdout)
				case "fish":
					return cmd.Root().GenFishCompletion(a.stdout, true)
				}
			}
			return usagef("completion needs one shell: bash, zsh or fish")
		},
	}
}

// completeValues says what a shell offers for the flags and arguments of cmd and
// of the commands below it.
func completeValues(cmd *cobra.Command) {
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		// This fails only for a flag that has a completion already, which then stands.
		_ = cmd.RegisterFlagCompletionFunc(f.Name, flagCompletion(f))
	})
	if cmd.ValidArgs == nil && cmd.Args != nil && cmd.Args(cmd, []string{"file"}) != nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	for _, sub := range cmd.Commands() {
		completeValues(sub)
	}
}

// flagCompletion knows a path by the word that the flag's help has for its value.
func flagCompletion(f *pflag.Flag) cobra.CompletionFunc {
	switch kind, _ := pflag.UnquoteUsage(f); kind {
	case "file":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	case "directory", "location":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	}
	words := map[string][]string{
		"compression": {"none", "gzip", "snappy", "lz4", "zstd"},
		"format":      {"value", "json"},
		"isolation":   {"read_committed", "read_uncommitted"},
		"log-level":   {"debug", "info", "warn", "error"},
		"offset":      {"beginning", "end"},
		"on-gap":      {"fail", "skip"},
		"s3-client":   {"aws", "minio"},
		"s3-sse":      {"AES256", "aws:kms"},
		"sync":        {"always", "interval", "never"},
	}
	return cobra.FixedCompletions(words[f.Name], cobra.ShellCompDirectiveNoFileComp)
}
