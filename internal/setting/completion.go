package setting

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Complete registers what a shell offers for the flags and arguments of cmd and
// its subcommands.
func Complete(cmd *cobra.Command) {
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		// This fails only for a flag that already has a completion, which is kept.
		_ = cmd.RegisterFlagCompletionFunc(f.Name, flagCompletion(f))
	})
	if cmd.ValidArgs == nil && cmd.Args != nil && cmd.Args(cmd, []string{"file"}) != nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	for _, sub := range cmd.Commands() {
		Complete(sub)
	}
}

// flagCompletion recognizes a path by the name that the flag's help gives its value.
func flagCompletion(f *pflag.Flag) cobra.CompletionFunc {
	switch kind, _ := pflag.UnquoteUsage(f); {
	case kind == "file":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	case kind == "directory", kind == "location":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	case f.Name == "offset":
		return cobra.FixedCompletions([]string{"beginning", "end"}, cobra.ShellCompDirectiveNoFileComp)
	}
	enum, _ := f.Value.(value[string])
	return cobra.FixedCompletions(enum.choices, cobra.ShellCompDirectiveNoFileComp)
}
