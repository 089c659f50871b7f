package prune

import (
	"cmp"
	"fmt"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/internal/topicpattern"
)

// RulesKey is the section of the config file that has the rules.
const RulesKey = "prune-rules"

// NewJob checks the prune command's settings. Every error is a usage error.
func NewJob(settings *setting.Settings, opts Options) (*Job, error) {
	job := &Job{Options: opts, settings: settings}
	if err := job.readRules(); err != nil {
		return nil, err
	}
	if opts.Limits.limited() {
		job.rules = Rules{opts.Limits}
	}
	if origin := settings.EmptyOrigin("dry-run"); origin != "" {
		return nil, exit.Usagef("%s is empty: set it to true or false, or leave it out", origin)
	}
	return job, cmp.Or(job.refuseEmpty("topic", "topics", "topic-id", "partition"), job.checkTopicChoice(), job.checkLimits(), job.readOverridden())
}

// NewSidecarJob is NewJob for a sidecar, which applies only the config file's rules.
// It returns nil if there are none. A dry-run that was set for the prune command
// applies too: a user who is trying rules out does not expect a sidecar to act on them.
func NewSidecarJob(settings *setting.Settings, filter topicpattern.Filter) (*Job, error) {
	job := &Job{Options: Options{Filter: filter}, settings: settings, inSidecar: true}
	job.DryRun = job.DryRunOrigin() != ""
	if err := job.readRules(); err != nil || len(job.rules) == 0 {
		return nil, err
	}
	return job, cmp.Or(job.refuseEmpty("topic", "topics", "topic-id"), job.readOverridden())
}

// DryRunOrigin says where the setting is that makes a sidecar's job a dry run. An empty
// one does so too.
func (job Job) DryRunOrigin() string {
	return cmp.Or(job.settings.OnElsewhere("dry-run"), job.settings.EmptyOrigin("dry-run"))
}

// Key is the same for two sidecars' jobs only if they would prune the same records.
func (job Job) Key() (key string) {
	for _, rule := range job.rules {
		key += fmt.Sprintf("%q %d %d %d\n", rule.Topics, rule.OlderThan, rule.MaxBytes, rule.BeforeOffset)
	}
	key += fmt.Sprintf("%q %q %t %t", job.Filter.Include, job.Filter.Exclude, job.Filter.Internal, job.DryRun)
	for _, o := range job.overridden {
		key += fmt.Sprintf(" %q %q", o.Include, o.Exclude)
	}
	return key
}

func (job Job) given(flag string) bool { return job.settings.Origin(flag) != "" }

func (job Job) onCommandLine(flag string) bool {
	return job.given(flag) && job.settings.SharedOrigin(flag) == ""
}

func (job *Job) readRules() error {
	var entries []map[string][]string
	if err := job.settings.Section(RulesKey, &entries); err != nil {
		return exit.Usagef("%w; write a list of rules such as \"- {topics: orders, older-than: 30d}\"", err)
	}
	for i, entry := range entries {
		rule, err := parseRule(entry)
		if err != nil {
			return exit.Usagef("%s, rule %d: %w", RulesKey, i+1, err)
		}
		job.fileRules = append(job.fileRules, rule)
	}
	job.rules = job.fileRules
	return nil
}

func (job *Job) readOverridden() (err error) {
	job.overridden, err = job.settings.OverriddenPatterns()
	if err != nil {
		return exit.Usagef("%w", err)
	}
	return nil
}

// refuseEmpty keeps an unset shell or template variable from widening a deletion.
func (job Job) refuseEmpty(flags ...string) error {
	for _, flag := range flags {
		if origin := job.settings.EmptyOrigin(flag); origin != "" {
			return exit.Usagef("%s is empty: give it a value, or leave it out to prune them all", origin)
		}
	}
	return nil
}

// checkTopicChoice refuses settings that may choose other topics than were meant.
func (job Job) checkTopicChoice() error {
	switch emptyConfig := job.settings.EmptyOrigin("config"); {
	case emptyConfig != "" && job.Limits.limited():
		return exit.Usagef("%s is empty, so no rule would protect a topic: give it a file, or leave it out", emptyConfig)
	case job.given("exclude") && job.Filter.Exclude.Empty():
		return exit.Usagef("%s is empty: leave it out to prune every topic", job.settings.Origin("exclude"))
	case job.Topic != "" && (job.onCommandLine("topics") || job.onCommandLine("exclude")):
		return exit.Usagef("%s names one topic, so it cannot go with --topics or --exclude", job.settings.Origin("topic"))
	}
	return nil
}

// checkLimits refuses limits that conflict with the other settings, or with the file's rules.
func (job Job) checkLimits() error {
	limits := map[string]int64{"older-than": int64(job.Limits.OlderThan), "max-bytes": job.Limits.MaxBytes, "before-offset": job.Limits.BeforeOffset}
	for _, flag := range []string{"older-than", "max-bytes", "before-offset", "partition"} {
		value, isLimit := limits[flag]
		switch origin := job.settings.Origin(flag); {
		case origin == "":
		case job.RemoveHistory:
			return exit.Usagef("--remove-history deletes a whole history, so it cannot go with %s", origin)
		case isLimit && value <= 0:
			return exit.Usagef("%s must be above 0: leave it out for no limit, or use --remove-history to delete everything", origin)
		case job.Topic == "" && (flag == "before-offset" || flag == "partition"):
			return exit.Usagef("%s needs --topic", origin)
		case isLimit && len(job.fileRules) > 0 && !job.onCommandLine(flag):
			return exit.Usagef("%s would override every rule of %s: move it into a rule, or give it as a flag", origin, RulesKey)
		}
	}
	if job.RemoveHistory && job.TopicID == "" {
		return exit.Usagef("--remove-history needs --topic and --topic-id; tierlog ls --json shows the ids")
	}
	return nil
}
