package prune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/tier"
)

// chooseTopics sets topics and allTopics. If some topics are damaged, it sets the
// others and returns an error.
func (job *Job) chooseTopics(ctx context.Context, archive *tier.Archive) error {
	if job.Topic != "" {
		return job.chooseOneTopic(ctx, archive)
	}
	all, err := archive.Topics(ctx)
	job.allTopics = names(all)
	job.topics = slices.DeleteFunc(all, func(topic tier.Topic) bool { return !job.Filter.Matches(topic.Name) })
	if job.inSidecar { // its offload passes warn about the filter
		return err
	}
	for _, warning := range job.Filter.Warnings(job.allTopics) {
		job.warn(warning)
	}
	leftOut := slices.DeleteFunc(slices.Clone(job.allTopics), func(topic string) bool {
		return job.Filter.Matches(topic) || !job.rules.ruleFor(topic).limited()
	})
	if origin := cmp.Or(job.settings.SharedOrigin("topics"), job.settings.SharedOrigin("exclude")); len(leftOut) > 0 && origin != "" {
		job.warn(fmt.Sprintf("%s applies to prune too; not pruned: %s", origin, human.SomeOf(leftOut)))
	}
	return err
}

func (job *Job) chooseOneTopic(ctx context.Context, archive *tier.Archive) error {
	topic, err := archive.Topic(ctx, job.Topic)
	// An offset has a meaning in one history only.
	if err == nil && (job.TopicID != "" || job.Limits.BeforeOffset > 0) {
		var history tier.History
		history, err = topic.History(job.TopicID)
		topic.Histories = []tier.History{history}
	}
	if err != nil {
		return err
	}
	job.topics = []tier.Topic{topic}
	if len(job.rules) == 0 {
		return nil
	}
	// The topic setting overrides the filter.
	by := job.settings.Origin("topic")
	job.overridden = append(slices.Clip(job.overridden),
		setting.Overridden{Origin: job.settings.Origin("topics"), By: by, Include: job.Filter.Include},
		setting.Overridden{Origin: job.settings.Origin("exclude"), By: by, Exclude: job.Filter.Exclude})
	job.Filter = topicpattern.Filter{}
	if job.onCommandLine("topic") {
		for _, o := range job.overridden {
			if slices.Contains(leftOutBy(o, []string{job.Topic}), job.Topic) {
				job.warn(fmt.Sprintf("--topic overrides %s, which leaves out %s", o.Origin, job.Topic))
			}
		}
		job.overridden = nil
		if job.Limits.limited() {
			return nil
		}
	}
	// The review of the rules needs the other topics' names, but damage to those topics does not matter here.
	all, err := archive.Topics(ctx)
	job.allTopics = names(all)
	if errors.Is(err, record.ErrCorrupt) {
		return nil
	}
	return err
}

// warnOfReplacedRules names the topics that Limits will prune further than the
// file's rules would. It leaves out those that are skipped because a rule protects them.
func (job Job) warnOfReplacedRules() {
	affected := slices.DeleteFunc(names(job.topics), func(topic string) bool {
		if job.fileRules.index(topic) < 0 {
			return len(job.fileRules) == 0 || !job.Limits.limited() || job.onCommandLine("topic")
		}
		rule := job.fileRules.ruleFor(topic)
		return !rule.keepsMoreThan(job.Limits) || !rule.limited() && !job.onCommandLine("topic")
	})
	if len(affected) > 0 {
		job.warn(fmt.Sprintf("a limit given as a flag replaces %s, which would keep more of %s", RulesKey, human.SomeOf(affected)))
	}
}

func names(topics []tier.Topic) (names []string) {
	for _, topic := range topics {
		names = append(names, topic.Name)
	}
	return names
}
