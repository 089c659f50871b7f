package restore

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/tier"
)

// Job is what the steps of a restore have in common.
type Job struct {
	Archive *tier.Archive
	Plans   Plans
	Filter  topicpattern.Filter
	// ExcludeOrigin says where the config file or the environment set Filter.Exclude, if it did.
	ExcludeOrigin string
	Warn          func(string)
}

// WarnOfSkipped gives a warning for each skipped topic.
func (job Job) WarnOfSkipped(skipped []Skipped) {
	for _, s := range skipped {
		job.Warn(fmt.Sprintf("skipped %s: %s", s.Topic, s.Reason))
	}
}

// watchFilter is for the later steps, which have no list of all topics. It returns
// Filter.Matches, and a function that warns of mistyped patterns, given the topics
// that matches was called with. Neither is safe for concurrent use.
func (job Job) watchFilter() (matches func(topic string) bool, warn func()) {
	var seen []string
	matches = func(topic string) bool {
		seen = append(seen, topic)
		return job.Filter.Matches(topic)
	}
	return matches, func() {
		// Exclude is not checked, since the topics that an earlier step excluded do not exist here.
		for _, warning := range (topicpattern.Filter{Include: job.Filter.Include}).Warnings(seen) {
			job.Warn(warning)
		}
	}
}

// selectTopics returns the archived topics that match, with those whose topic.json is
// damaged listed separately. It fails if none matches.
func (job Job) selectTopics(ctx context.Context, choice Choice) (topics []string, damaged []Skipped, err error) {
	archived, damage, err := listTopics(ctx, job.Archive)
	if err != nil {
		return nil, nil, err
	} else if len(archived) == 0 {
		return nil, nil, errors.New("the archive has no topics")
	}
	names := slices.DeleteFunc(slices.Clone(archived), func(name string) bool { return !job.Filter.Matches(name) })
	warnings := append(job.Filter.Warnings(archived), job.Filter.SharedExcludeWarning(archived, job.ExcludeOrigin, "restored")...)
	if len(names) == 0 {
		problem := "--topics and --exclude leave no topic: each is a regular expression for a whole name, internal topics are never restored, and the archive has " + human.SomeOf(archived)
		return nil, nil, errors.New(strings.Join(append([]string{problem}, warnings...), "; "))
	}
	for _, warning := range warnings {
		job.Warn(warning)
	}
	if flag := choice.singleTopicFlag(); flag != "" && len(names) > 1 {
		return nil, nil, exit.Usagef("%s needs exactly one topic: use --topics to choose among %s", flag, human.SomeOf(names))
	}
	for _, name := range names {
		if damage[name] != nil {
			damaged = append(damaged, skip(name, damage[name]))
		} else {
			topics = append(topics, name)
		}
	}
	return topics, damaged, nil
}

// listTopics returns the sorted names of all archived topics, and the error of each whose topic.json is damaged.
func listTopics(ctx context.Context, archive *tier.Archive) (names []string, damage map[string]error, err error) {
	topics, err := archive.Topics(ctx)
	var errs []error
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		errs = joined.Unwrap()
	} else if err != nil {
		errs = []error{err}
	}
	damage = map[string]error{}
	for _, cause := range errs {
		corrupt, ok := errors.AsType[*record.CorruptError](cause)
		if !ok || path.Base(corrupt.File) != "topic.json" {
			return nil, nil, err
		}
		name := path.Base(path.Dir(corrupt.File))
		names, damage[name] = append(names, name), cause
	}
	for _, topic := range topics {
		names = append(names, topic.Name)
	}
	slices.Sort(names)
	return names, damage, nil
}
