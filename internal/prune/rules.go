package prune

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/internal/topicpattern"
)

// Rule limits each partition of some topics. A zero limit is no limit, so a rule
// without any protects its topics from the rules after it.
type Rule struct {
	// Topics is empty for every topic.
	Topics       topicpattern.List
	OlderThan    time.Duration
	MaxBytes     int64
	BeforeOffset int64
	// maxBytesText is MaxBytes as it was written.
	maxBytesText string
}

// MaxBytesFlag is the flag value that sets MaxBytes.
func (rule *Rule) MaxBytesFlag() pflag.Value {
	return textKeeper{setting.Size(&rule.MaxBytes), &rule.maxBytesText}
}

// textKeeper is a flag value that also keeps the text that it was given.
type textKeeper struct {
	pflag.Value
	text *string
}

func (v textKeeper) Set(text string) error {
	*v.text = strings.TrimSpace(text)
	return v.Value.Set(text)
}

// parseRule reads a rule of the config file, given as the values of each key.
func parseRule(entry map[string][]string) (Rule, error) {
	var rule Rule
	fields := map[string]pflag.Value{
		"topics": setting.Regexp(&rule.Topics), "older-than": setting.Duration(&rule.OlderThan), "max-bytes": rule.MaxBytesFlag(),
	}
	for _, key := range slices.Sorted(maps.Keys(entry)) {
		field, known := fields[key]
		switch values := entry[key]; {
		case !known && len(values) == 0:
			return rule, fmt.Errorf("unknown key %q: inside { }, a comma ends a value, so write several topics as [a, b]", key)
		case !known:
			return rule, fmt.Errorf("unknown key %q: %s", key, setting.Suggest(key, slices.Sorted(maps.Keys(fields)), "", "a rule has topics, older-than and max-bytes"))
		case key != "topics" && len(values) != 1:
			return rule, fmt.Errorf("%s takes one value: leave it out for no limit", key)
		}
		for _, value := range entry[key] {
			if err := field.Set(value); err != nil {
				return rule, fmt.Errorf("%s: %w", key, err)
			}
		}
		if key == "older-than" && rule.OlderThan <= 0 || key == "max-bytes" && rule.MaxBytes <= 0 {
			return rule, fmt.Errorf("%s must be above 0: leave it out for no limit", key)
		}
	}
	// A forgotten key must not turn one topic's limit on them all.
	if rule.Topics.Empty() {
		return rule, errors.New(`topics is required: write topics: ".*" for every topic`)
	}
	return rule, nil
}

// limited says whether the rule has a limit.
func (rule Rule) limited() bool {
	return rule.OlderThan > 0 || rule.MaxBytes > 0 || rule.BeforeOffset > 0
}

// keepsMoreThan says whether other may delete a record that rule would keep.
func (rule Rule) keepsMoreThan(other Rule) bool {
	return other.OlderThan > 0 && (rule.OlderThan == 0 || rule.OlderThan > other.OlderThan) ||
		other.MaxBytes > 0 && (rule.MaxBytes == 0 || rule.MaxBytes > other.MaxBytes) ||
		other.BeforeOffset > rule.BeforeOffset
}

func (rule Rule) matches(topic string) bool { return rule.Topics.Empty() || rule.Topics.Matches(topic) }

// Rules are in order of precedence.
type Rules []Rule

// index returns the index of the first rule that matches, or -1.
func (rules Rules) index(topic string) int {
	return slices.IndexFunc(rules, func(rule Rule) bool { return rule.matches(topic) })
}

// ruleFor returns the first rule that matches, or one without limits.
func (rules Rules) ruleFor(topic string) Rule {
	if i := rules.index(topic); i >= 0 {
		return rules[i]
	}
	return Rule{}
}
