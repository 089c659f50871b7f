package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/internal/topicpattern"
)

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

// paths returns at least one directory, or an error.
func (f *logDirFlags) paths() ([]string, error) {
	if f.brokerConfig != "" {
		return logdir.ReadBrokerConfig(f.brokerConfig)
	}
	var paths []string
	for _, given := range f.dirs {
		if _, err := os.Stat(given); err == nil {
			paths = append(paths, given)
			continue
		}
		for path := range strings.SplitSeq(given, ",") {
			if path = strings.TrimSpace(path); path != "" {
				paths = append(paths, path)
			}
		}
	}
	if len(paths) == 0 {
		return nil, usagef("--log-dir or --broker-config is required: give the broker's log.dirs, or its server.properties")
	}
	return paths, nil
}

// topicFilter chooses topics by name.
type topicFilter struct {
	include, exclude topicpattern.List
	internal         bool
}

func (f *topicFilter) register(flags *pflag.FlagSet) {
	f.registerPatterns(flags)
	flags.BoolVar(&f.internal, "include-internal", false, "also take topics that begin with __, such as __consumer_offsets")
}

func (f *topicFilter) registerPatterns(flags *pflag.FlagSet) {
	flags.Var(setting.Regexp(&f.include), "topics", "only the topics whose whole name matches (default all)")
	flags.Var(setting.Regexp(&f.exclude), "exclude", "leave out the topics whose whole name matches")
}

func (f topicFilter) matches(topic string) bool {
	return (f.internal || !strings.HasPrefix(topic, "__")) &&
		(f.include.Empty() || f.include.Matches(topic)) && !f.exclude.Matches(topic)
}

// warnings has a line for each pattern that matches none of the topics, or other
// ones than it may be meant to. The topics are all that there are, before the
// filter, in any order and with any repeats. With no topics there is no warning.
func (f topicFilter) warnings(topics []string) []string {
	if len(topics) == 0 {
		return nil
	}
	topics = slices.Compact(slices.Sorted(slices.Values(topics)))
	var lines []string
	for _, warning := range f.include.Warnings(topics) {
		lines = append(lines, "--topics "+warning)
	}
	for _, topic := range topics {
		if !f.internal && strings.HasPrefix(topic, "__") && strings.Contains(f.include.String(), topic) {
			lines = append(lines, "--topics names "+topic+", which is left out without --include-internal")
		}
	}
	for _, warning := range f.exclude.Warnings(topics) {
		lines = append(lines, "--exclude "+warning)
	}
	return lines
}

// sharedExcludeWarning names the topics that an exclude from the config file or the
// environment leaves out, since it may have been meant for prune alone.
func (f topicFilter) sharedExcludeWarning(settings *setting.Settings, topics []string, notDone string) []string {
	excluded := slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return !f.exclude.Matches(topic) })
	origin := settings.SharedOrigin("exclude")
	if len(excluded) == 0 || origin == "" {
		return nil
	}
	names := human.SomeOf(slices.Compact(slices.Sorted(slices.Values(excluded))))
	return []string{fmt.Sprintf("not %s, because of %s: %s; to keep a topic only from being pruned, give it a prune rule with no limit instead", notDone, origin, names)}
}

// watch is for a command that only learns the topics by being asked about each.
// It returns matches, and a function that prints the warnings for the topics that
// matches has been given. Neither is safe for concurrent use.
func (f topicFilter) watch(a *app) (matches func(topic string) bool, warn func()) {
	var seen []string
	matches = func(topic string) bool {
		seen = append(seen, topic)
		return f.matches(topic)
	}
	return matches, func() {
		// What an earlier step excluded is not among the topics of this one.
		for _, warning := range (topicFilter{include: f.include, internal: f.internal}).warnings(seen) {
			a.say("%s", warning)
		}
	}
}

func (f topicFilter) sources(partitions []*logdir.Partition) []logdir.Source {
	var sources []logdir.Source
	for _, p := range partitions {
		if topic, _ := p.Name(); f.matches(topic) {
			sources = append(sources, p)
		}
	}
	return sources
}

// whyNone explains why sources chose none of the partitions.
func (f topicFilter) whyNone(partitions []*logdir.Partition) string {
	if len(partitions) == 0 {
		return "the log directories hold no partitions"
	}
	f.internal = true
	if len(f.sources(partitions)) > 0 {
		return "only internal topics match, and they need --include-internal"
	}
	return "--topics and --exclude leave no topic: each is a regular expression for a whole name, and the broker has " + human.SomeOf(slices.Compact(topicsOf(partitions)))
}
