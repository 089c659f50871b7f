package topicpattern

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/internal/human"
)

// Filter is the choice of topics that --topics, --exclude and --include-internal
// make. The zero value matches every topic whose name does not begin with "__".
type Filter struct {
	Include, Exclude List
	Internal         bool
}

// Matches reports whether the topic is chosen.
func (f Filter) Matches(topic string) bool {
	return (f.Internal || !strings.HasPrefix(topic, "__")) &&
		(f.Include.Empty() || f.Include.Matches(topic)) && !f.Exclude.Matches(topic)
}

// Warnings returns a line for each pattern that matches no topic or may be mistyped.
// topics are all the topics that exist, in any order and with any repeats.
func (f Filter) Warnings(topics []string) (lines []string) {
	if len(topics) == 0 {
		return nil
	}
	topics = slices.Compact(slices.Sorted(slices.Values(topics)))
	for _, warning := range f.Include.Warnings(topics) {
		lines = append(lines, "--topics "+warning)
	}
	for _, topic := range topics {
		if !f.Internal && strings.HasPrefix(topic, "__") && strings.Contains(f.Include.String(), topic) {
			lines = append(lines, "--topics names "+topic+", which is left out without --include-internal")
		}
	}
	for _, warning := range f.Exclude.Warnings(topics) {
		lines = append(lines, "--exclude "+warning)
	}
	return lines
}

// LeftOutByMistake returns the topics that are neither chosen nor excluded, and that a
// part of Include which matches no topic seems to be meant for.
func (f Filter) LeftOutByMistake(topics []string) (leftOut []string) {
	topics = slices.Compact(slices.Sorted(slices.Values(topics)))
	wanted := Filter{Exclude: f.Exclude, Internal: f.Internal}
	for _, whole := range f.Include.patterns {
		for _, text := range alternatives(whole.text) {
			part, err := compile(text)
			if err != nil || slices.ContainsFunc(topics, part.matches) {
				continue
			}
			for _, in := range (List{[]pattern{part}}).Interpretations(topics) {
				leftOut = append(leftOut, in.Missed...)
			}
		}
	}
	leftOut = slices.DeleteFunc(leftOut, func(topic string) bool { return f.Matches(topic) || !wanted.Matches(topic) })
	return slices.Compact(slices.Sorted(slices.Values(leftOut)))
}

// SharedExcludeWarning names the excluded topics if origin, the place in the config
// file or the environment that set Exclude, is not empty. Every command reads those,
// and the setting may have been meant only for prune. verb is such as "archived".
func (f Filter) SharedExcludeWarning(topics []string, origin, verb string) []string {
	excluded := slices.DeleteFunc(slices.Sorted(slices.Values(topics)), func(topic string) bool { return !f.Exclude.Matches(topic) })
	if len(excluded) == 0 || origin == "" {
		return nil
	}
	return []string{fmt.Sprintf("not %s, because of %s: %s; to keep a topic only from being pruned, give it a prune rule with no limit instead",
		verb, origin, human.SomeOf(slices.Compact(excluded)))}
}
