package main

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/prune"
	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/tier"
)

// refuseEmptyChoice keeps an unset shell or template variable from widening a deletion.
func (a *app) refuseEmptyChoice(more ...string) error {
	for _, flag := range append([]string{"topic", "topics", "topic-id"}, more...) {
		if origin := a.settings.EmptyOrigin(flag); origin != "" {
			return usagef("%s is empty: give it a value, or leave it out to prune them all", origin)
		}
	}
	return nil
}

// overriddenChoices returns the topics and exclude settings that lost to stronger ones.
func (a *app) overriddenChoices() ([]prune.Overridden, error) {
	includes, includeErr := a.settings.OverriddenPatterns("topics")
	excludes, excludeErr := a.settings.OverriddenPatterns("exclude")
	if err := cmp.Or(includeErr, excludeErr); err != nil {
		return nil, usagef("%w", err)
	}
	var choices []prune.Overridden
	for _, lost := range includes {
		choices = append(choices, prune.Overridden{Origin: lost.Origin, By: a.settings.Origin("topics"), Include: lost.Patterns})
	}
	for _, lost := range excludes {
		choices = append(choices, prune.Overridden{Origin: lost.Origin, By: a.settings.Origin("exclude"), Exclude: lost.Patterns})
	}
	return choices, nil
}

// chooseTopics sets the job's topics. If some are damaged, it sets the others and
// returns an error.
func (c *pruneCommand) chooseTopics(ctx context.Context, archive *tier.Archive, job *prune.Job) error {
	if c.topic != "" {
		return c.chooseOneTopic(ctx, archive, job)
	}
	all, err := archive.Topics(ctx)
	narrow(c.filter, job, all)
	for _, warning := range c.filter.Warnings(job.AllTopics) {
		job.Warn(warning)
	}
	leftOut := slices.DeleteFunc(prune.Names(all), func(topic string) bool {
		return c.filter.Matches(topic) || !job.Rules.For(topic).Limited()
	})
	for _, flag := range []string{"topics", "exclude"} {
		if origin := c.settings.SharedOrigin(flag); len(leftOut) > 0 && origin != "" {
			c.say("%s applies to prune too; not pruned: %s", origin, human.SomeOf(leftOut))
			break
		}
	}
	return err
}

func (c *pruneCommand) chooseOneTopic(ctx context.Context, archive *tier.Archive, job *prune.Job) error {
	topic, err := archive.Topic(ctx, c.topic)
	// An offset has a meaning in one history only.
	if err == nil && (c.topicID != "" || c.limits.BeforeOffset > 0) {
		var history tier.History
		history, err = topic.History(c.topicID)
		topic.Histories = []tier.History{history}
	}
	if err != nil {
		return err
	}
	job.Topics = []tier.Topic{topic}
	if job.Rules.Empty() {
		return nil
	}
	by := c.settings.Origin("topic")
	job.Overridden = append(job.Overridden,
		prune.Overridden{Origin: c.settings.Origin("topics"), By: by, Include: c.filter.Include},
		prune.Overridden{Origin: c.settings.Origin("exclude"), By: by, Exclude: c.filter.Exclude})
	if c.onCommandLine("topic") {
		for _, choice := range job.Overridden {
			if slices.Contains(choice.LeftOut([]string{c.topic}), c.topic) {
				c.say("--topic overrides %s, which leaves out %s", choice.Origin, c.topic)
			}
		}
		job.Overridden, job.Replaced = nil, nil
		if c.limits.Limited() {
			return nil
		}
	}
	// What a rule may mean depends on the other topics' names. Their damage is not this run's to report.
	all, err := archive.Topics(ctx)
	job.AllTopics = prune.Names(all)
	if errors.Is(err, record.ErrCorrupt) {
		return nil
	}
	return err
}

// warnOfReplacedRules names the topics of which the file's rules would keep more
// than a limit given as a flag does, except those that their shield still keeps.
func (c *pruneCommand) warnOfReplacedRules(rules prune.Rules, topics []tier.Topic) {
	unshielded := slices.DeleteFunc(prune.Names(topics), func(topic string) bool {
		rule := rules.For(topic)
		return rules.Index(topic) < 0 || !rule.KeepsMoreThan(c.limits) || !rule.Limited() && !c.onCommandLine("topic")
	})
	if len(unshielded) > 0 {
		c.say("a limit given as a flag replaces %s, which would keep more of %s", pruneRulesKey, human.SomeOf(unshielded))
	}
}

// narrow gives a job the topics that the filter takes, out of all the archive's.
func narrow(f topicpattern.Filter, job *prune.Job, all []tier.Topic) {
	job.AllTopics, job.Include, job.Exclude = prune.Names(all), f.Include, f.Exclude
	job.Topics = slices.DeleteFunc(slices.Clone(all), func(topic tier.Topic) bool { return !f.Matches(topic.Name) })
}
