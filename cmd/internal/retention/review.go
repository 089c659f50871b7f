package retention

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tierlog/tierlog/internal/topicpattern"
)

// findings are what may be a mistake in some rules, given the topics that exist.
type findings struct {
	// warnings are about patterns and limits, and stop nothing.
	warnings []string
	// doubts says, by topic, why its rule may delete more than the author meant.
	doubts map[string]string
}

// review reads the job's patterns both as they are written and as they may be meant.
func (job Job) review() findings {
	rules, topics := job.Rules, job.AllTopics
	review := findings{doubts: job.overriddenDoubts()}
	for i, rule := range rules {
		for _, warning := range rule.Topics.Warnings(topics) {
			review.warnings = append(review.warnings, fmt.Sprintf("prune rule %d: %s", i+1, warning))
		}
	}
	for _, topic := range Names(job.Topics) {
		age, size := rules.For(topic).OlderThan, rules.For(topic).MaxBytes
		if size > 1 && size < 1000 { // 1 plainly means everything
			review.doubts[topic] = fmt.Sprintf("max-bytes %d means bytes: give a unit, such as %dGiB, or write 1 to keep nothing", size, size)
		}
		if minutes := age / time.Minute; minutes > 0 && minutes < 60 && age%time.Minute == 0 {
			review.doubts[topic] = fmt.Sprintf("older-than %dm means minutes: for months write %dd, and for minutes %dm1s", minutes, 30*minutes, minutes)
		}
	}
	doubtFilter := func(flag string, reading topicpattern.Reading, chosenByMistake []string) {
		for _, topic := range chosenByMistake {
			if rules.For(topic).Limited() {
				review.doubts[topic] = flag + " " + reading.Explain(topic)
			}
		}
	}
	for _, reading := range job.Include.Readings(topics) {
		doubtFilter("--topics", reading, reading.Extra)
	}
	for _, reading := range job.Exclude.Readings(topics) {
		doubtFilter("--exclude", reading, reading.Missed)
	}
	maps.Copy(review.doubts, rules.doubts(topics))
	for _, topic := range Names(job.Topics) {
		if overlapping := rules.overlapping(topic); len(overlapping) > 0 && review.doubts[topic] == "" {
			first := rules.Index(topic)
			// An exception that comes before the wider rule is in the right place.
			if later := overlapping[0]; !rules[later].Topics.Shadows(rules[first].Topics, topic) {
				review.warnings = append(review.warnings, fmt.Sprintf("topic %q follows prune rule %d, although rule %d matches it too and would keep more", topic, first+1, later+1))
			}
		}
	}
	return review
}

// doubts says, by topic, why another rule than its first may be meant for it.
func (rules Rules) doubts(topics []string) map[string]string {
	readings := make([][]topicpattern.Reading, len(rules))
	for i, rule := range rules {
		readings[i] = rule.Topics.Readings(topics)
	}
	applies := map[int]bool{}
	for _, topic := range topics {
		applies[rules.Index(topic)] = true
	}
	doubts := map[string]string{}
	for _, topic := range topics {
		for _, later := range slices.Backward(rules.overlapping(topic)) {
			if !applies[later] {
				doubts[topic] = fmt.Sprintf("prune rule %d would keep more of it, but applies to no topic, since earlier rules take all that it matches: put it before rule %d, or remove it",
					later+1, rules.Index(topic)+1)
			}
		}
		if doubt := rules.doubt(topic, readings); doubt != "" {
			doubts[topic] = doubt
		}
	}
	return doubts
}

// overlapping returns the places of the rules that match a topic too, and would keep
// more of it than its first. It leaves out a catch-all, which is there for whatever
// the earlier rules leave, even if that is nothing yet.
func (rules Rules) overlapping(topic string) []int {
	applied := rules.For(topic)
	var places []int
	for i, rule := range rules {
		if rule.KeepsMoreThan(applied) && rule.matches(topic) && !rule.Topics.CatchAll() {
			places = append(places, i)
		}
	}
	return places
}

// doubt looks for a reading of the rules under which the topic would follow one
// that keeps more of it. It is empty if there is none.
func (rules Rules) doubt(topic string, readings [][]topicpattern.Reading) string {
	first := rules.Index(topic)
	if first < 0 {
		return ""
	}
	applied := rules[first]
	for i, later := range rules[first+1:] {
		if later.KeepsMoreThan(applied) && applied.Topics.Shadows(later.Topics, topic) {
			return fmt.Sprintf("prune rule %d would keep more of it, but rule %d matches it first: put '%s' before '%s'", first+i+2, first+1, later.Topics, applied.Topics)
		}
	}
	// accident is set once the applied rule is seen to match only by one.
	var accident string
	for i, rule := range rules {
		differs := slices.IndexFunc(readings[i], func(r topicpattern.Reading) bool {
			return slices.Contains(r.Missed, topic) || slices.Contains(r.Extra, topic)
		})
		switch {
		case differs < 0 && !rule.matches(topic):
		case accident != "" && rule.KeepsMoreThan(applied):
			return accident
		case differs < 0:
			return ""
		case i == first:
			accident = fmt.Sprintf("prune rule %d may not be meant for it: %s", i+1, readings[i][differs].Explain(topic))
		case rule.KeepsMoreThan(applied) && applied.Topics.Empty():
			return fmt.Sprintf("prune rule %d would keep more of it than the limit given as a flag, but %s", i+1, readings[i][differs].Explain(topic))
		case rule.KeepsMoreThan(applied):
			return fmt.Sprintf("prune rule %d would keep more of it than rule %d, but %s", i+1, first+1, readings[i][differs].Explain(topic))
		}
	}
	if !applied.Limited() {
		return ""
	}
	return accident
}
