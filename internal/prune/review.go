package prune

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/internal/topicpattern"
)

// skipReasons says, by topic, why its rule may delete more than the author meant. It
// reads each pattern both as it is written and as it may be meant. Of several
// reasons for one topic, the last one found is used.
func (job Job) skipReasons() map[string]string {
	reasons := job.skipReasonsOfOverridden()
	for _, topic := range names(job.topics) {
		if reason := job.rules.ruleFor(topic).suspectUnit(); reason != "" {
			reasons[topic] = reason
		}
	}
	skipChosenByMistake := func(flag string, in topicpattern.Interpretation, topics []string) {
		for _, topic := range topics {
			if job.rules.ruleFor(topic).limited() {
				reasons[topic] = flag + " " + in.Explain(topic)
			}
		}
	}
	for _, in := range job.Filter.Include.Interpretations(job.allTopics) {
		skipChosenByMistake("--topics", in, in.Extra)
	}
	for _, in := range job.Filter.Exclude.Interpretations(job.allTopics) {
		skipChosenByMistake("--exclude", in, in.Missed)
	}
	maps.Copy(reasons, job.rules.skipReasons(job.allTopics))
	return reasons
}

// suspectUnit says why a limit may be meant in a far larger unit, or is empty.
func (rule Rule) suspectUnit() string {
	if minutes := rule.OlderThan / time.Minute; minutes > 0 && minutes < 60 && rule.OlderThan%time.Minute == 0 {
		return fmt.Sprintf("older-than %dm means minutes: for months write %dd, and for minutes %dm1s", minutes, 30*minutes, minutes)
	}
	// 1 plainly means everything.
	if size, err := strconv.ParseFloat(rule.maxBytesText, 64); err == nil && size != 1 && size < 1e6 {
		return fmt.Sprintf("max-bytes %s means bytes: give a unit, such as %[1]sGiB, or write 1 to keep nothing", rule.maxBytesText)
	}
	return ""
}

// warnings names the likely mistakes that are not serious enough to skip a topic: patterns
// that look mistyped, and rules that may be in the wrong order for a pruned topic.
func (rules Rules) warnings(all, pruned []string) (warnings []string) {
	for i, rule := range rules {
		for _, warning := range rule.Topics.Warnings(all) {
			warnings = append(warnings, fmt.Sprintf("prune rule %d: %s", i+1, warning))
		}
	}
	for _, topic := range pruned {
		first, later := rules.index(topic), rules.overlapping(topic)
		// An exception that comes before the wider rule is in the right place.
		if len(later) > 0 && !rules[later[0]].Topics.Shadows(rules[first].Topics, topic) {
			warnings = append(warnings, fmt.Sprintf("topic %q follows prune rule %d, although rule %d matches it too and would keep more", topic, first+1, later[0]+1))
		}
	}
	return warnings
}

// skipReasons says, by topic, why the first rule that matches it may not be the one that was meant.
func (rules Rules) skipReasons(topics []string) map[string]string {
	interpretations := make([][]topicpattern.Interpretation, len(rules))
	for i, rule := range rules {
		interpretations[i] = rule.Topics.Interpretations(topics)
	}
	applies := map[int]bool{}
	for _, topic := range topics {
		applies[rules.index(topic)] = true
	}
	reasons := map[string]string{}
	for _, topic := range topics {
		for _, later := range slices.Backward(rules.overlapping(topic)) {
			if !applies[later] {
				reasons[topic] = fmt.Sprintf("prune rule %d would keep more of it, but applies to no topic, since earlier rules match all of its topics: put it before rule %d, or remove it",
					later+1, rules.index(topic)+1)
			}
		}
		if reason := rules.skipReason(topic, interpretations); reason != "" {
			reasons[topic] = reason
		}
	}
	return reasons
}

// overlapping returns the indexes of the rules that match a topic too, and would keep
// more of it than its first. It ignores a rule for every topic, such as ".*":
// that is a default, and is not a mistake even if no topic is left for it.
func (rules Rules) overlapping(topic string) []int {
	applied := rules.ruleFor(topic)
	var indexes []int
	for i, rule := range rules {
		if rule.keepsMoreThan(applied) && rule.matches(topic) && !rule.Topics.CatchAll() {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// skipReason looks for an interpretation of the rules under which the topic would follow one
// that keeps more of it. It is empty if there is none.
func (rules Rules) skipReason(topic string, interpretations [][]topicpattern.Interpretation) string {
	first := rules.index(topic)
	if first < 0 {
		return ""
	}
	applied := rules[first]
	for i, later := range rules[first+1:] {
		if later.keepsMoreThan(applied) && applied.Topics.Shadows(later.Topics, topic) {
			return fmt.Sprintf("prune rule %d would keep more of it, but rule %d matches it first: put '%s' before '%s'", first+i+2, first+1, later.Topics, applied.Topics)
		}
	}
	// accident is set if the applied rule matches the topic only by accident.
	var accident string
	for i, rule := range rules {
		differs := slices.IndexFunc(interpretations[i], func(r topicpattern.Interpretation) bool {
			return slices.Contains(r.Missed, topic) || slices.Contains(r.Extra, topic)
		})
		switch {
		case differs < 0 && !rule.matches(topic):
		case accident != "" && rule.keepsMoreThan(applied):
			return accident
		case differs < 0:
			return ""
		case i == first:
			accident = fmt.Sprintf("prune rule %d may not be meant for it: %s", i+1, interpretations[i][differs].Explain(topic))
		case rule.keepsMoreThan(applied) && applied.Topics.Empty():
			return fmt.Sprintf("prune rule %d would keep more of it than the limit given as a flag, but %s", i+1, interpretations[i][differs].Explain(topic))
		case rule.keepsMoreThan(applied):
			return fmt.Sprintf("prune rule %d would keep more of it than rule %d, but %s", i+1, first+1, interpretations[i][differs].Explain(topic))
		}
	}
	if !applied.limited() {
		return ""
	}
	return accident
}

// leftOutBy returns the topics that o leaves out, as it is written or as
// it may be meant.
func leftOutBy(o setting.Overridden, topics []string) []string {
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

// skipReasonsOfOverridden says, by topic, which overridden setting or replaced rule
// would have kept the topic from being pruned.
func (job Job) skipReasonsOfOverridden() map[string]string {
	reasons := map[string]string{}
	if job.Limits.limited() && len(job.fileRules) > 0 && !job.onCommandLine("topic") {
		reasons = job.fileRules.protectedFrom(job.Limits, job.allTopics)
	}
	for _, o := range job.overridden {
		for _, topic := range leftOutBy(o, job.allTopics) {
			if job.rules.ruleFor(topic).limited() {
				reasons[topic] = fmt.Sprintf("%s leaves it out, but %s overrides that; make the two agree, or name the topic in prune --topic", o.Origin, o.By)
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
