package main

import (
	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/setting"
)

func newCompletionCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "completion bash|zsh|fish",
		Short: "Print a shell completion script",
		Long: `Print a script that lets a shell complete tierlog's commands, flags and their
values. Save it as below, creating the directory if it is missing, and start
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
			return exit.Usagef("completion needs one shell: bash, zsh or fish")
		},
	}
}
