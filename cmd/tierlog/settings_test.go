package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const settingsPreamble = `# Settings

<!-- Generated from the commands by "make docs". Do not edit. -->

The flag ´--log-dir´ may also come from the variable ´TIERLOG_LOG_DIR´, or from the key ´log-dir´ in the YAML file that
´--config´ names, and so may every other. A flag beats the environment, which beats the file. One file can serve all
commands. A setting that no command knows is refused.

A size is ´4096´, ´1GiB´ or ´500 MB´. A duration is ´90s´, ´7d´ or ´1d12h´. A regular expression must match a whole name.
S3 credentials come from where the AWS CLI finds them. The file alone can hold
[´prune-rules´](prune.md).
`

func TestSettingsReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/settings.md"
	want := settingsReference(newRoot(&app{}, nil))
	if os.Getenv("UPDATE_DOCS") != "" {
		must(t, os.WriteFile(path, []byte(want), 0o644))
	}
	if readFile(t, path) != want {
		t.Error("docs/settings.md does not match the commands: run make docs")
	}
}

// settingsReference gives each flag that several commands share once, and then the flags of each command.
func settingsReference(root *cobra.Command) string {
	var commands []*cobra.Command
	for _, cmd := range root.Commands() {
		if cmd.HasSubCommands() {
			commands = append(commands, cmd.Commands()...)
		} else if cmd.HasLocalFlags() {
			commands = append(commands, cmd)
		}
	}
	name := func(cmd *cobra.Command) string { return strings.TrimPrefix(cmd.CommandPath(), "tierlog ") }
	var rows []string
	users := map[string][]string{}
	for _, cmd := range commands {
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if f.Hidden {
				return
			}
			row := settingRow(f)
			if users[row] == nil {
				rows = append(rows, row)
			}
			users[row] = append(users[row], name(cmd))
		})
	}
	slices.Sort(rows)

	const head, rule = "| flag | default | meaning |", "| --- | --- | --- |"
	var out strings.Builder
	fmt.Fprintf(&out, "%s\n## Shared\n\n%s commands |\n%s --- |\n", settingsPreamble, head, rule)
	root.PersistentFlags().VisitAll(func(f *pflag.Flag) { fmt.Fprintln(&out, settingRow(f), "all |") })
	for _, row := range rows {
		if len(users[row]) > 1 {
			fmt.Fprintln(&out, row, strings.Join(users[row], ", "), "|")
		}
	}
	for _, cmd := range commands {
		fmt.Fprintf(&out, "\n## %s\n\n%s.\n\n%s\n%s\n", name(cmd), cmd.Short, head, rule)
		for _, row := range rows {
			if slices.Equal(users[row], []string{name(cmd)}) {
				fmt.Fprintln(&out, row)
			}
		}
	}
	// The preamble is a raw string, which cannot hold a backtick.
	return strings.ReplaceAll(out.String(), "´", "`")
}

func settingRow(f *pflag.Flag) string {
	kind, usage := pflag.UnquoteUsage(f)
	name := "`" + strings.TrimSpace("--"+f.Name+" "+kind) + "`"
	if f.Shorthand != "" {
		name += ", `-" + f.Shorthand + "`"
	}
	preset := ""
	if !slices.Contains([]string{"", "0", "0s", "0 B", "false", "[]"}, f.DefValue) {
		preset = "`" + f.DefValue + "`"
	}
	return fmt.Sprintf("| %s | %s | %s |", name, preset, strings.NewReplacer("|", `\|`, "_", `\_`, "<", `\<`).Replace(usage))
}
