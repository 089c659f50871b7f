package topicpattern

import (
	"fmt"
	"slices"
	"strings"
)

// Interpretation is what the author of a pattern may have meant, such as a glob,
// where that would match different topics.
type Interpretation struct {
	// Missed are the topics that only the interpretation matches, and Extra those that
	// only the pattern as written does. At least one is not empty.
	Missed, Extra []string

	written string
	variant
}

// variant is a regular expression that says what a pattern may mean.
type variant struct {
	text string
	// meant completes "if it is meant ...".
	meant string
	// likelier says that the pattern as written is hardly ever what anyone means,
	// so a topic that only the pattern matches is matched by accident.
	likelier bool
}

// Explain says how the interpretation differs for one of its Missed or Extra topics.
func (in Interpretation) Explain(topic string) string {
	verb := "does not match"
	if slices.Contains(in.Extra, topic) {
		verb = "also matches"
	}
	return fmt.Sprintf("'%s' %s %s; %s", in.written, verb, topic, in.advice())
}

func (in Interpretation) advice() string {
	return fmt.Sprintf("if it is meant %s, write '%s'", in.meant, in.text)
}

// Interpretations returns the interpretations of the list's patterns that would
// match differently. Pass every known topic.
func (l List) Interpretations(topics []string) []Interpretation {
	var interpretations []Interpretation
	for i := range l.patterns {
		interpretations = append(interpretations, l.interpretationsOf(i, topics)...)
	}
	return interpretations
}

// interpretationsOf lists each topic under the first interpretation that changes whether it matches.
func (l List) interpretationsOf(i int, topics []string) []Interpretation {
	written := l.patterns[i]
	rest := List{slices.Delete(slices.Clone(l.patterns), i, i+1)}
	var interpretations []Interpretation
	explained := map[string]bool{}
	for _, s := range variants(written.text, topics) {
		meant, err := compile(s.text)
		if err != nil || s.text == written.text {
			continue
		}
		in := Interpretation{written: written.text, variant: s}
		for _, topic := range topics {
			switch asWritten, asMeant := written.matches(topic), meant.matches(topic); {
			case asWritten == asMeant || explained[topic] || rest.Matches(topic):
			case asMeant:
				in.Missed, explained[topic] = append(in.Missed, topic), true
			case s.likelier:
				in.Extra, explained[topic] = append(in.Extra, topic), true
			}
		}
		if len(in.Missed)+len(in.Extra) > 0 {
			interpretations = append(interpretations, in)
		}
	}
	return interpretations
}

// variants returns what a pattern may mean, the likeliest first.
func variants(text string, topics []string) []variant {
	list := asList(text)
	glob := starAsGlob(list)
	forms := []variant{{text: glob, meant: "as a glob", likelier: true}}
	if glob == list {
		forms[0].meant = "as a list of names"
	}
	forms = append(forms,
		variant{text: restAsGlob(glob), meant: "as a glob"},
		variant{text: asUnanchored(glob), meant: "as part of a name"})
	all := append(slices.Clone(forms),
		variant{text: withLiteralDots(glob, topics), meant: "as one topic's name", likelier: true},
		variant{text: withNames(glob, topics, strings.EqualFold), meant: anyCase})
	for _, form := range forms {
		all = append(all, variant{text: inLowerCase(form.text), meant: anyCase}, variant{text: inAnyCase(form.text), meant: anyCase})
	}
	return append(all,
		variant{text: withNames(glob, topics, isMisspelling), meant: "as a name that is spelled much like it"},
		variant{text: withNames(glob, topics, isPartOf), meant: "as part of a name"})
}

const anyCase = "in another letter case"

// withLiteralDots escapes the dots of each alternative that is a topic's name.
func withLiteralDots(text string, topics []string) string {
	return mapAlternatives(text, func(name string) string {
		if slices.Contains(topics, name) {
			return strings.ReplaceAll(name, ".", `\.`)
		}
		return name
	})
}

// withNames replaces each alternative that is a plain name, but matches no topic,
// with the topics that resemble it.
func withNames(text string, topics []string, resembles func(name, topic string) bool) string {
	return mapAlternatives(text, func(name string) string {
		p, err := compile(name)
		if err != nil || !isName(name) || slices.ContainsFunc(topics, p.matches) {
			return name
		}
		similar := slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return !resembles(name, topic) })
		if len(similar) == 0 {
			return name
		}
		return withLiteralDots(strings.Join(similar, "|"), similar)
	})
}

// isPartOf reports whether name is whole words of the topic, as audit is of audit0
// and of eu-audit-log, but not of auditorium.
func isPartOf(name, topic string) bool {
	name, topic = strings.ToLower(name), strings.ToLower(topic)
	before, after, found := strings.Cut(topic, name)
	if !found {
		return false
	}
	splitsWord := func(at int) bool {
		return at > 0 && at < len(topic) && (isLetter(topic[at-1]) && isLetter(topic[at]) || isDigit(topic[at-1]) && isDigit(topic[at]))
	}
	return !splitsWord(len(before)) && !splitsWord(len(topic)-len(after))
}

// isMisspelling allows other punctuation, and one letter that is missing, added,
// wrong or swapped with the next. Names that differ in a digit are different topics.
func isMisspelling(name, topic string) bool {
	const shortest = 4 // any shorter name is one letter away from too many others
	plain := strings.NewReplacer("-", "", "_", "", ".", "")
	a, b := plain.Replace(strings.ToLower(name)), plain.Replace(strings.ToLower(topic))
	if max(len(a), len(b)) < shortest {
		return a == b
	}
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	swapped := len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
	return (swapped || len(a) <= 1 && len(b) <= 1) && !strings.ContainsAny(a+b, "0123456789")
}
