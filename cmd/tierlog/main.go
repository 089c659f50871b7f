// Tierlog moves Kafka's rolled segments to an object store, and reads them back
// at their original offsets. Run "tierlog --help" for its commands.
//
// Each command is one file that parses, calls the library and prints, and one
// line in newRoot.
package main

import (
	"context"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/prune"
	"github.com/tierlog/tierlog/internal/setting"
)

func main() {
	// A closed pipe then shows as a write error, and the exit status is ours to choose.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(run(ctx, os.Args[1:], os.Environ(), os.Stdin, os.Stdout, os.Stderr))
}

// app is what every command needs besides its flags.
type app struct {
	args           []string
	stdin          io.Reader
	stdout, stderr io.Writer
	// settings is nil until the command line has been accepted.
	settings *setting.Settings
}

// run is the whole program, and returns its exit status. env gives the TIERLOG_
// variables; the S3 clients read theirs from the process.
func run(ctx context.Context, args, env []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{args: args, stdin: stdin, stdout: exit.PipeWriter{Writer: stdout}, stderr: stderr}
	root := newRoot(a, env)
	root.SetArgs(append([]string{}, args...)) // given nil, cobra would read os.Args
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	return a.exit(ctx, root.ExecuteContext(ctx))
}

func newRoot(a *app, env []string) *cobra.Command {
	build, _ := debug.ReadBuildInfo()
	root := &cobra.Command{
		Use:   "tierlog",
		Short: "Tiered storage for Kafka logs",
		Long: `Tierlog copies a Kafka broker's log segments to an object store, and reads
them back at their original offsets, from the bucket alone.

Any flag may also come from the environment (--log-dir is TIERLOG_LOG_DIR) or
from the YAML file that --config names. A flag overrides the environment, which
overrides the file.

Exit status: 0 done, 1 failed, 2 wrong usage, 3 some partitions failed or have
a gap, 4 damaged data.`,
		Example: `  tierlog offload --log-dir /var/lib/kafka --archive s3://backups/kafka
  tierlog ls --archive s3://backups/kafka
  tierlog consume --archive s3://backups/kafka --topic orders`,
		Version:       describeBuild(build),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			// Help and completion must work while a setting is wrong.
			if cmd.Name() == "help" || cmd.Name() == cobra.ShellCompRequestCmd {
				return nil
			}
			if err := setting.CheckArgs(cmd, a.args); err != nil {
				return err
			}
			a.settings, err = setting.Load(cmd, env, prune.RulesKey)
			return err
		},
	}
	setting.Install(root)
	root.AddCommand(
		newConsumeCommand(a),
		newDumpCommand(a),
		newLsCommand(a),
		newOffloadCommand(a),
		newProduceCommand(a),
		newStatusCommand(a),
		newPruneCommand(a),
		newVerifyCommand(a),
		newRepairCommand(a),
		newRepackCommand(a),
		newEraseCommand(a),
		newKeysCommand(a),
		newUpgradeCommand(a),
		newSidecarCommand(a),
		newTierCommand(a),
		newProxyCommand(a),
		newServeCommand(a),
		newRestoreCommand(a),
		newExportOffsetsCommand(a),
		newHashPasswordCommand(a),
		newBenchCommand(a),
		newCompletionCommand(a),
	)
	setting.Complete(root)
	return root
}
