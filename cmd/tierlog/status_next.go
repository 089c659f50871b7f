package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/internal/status"
)

// nextSteps gives the commands for a summary's problems, with the flags that status itself was given.
func (c *statusCommand) nextSteps(s *status.Summary) string {
	var out strings.Builder
	step := func(why, command string) { fmt.Fprintf(&out, "  # %s\n  %s\n", why, command) }
	has := func(kinds ...status.ProblemKind) bool {
		return slices.ContainsFunc(s.Problems, func(p status.Problem) bool { return slices.Contains(kinds, p.Kind) })
	}
	archive := c.repeatFlags("config") + c.repeatFlags(c.archiveFlagNames...)
	source := c.repeatFlags("source", "log-dir", "broker-config", "bootstrap-server", "command-config")
	filter := c.repeatFlags("topics", "exclude", "include-internal")
	again := "tierlog status" + archive + source + filter + c.repeatFlags("topic", "topic-id", "lag-limit")
	if c.options.Topic != "" {
		filter = " --topics " + shellWord(regexp.QuoteMeta(c.options.Topic)) + c.repeatFlags("include-internal")
	}

	if has(status.AtRisk) {
		kafka := " --bootstrap-server HOST:PORT"
		if c.cluster.bootstrap != "" {
			kafka = " --bootstrap-server " + shellWord(c.cluster.bootstrap)
		}
		if c.cluster.commandConfig != "" {
			kafka += " --command-config " + shellWord(c.cluster.commandConfig)
		}
		step("If the disks have room, lift retention for each topic at risk. Undo it later.",
			"kafka-configs.sh"+kafka+" --alter --topic "+s.Problems[0].Worst[0].Topic+" \\\n    --add-config retention.ms=-1,retention.bytes=-1")
	}
	if has(status.AtRisk, status.HasGap, status.Diverged, status.NeverArchived, status.Lagging) {
		from := source
		if !c.logDirs.given() && !c.source.isCluster() {
			from += " --log-dir DIR"
		}
		step("See that the sidecar runs, and read its log. Or, with its settings:", "tierlog offload"+archive+from+filter+" --max-lag 0s")
	}
	if has(status.Unreadable, status.Unlisted) {
		step("Look for damage in the archive.", "tierlog verify"+archive+c.repeatFlags("topic"))
	}
	if len(s.Problems) > 0 && (!c.problems || s.WithProblems > mostRows || has(status.Unreadable, status.Unlisted)) {
		step("List every problem in full.", again+" --problems --summary=false")
	}
	if len(s.NotChecked) > 0 && !c.cluster.given() {
		step("Check the rest.", again+" --bootstrap-server HOST:PORT")
	}
	return out.String()
}

// repeatFlags returns those of the flags that were on the command line, each after a space.
func (c *statusCommand) repeatFlags(names ...string) (words string) {
	// The same arguments were parsed before, so this cannot fail. It sets no flag.
	_ = c.flags.ParseAll(c.args, func(flag *pflag.Flag, value string) error {
		switch {
		case !slices.Contains(names, flag.Name):
		case flag.NoOptDefVal != "":
			words += " --" + flag.Name + "=" + shellWord(value)
		default:
			words += " --" + flag.Name + " " + shellWord(value)
		}
		return nil
	})
	return words
}

func shellWord(word string) string {
	if regexp.MustCompile(`^[\w./:,=@+-]+$`).MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
