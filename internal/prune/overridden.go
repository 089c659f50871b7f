package prune

import (
	"fmt"
	"slices"

	"github.com/tierlog/tierlog/internal/topicpattern"
)

// Overridden is a topics or an exclude setting that is not in force.
type Overridden struct {
	// Origin says where it was set, and By where the stronger setting was.
	Origin, By string
	// One of Include and Exclude is empty.
	Include, Exclude topicpattern.List
}

// LeftOut returns the topics that the setting leaves out, as it is written or as
// it may be meant.
func (o Overridden) LeftOut(topics []string) []string {
	leftOut := slices.DeleteFunc(slices.Clone(topics), func(topic string) bool {
		return (o.Include.Empty() || o.Include.Matches(topic)) && !o.Exclude.Matches(topic)
	})
	for _, interpretation := range o.Include.Interpretations(topics) {
		leftOut = append(leftOut, interpretation.Extra...)
	}
	for _, interpretation := range o.Exclude.Interpretations(topics) {
		leftOut = append(leftOut, interpretation.Missed...)
	}
	return leftOut
}

// skipReasonsOfOverridden says, by topic, which setting would have kept it from a limit
// if a stronger one had not taken its place.
func (job Job) skipReasonsOfOverridden() map[string]string {
	reasons := map[string]string{}
	if !job.Replaced.Empty() {
		reasons = job.Replaced.shieldsFrom(job.Rules[0], job.AllTopics)
	}
	for _, o := range job.Overridden {
		for _, topic := range o.LeftOut(job.AllTopics) {
			if job.Rules.For(topic).Limited() {
				reasons[topic] = fmt.Sprintf("%s leaves it out, but %s overrides that; make the two agree, or name the topic in prune --topic", o.Origin, o.By)
			}
		}
	}
	return reasons
}

// shieldsFrom says, by topic, how a rule without a limit keeps it, or may be meant
// to, when the limits of flags replace all others.
func (rules Rules) shieldsFrom(flags Rule, topics []string) map[string]string {
	replaced := append(slices.Clone(rules), flags)
	for i, rule := range rules {
		if rule.Limited() {
			replaced[i] = flags
			replaced[i].Topics = rule.Topics
		}
	}
	reasons := replaced.skipReasons(topics)
	for _, topic := range topics {
		if i := replaced.Index(topic); !replaced[i].Limited() {
			reasons[topic] = fmt.Sprintf("prune rule %d shields it, and a limit given as a flag overrides a shield only for the topic that --topic names", i+1)
		}
	}
	return reasons
}
