// Package topicpattern chooses topics by regular expressions that match a whole
// name, and finds where the author of one may have meant something else, such as
// a glob or a list of names.
package topicpattern

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// ErrNegated refuses a pattern such as !audit, which no topic's name can match.
var ErrNegated = errors.New("! does not exclude a topic: to protect one from pruning, give it a first prune rule that has no limit; to stop archiving it too, name it in exclude")

// List matches the topics that any of its patterns matches. The zero List has no
// pattern, and matches nothing.
type List struct {
	patterns []pattern
}

type pattern struct {
	text  string
	whole *regexp.Regexp
}

// Whole compiles a regular expression that must match the whole of a name.
func Whole(text string) (*regexp.Regexp, error) {
	// Compile it by itself first, since a)|(b would be valid inside the anchors and escape them.
	if _, err := regexp.Compile(text); err != nil {
		return nil, err
	}
	return regexp.Compile(`^(?:` + text + `)$`)
}

func compile(text string) (pattern, error) {
	whole, err := Whole(text)
	return pattern{text, whole}, err
}

func (p pattern) matches(topic string) bool { return p.whole.MatchString(topic) }

// Add adds a pattern, without the white space around it. An empty one adds nothing.
func (l *List) Add(text string) error {
	text = strings.TrimSpace(text)
	if text == "" {
		return nil
	}
	if slices.ContainsFunc(alternatives(asList(text)), func(part string) bool { return strings.HasPrefix(part, "!") }) {
		return ErrNegated
	}
	p, err := compile(text)
	if err == nil {
		l.patterns = append(l.patterns, p)
		return nil
	}
	if meant, globErr := compile(starAsGlob(asList(text))); globErr == nil {
		return fmt.Errorf("%w (it is a regular expression such as 'orders|logs-.*', so write '%s')", err, meant.text)
	}
	return fmt.Errorf("%w (write it like 'orders|logs-.*')", err)
}

// Empty reports whether the list has no pattern.
func (l List) Empty() bool { return len(l.patterns) == 0 }

// Matches reports whether a pattern matches the whole of a topic's name.
func (l List) Matches(topic string) bool {
	return slices.ContainsFunc(l.patterns, func(p pattern) bool { return p.matches(topic) })
}

// CatchAll reports whether the list has the pattern .* or .+, and so matches every topic.
func (l List) CatchAll() bool {
	return slices.ContainsFunc(l.patterns, func(p pattern) bool {
		text := strings.Trim(p.text, "^$")
		return text == ".*" || text == ".+"
	})
}

// String is one regular expression that matches what the list does.
func (l List) String() string {
	texts := make([]string, len(l.patterns))
	for i, p := range l.patterns {
		texts[i] = p.text
		// A flag such as (?i) would also apply to the patterns after it.
		if len(l.patterns) > 1 && strings.Contains(p.text, "(?") {
			texts[i] = "(?:" + p.text + ")"
		}
	}
	return strings.Join(texts, "|")
}

// Warnings returns a sentence for each pattern that matches none of the topics, or
// that may not match the intended ones. It suggests a corrected pattern.
func (l List) Warnings(topics []string) []string {
	var warnings []string
	for i, p := range l.patterns {
		interpretations := l.interpretationsOf(i, topics)
		matchesSome := slices.ContainsFunc(topics, p.matches)
		if len(interpretations) == 0 && !matchesSome {
			warnings = append(warnings, fmt.Sprintf("'%s' matches no topic", p.text))
		}
		if len(interpretations) == 0 && matchesSome {
			for _, name := range p.unmatchedNames(topics) {
				warnings = append(warnings, fmt.Sprintf("'%s' in '%s' matches no topic", name, p.text))
			}
		}
		for _, in := range interpretations {
			switch {
			case !matchesSome:
				warnings = append(warnings, fmt.Sprintf("'%s' matches no topic; %s", p.text, in.advice()))
			case len(in.Missed) > 0:
				warnings = append(warnings, in.Explain(in.Missed[0]))
			default:
				warnings = append(warnings, in.Explain(in.Extra[0]))
			}
		}
	}
	return warnings
}

// UnmatchedNames returns the patterns, and their alternatives, that are a plain name and match no topic.
func (l List) UnmatchedNames(topics []string) (names []string) {
	for _, p := range l.patterns {
		names = append(names, p.unmatchedNames(topics)...)
	}
	return names
}

func (p pattern) unmatchedNames(topics []string) (names []string) {
	if strings.Contains(p.text, "(?") { // a flag changes what the names match
		return nil
	}
	for _, name := range alternatives(p.text) {
		if one, err := compile(name); err == nil && isName(name) && !slices.ContainsFunc(topics, one.matches) {
			names = append(names, name)
		}
	}
	return names
}

// Shadows reports whether later matches the topic more specifically than l does, or
// only repeats l. If the first matching rule wins, later then has no effect on it.
func (l List) Shadows(later List, topic string) bool {
	own, others := alternatives(l.String()), alternatives(starAsGlob(asList(later.String())))
	addsNothing := !slices.ContainsFunc(others, func(text string) bool { return !slices.Contains(own, text) })
	for _, text := range others {
		p, err := compile(text)
		if err != nil || !p.matches(topic) {
			continue
		}
		// If l matches the literal text "logs-audit-.*", assume it covers that whole pattern.
		simple := isName(strings.NewReplacer(".*", "x", ".+", "x", `\.`, "x").Replace(text))
		within := slices.Contains(own, ".*") || simple && l.Matches(text)
		if addsNothing || within && !slices.ContainsFunc(own, p.matches) {
			return true
		}
	}
	return false
}
