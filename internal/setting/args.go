package setting

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// CheckArgs refuses a command line that cobra has accepted, but has not read as it was
// meant. An unset shell variable makes one flag the value of another, and a flag that
// chooses one file, topic or partition would silently drop all but the last choice.
func CheckArgs(cmd *cobra.Command, args []string) error {
	takeOne := []string{fileFlag, "broker-config", "topic", "topic-id", "partition", "group"}
	given := map[string]string{}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.AddFlagSet(cmd.Flags())
	return flags.ParseAll(args, func(flag *pflag.Flag, value string) error {
		name, _, _ := strings.Cut(value, "=")
		if name, long := strings.CutPrefix(name, "--"); long && flags.Lookup(name) != nil && slices.Contains(args, value) {
			return fmt.Errorf("--%s needs a value, but the flag %s follows it: is a shell variable empty?", flag.Name, value)
		}
		if earlier, repeated := given[flag.Name]; repeated && earlier != value && slices.Contains(takeOne, flag.Name) && !takesList(flag.Value) {
			return fmt.Errorf("--%s takes one value, but is given as %q and as %q", flag.Name, earlier, value)
		}
		given[flag.Name] = value
		return nil
	})
}
