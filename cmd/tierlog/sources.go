package main

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/config"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/internal/topicpattern"
)

// sourceFlag is --source.
type sourceFlag struct{ name string }

func (f *sourceFlag) register(flags *pflag.FlagSet) {
	f.name = "disk"
	flags.Var(setting.Enum(&f.name, "disk", "cluster"), "source", "`where` the records are read: disk, in a broker's log directories, or cluster, from --bootstrap-server over the network")
}

func (f *sourceFlag) isCluster() bool { return f.name == "cluster" }

// check drops the log directories of a shared config file, which may be meant for another command.
func (f *sourceFlag) check(settings *setting.Settings, logDirs *logDirFlags, kafka clusterFlags) error {
	if !f.isCluster() {
		return nil
	}
	if logDirs.given() && settings.SharedOrigin("log-dir")+settings.SharedOrigin("broker-config") == "" {
		return exit.Usagef("%s is cluster, which reads no log directory: leave out --log-dir and --broker-config, or give --source disk", settings.Origin("source"))
	}
	if !kafka.given() {
		return exit.Usagef("%s is cluster, which needs --bootstrap-server: give a broker's host:port", settings.Origin("source"))
	}
	*logDirs = logDirFlags{}
	return nil
}

// logDirFlags say where a broker keeps its partitions.
type logDirFlags struct {
	dirs         []string
	brokerConfig string
}

func (f *logDirFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.dirs, "log-dir", nil, "a broker's log `directory`; repeat it, or separate several with commas")
	cmd.Flags().StringVar(&f.brokerConfig, "broker-config", "", "take the log directories from this server.properties `file`")
	setting.Exclusive(cmd, "log-dir", "broker-config")
}

func (f *logDirFlags) given() bool { return len(f.dirs) > 0 || f.brokerConfig != "" }

// openIfGiven returns nil if no log directory is given.
func (f *logDirFlags) openIfGiven() (*logdir.Dirs, error) {
	if !f.given() {
		return nil, nil
	}
	paths, err := f.paths()
	if err != nil {
		return nil, err
	}
	return logdir.Open(paths...)
}

// openUnlessArchiveInside is like openIfGiven, but fails if the archive is inside a log directory.
func (f *logDirFlags) openUnlessArchiveInside(archive config.Settings) (*logdir.Dirs, error) {
	if !f.given() {
		return nil, nil
	}
	paths, err := f.paths()
	if err := cmp.Or(err, archive.CheckOutside(paths)); err != nil {
		return nil, err
	}
	return logdir.Open(paths...)
}

// replicas returns the broker's replicas. It is nil only if no log directory is given.
func (f *logDirFlags) replicas(ctx context.Context, archive config.Settings) ([]logdir.Source, error) {
	dirs, err := f.openUnlessArchiveInside(archive)
	if dirs == nil || err != nil {
		return nil, err
	}
	partitions, err := dirs.Partitions(ctx)
	sources := make([]logdir.Source, len(partitions))
	for i, p := range partitions {
		sources[i] = p
	}
	return sources, err
}

// paths returns at least one directory, or an error.
func (f *logDirFlags) paths() ([]string, error) {
	if f.brokerConfig != "" {
		return logdir.ReadBrokerConfig(f.brokerConfig)
	}
	var paths []string
	for _, given := range f.dirs {
		if strings.TrimSpace(given) == "" {
			return nil, exit.Usagef("a --log-dir is empty: give each of the broker's log.dirs")
		}
		if _, err := os.Stat(given); err == nil {
			paths = append(paths, given)
			continue
		}
		for path := range strings.SplitSeq(given, ",") {
			path = strings.TrimSpace(path)
			if path != "" {
				paths = append(paths, path)
			}
		}
	}
	if len(paths) == 0 {
		return nil, exit.Usagef("--log-dir or --broker-config is required: give the broker's log.dirs, or its server.properties")
	}
	return paths, nil
}

// registerTopicPatterns adds --topics and --exclude.
func registerTopicPatterns(flags *pflag.FlagSet, f *topicpattern.Filter) {
	flags.Var(setting.Regexp(&f.Include), "topics", "only the topics whose whole name matches this regular expression (default all)")
	flags.Var(setting.Regexp(&f.Exclude), "exclude", "leave out the topics whose whole name matches this regular expression")
}

// registerTopicFilter adds --topics, --exclude and --include-internal.
func registerTopicFilter(flags *pflag.FlagSet, f *topicpattern.Filter) {
	registerTopicPatterns(flags, f)
	flags.BoolVar(&f.Internal, "include-internal", false, "also take topics that begin with __, such as __consumer_offsets")
}

// checkTopicFlags checks an optional --topic, and the --topic-id that narrows it.
func checkTopicFlags(topic, topicID string) error {
	if topic == "" && topicID != "" {
		return exit.Usagef("--topic-id needs --topic")
	}
	if err := logdir.CheckTopicName(topic); topic != "" && err != nil {
		return exit.Usagef("--topic: %w", err)
	}
	return nil
}

// clusterFlags say how to reach a running Kafka cluster.
type clusterFlags struct {
	bootstrap, commandConfig string
}

func (f *clusterFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.bootstrap, "bootstrap-server", "", "a broker's `host:port`; separate several with commas")
	flags.StringVar(&f.commandConfig, "command-config", "", "a Kafka client.properties `file` with the TLS and SASL settings")
}

// given reports whether either flag is set, so that --command-config alone is an error and is not ignored.
func (f *clusterFlags) given() bool { return f.bootstrap != "" || f.commandConfig != "" }

// newClient returns a client without contacting the cluster. The caller closes it.
func (f *clusterFlags) newClient() (*cluster.Client, error) {
	client, err := cluster.New(f.bootstrap, f.commandConfig)
	if err != nil {
		return nil, exit.Usagef("%w", err)
	}
	return client, nil
}
