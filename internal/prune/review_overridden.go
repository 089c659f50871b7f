package prune

import (
	"fmt"
	"slices"

	"github.com/tierlog/tierlog/internal/topicpattern"
)

// overridden is a topics or exclude setting that was replaced by one from a source of
// higher precedence. A topic that it would have left out is skipped.
type overridden struct {
	// origin says where it was set, and by says where its replacement was.
	origin, by string
	// One of include and exclude is empty.
	include, exclude topicpattern.List
}

// leftOut returns the topics that the setting leaves out, as it is written or as
// it may be meant.
func (o overridden) leftOut(topics []string) []string {
	leftOut := slices.DeleteFunc(slices.Clone(topics), func(topic string) bool {
		return (o.include.Empty() || o.include.Matches(topic)) && !o.exclude.Matches(topic)
	})
	for _, interpretation := range o.include.Interpretations(topics) {
		leftOut = append(leftOut, interpretation.Extra...)
	}
	for _, interpretation := range o.exclude.Interpretations(topics) {
		leftOut = append(leftOut, interpretation.Missed...)
	}
	return leftOut
}

// skipReasonsOfOverridden says, by topic, which overridden setting or replaced rule
// would have kept the topic from being pruned.
func (job Job) skipReasonsOfOverridden() map[string]string {
	reasons := map[string]string{}
	if job.Limits.limited() && len(job.fileRules) > 0 && !job.onCommandLine("topic") {
		reasons = job.fileRules.protectedFrom(job.Limits, job.allTopics)
	}
	for _, o := range job.overridden {
		for _, topic := range o.leftOut(job.allTopics) {
			if job.rules.ruleFor(topic).limited() {
				reasons[topic] = fmt.Sprintf("%s leaves it out, but %s overrides that; make the two agree, or name the topic in prune --topic", o.origin, o.by)
			}
		}
	}
	return reasons
}

// protectedFrom returns the topics that a rule without a limit protects, or may be meant
// to protect, from the limits given as flags, each with the reason to skip it.
func (rules Rules) protectedFrom(flags Rule, topics []string) map[string]string {
	replaced := append(slices.Clone(rules), flags)
	for i, rule := range rules {
		if rule.limited() {
			replaced[i] = flags
			replaced[i].Topics = rule.Topics
		}
	}
	reasons := replaced.skipReasons(topics)
	for _, topic := range topics {
		if i := replaced.index(topic); !replaced[i].limited() {
			reasons[topic] = fmt.Sprintf("prune rule %d protects it, and a limit given as a flag overrides that only for the topic that --topic names", i+1)
		}
	}
	return reasons
}
